//! The files that targets map, each opened and analysed once however many processes map it.

use std::fs::File;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use npusan_ascend::{Library, Table};
use npusan_elf::Elf;
use npusan_trace::target::{FileId, Module, Process};
use rustc_hash::FxHashMap;

/// Past this, the files that are not CANN's are looked at again.
const MAX_VERDICTS: usize = 16384;

pub struct Opened {
    pub library: Library,
    pub file: File,
}

/// A module of a process, with its file.
pub struct Loaded {
    pub module: Module,
    pub opened: Rc<Opened>,
}

#[derive(Default)]
pub struct Libraries {
    /// An open file keeps its inode number from being reused.
    opened: FxHashMap<FileId, Weak<Opened>>,
    is_cann: FxHashMap<(FileId, PathBuf), bool>,
}

impl Libraries {
    /// Keeps no file open, so it suits every process of a node.
    pub fn has_cann(&mut self, process: &Process) -> bool {
        if self.is_cann.len() > MAX_VERDICTS {
            self.is_cann.clear();
        }
        process.modules().unwrap_or_default().iter().any(|module| {
            let key = (module.file, module.path.clone());
            if let Some(&known) = self.is_cann.get(&key) {
                return known;
            }
            // A file that cannot be opened now, as its process exits, may be there for another.
            let Ok(file) = process.open_module(module) else { return false };
            *self
                .is_cann
                .entry(key)
                .or_insert(Elf::open(&file).is_ok_and(|elf| Library::is_cann(&elf)))
        })
    }

    /// The modules that are ELF files and can be opened.
    pub fn load(&mut self, process: &Process, modules: &[Module], table: &Table) -> Vec<Loaded> {
        self.opened.retain(|_, opened| opened.strong_count() > 0);
        let mut load = |module: &Module| {
            let opened = self.opened.get(&module.file).and_then(Weak::upgrade).or_else(|| {
                let file = process.open_module(module).ok()?;
                Some(Rc::new(Opened {
                    library: Library::analyse(Elf::open(&file).ok()?, table),
                    file,
                }))
            })?;
            self.opened.insert(module.file, Rc::downgrade(&opened));
            Some(Loaded { module: module.clone(), opened })
        };
        modules.iter().filter_map(&mut load).collect()
    }
}
