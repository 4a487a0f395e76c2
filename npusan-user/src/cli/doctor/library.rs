//! `npusan doctor --library`: the probe sites of torch_npu's library or of one of CANN's, with no
//! process and no root.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use npusan_activity::Needs;
use npusan_ascend::locate::pools::PoolLayout;
use npusan_ascend::locate::{self, TorchSite, TorchSites};
use npusan_ascend::{Mode, SiteTable, single_stepped};
use npusan_elf::Elf;
use serde::Serialize;

use super::cann;

/// Where the libraries lie in a wheel or site-packages, and in an install of CANN.
const PLACE: &str = "torch_npu/lib/libtorch_npu.so or CANN's lib64/libascendcl.so";

/// This is the advice for a library in which a site cannot be found.
pub const CURE: &str =
    "use a released torch_npu wheel from 2.1.0.post12 to 2.14, or an npusan newer than this build";

#[derive(Debug, Serialize)]
pub struct TorchReport {
    /// Each function's entry or, for `alloc`, the call.
    file_offsets: BTreeMap<&'static str, u64>,
    /// The offsets of the fields by which graphs' private pools are read, if there are graphs.
    pool_layout: BTreeMap<&'static str, u64>,
    /// Why each site was not found. One that this version simply lacks is in neither map.
    missing: BTreeMap<&'static str, String>,
    /// The sites whose hits take two traps.
    single_stepped: Vec<&'static str>,
    arch: &'static str,
    build_id: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum LibraryReport {
    Torch(TorchReport),
    Cann(cann::CannReport),
}

pub fn inspect(path: &Path) -> Result<LibraryReport> {
    let elf = open(path)?;
    if locate::is_torch_npu(&elf) {
        return Ok(LibraryReport::Torch(inspect_torch(&elf)));
    }
    cann::inspect(path, elf).map(LibraryReport::Cann).with_context(|| {
        let name = path.display();
        format!("{name} is not torch_npu's library or one of CANN's; give the path of {PLACE}")
    })
}

impl LibraryReport {
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Torch(report) => report.is_complete(),
            Self::Cann(report) => report.is_complete(),
        }
    }
}

impl fmt::Display for LibraryReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Torch(report) => report.fmt(out),
            Self::Cann(report) => report.fmt(out),
        }
    }
}

fn inspect_torch(elf: &Elf) -> TorchReport {
    let sites = TorchSites::find(elf);
    let found = |site: TorchSite| Some((site.name(), sites.get(site).ok()?));
    let failures = (TorchSite::LISTED.into_iter().map(|site| sites.get(site).err()))
        .chain([sites.block_layout().err(), sites.allocator().err()])
        .chain([sites.block_pool().err(), sites.pool_layout().err()])
        .chain([TorchSite::PageableCopy, TorchSite::PinnedAlloc].map(|site| sites.get(site).err()))
        .flatten()
        .filter(|missing| !missing.is_absent());
    let table =
        SiteTable::new(Needs { checks: true, live_blocks: true, ..Needs::default() }, Mode::Attach);
    TorchReport {
        single_stepped: single_stepped(&table, elf, &sites),
        file_offsets: TorchSite::LISTED.into_iter().filter_map(found).collect(),
        pool_layout: sites.pool_layout().into_iter().flat_map(PoolLayout::named_offsets).collect(),
        missing: failures.map(|missing| (missing.name(), missing.reason().to_owned())).collect(),
        arch: elf.arch().name(),
        build_id: elf.build_id(),
    }
}

fn open(path: &Path) -> Result<Elf> {
    let name = path.display();
    // Looked at first, since opening a FIFO would wait for a writer.
    let metadata = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
    if !metadata.is_file() {
        let kind = if metadata.is_dir() { "a directory" } else { "not a regular file" };
        bail!("{name} is {kind}; give the path of {PLACE}");
    }
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Elf::open(&file).map_err(|error| match error {
        npusan_elf::Error::NotElf if is_zip(&file) => {
            anyhow!(
                "{name} is a wheel or another zip archive; unzip it and give the path of {PLACE}"
            )
        }
        error => anyhow!("cannot analyse {name}: {error}"),
    })
}

fn is_zip(mut file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact(&mut magic).is_ok() && magic == *b"PK\x03\x04"
}

impl TorchReport {
    /// Whether everything that npusan needs of this version was found.
    pub fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }
}

impl fmt::Display for TorchReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let build_id = self.build_id.as_deref().unwrap_or("none");
        writeln!(out, "libtorch_npu.so for {}, build id {build_id}", self.arch)?;
        for name in TorchSite::LISTED.map(TorchSite::name) {
            match self.file_offsets.get(name) {
                Some(offset) => writeln!(out, "  {name:<15} {offset:#x}")?,
                None if self.missing.contains_key(name) => {}
                None => writeln!(out, "  {name:<15} not in this version, and not needed")?,
            }
        }
        if !self.pool_layout.is_empty() {
            let fields = self.pool_layout.iter().map(|(name, at)| format!("{name} {at:#x}"));
            writeln!(out, "  {:<15} {}", "pool_layout", Vec::from_iter(fields).join(", "))?;
        }
        if !self.single_stepped.is_empty() {
            writeln!(out, "  {:<15} {}", "single_stepped", self.single_stepped.join(", "))?;
        }
        for (name, reason) in &self.missing {
            writeln!(out, "  {name:<15} MISSING: {reason}")?;
        }
        if self.is_complete() {
            write!(out, "Every probe site was found.")
        } else {
            write!(out, "The checks that need what is missing will be off. To have them, {CURE}.")
        }
    }
}

#[cfg(test)]
#[path = "library_tests.rs"]
mod tests;
