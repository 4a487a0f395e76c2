//! The sites that one file defines. CANN moves them between libraries from release to release, so
//! a file is known by what it defines and never by its name.

use std::path::Path;
use std::sync::Arc;

use npusan_elf::{Elf, Function};

use super::cann::errors::CATCH;
use super::cann::unknown;
use super::site::{Lookup, SiteTable};
use crate::locate::{TorchSites, is_torch_npu};

/// Every release of CANN's runtime has this.
const CANN_MARK: &str = "aclrtSynchronizeStream";
const CANN_PREFIXES: [&str; 4] = ["acl", "rt", "Hccl", "Nnopbase"];
const KNOWN_NAMES: [&str; 8] = [
    "libtorch_npu",
    "libascend",
    "libacl",
    "libruntime",
    "libnnopbase",
    "libhccl",
    "libhcomm",
    "libatb",
];

pub struct Library {
    pub elf: Arc<Elf>,
    /// By site number.
    pub(super) functions: Vec<(u16, Function)>,
    pub(super) torch: Option<TorchSites>,
    /// It exports functions that are named as CANN's are.
    pub(super) has_cann_names: bool,
}

impl Library {
    pub fn analyse(elf: Elf, table: &SiteTable) -> Self {
        let torch = is_torch_npu(&elf).then(|| TorchSites::find(&elf));
        let local = |prefix: &str| {
            let named =
                |(name, _): &(&str, Function)| name.starts_with(prefix) && !name.contains('.');
            elf.functions().find(named).map(|(_, function)| function)
        };
        let has_cann_names = elf.exports_starting_with(&CANN_PREFIXES).next().is_some();
        let mut functions = Vec::new();
        for (number, site) in table.numbered() {
            let function = match site.lookup {
                Lookup::Export => elf.function(site.name),
                Lookup::Paired { local: other } => {
                    elf.function(site.name).filter(|_| local(other).is_some())
                }
                Lookup::Prefixed { beside } => elf.function(beside).and_then(|_| local(site.name)),
                Lookup::Torch(which) => {
                    let offset = torch.as_ref().and_then(|sites| sites.get(which).ok());
                    offset.map(|offset| Function { offset, size: 0 })
                }
                Lookup::Unknown if has_cann_names => {
                    let found = unknown::functions(&elf, table);
                    functions.extend(found.map(|(_, function)| (number, function)));
                    None
                }
                Lookup::Unknown | Lookup::Callback | Lookup::Escape => None,
            };
            functions.extend(function.map(|function| (number, function)));
        }
        elf.release_pages();
        Self { elf: Arc::new(elf), functions, torch, has_cann_names }
    }

    pub fn is_cann(elf: &Elf) -> bool {
        elf.function(CANN_MARK).is_some()
    }

    /// Whether a file is named as torch_npu's library is, or one of CANN's with probe sites. The name
    /// counts only for a file that cannot be read.
    pub fn has_known_name(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        KNOWN_NAMES.iter().any(|start| name.starts_with(start))
    }

    /// Whether it has a site that is CANN's, and not that of the C++ runtime.
    pub fn is_part_of_cann(&self) -> bool {
        self.torch.is_none()
            && self.functions.len() > usize::from(self.elf.function(CATCH).is_some())
    }

    pub fn is_torch_npu(&self) -> bool {
        self.torch.is_some()
    }

    pub fn site_count(&self) -> usize {
        self.functions.len()
    }
}
