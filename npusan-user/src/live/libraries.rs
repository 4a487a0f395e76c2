//! The files that targets map, each opened and analysed once however many processes map it.
//!
//! A target can make that slow, so it is done in the background. The methods here take a
//! `meanwhile`, which they call again and again until it is done.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use npusan_activity::{Needs, limit};
use npusan_ascend::{Library, Mode, SiteTable};
use npusan_elf::Elf;
use npusan_trace::target::background::{self, Outcome};
use npusan_trace::target::{FileId, Module, Process, is_exhaustion};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, StatxFlags, statx};

limit!(EXAMINED = "examined files": 16384, "files of which it is known whether they hold CANN",
    Detail("They are examined anew"));

pub struct Opened {
    pub library: Library,
    pub file: File,
    /// As it was before the analysis.
    version: Option<Version>,
}

/// A file's size, and the time of its last change.
#[derive(PartialEq)]
struct Version(u64, i64, u32);

/// A module of a process, with its file.
pub struct Loaded {
    pub module: Module,
    pub opened: Rc<Opened>,
}

#[derive(Default)]
pub struct Libraries {
    needs: Needs,
    mode: Mode,
    /// An open file keeps its inode number from being reused.
    opened: FxHashMap<FileId, Weak<Opened>>,
    is_cann: FxHashMap<(FileId, PathBuf), bool>,
    /// By device: the thread that is stranded in a file system that does not answer.
    stalled: FxHashMap<u64, JoinHandle<()>>,
}

impl Libraries {
    /// Files will be analysed for the sites of `SiteTable::new(needs, mode)`.
    pub fn new(needs: Needs, mode: Mode) -> Self {
        Self { needs, mode, ..Self::default() }
    }

    /// The modules that hold CANN's runtime. No file is kept open, so this suits every process of a
    /// node.
    pub fn cann_modules(
        &mut self,
        process: &Process,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Module>> {
        EXAMINED.clear_if_full(&mut self.is_cann);
        let mut found = Vec::new();
        let modules = match process.modules() {
            Err(error) if is_exhaustion(&error) => return Err(error.into()),
            // A process that has exited, or that npusan has no right to read, is not one to watch.
            modules => modules.unwrap_or_default(),
        };
        for module in modules {
            let key = (module.file, module.path.clone());
            let is_cann = match self.is_cann.get(&key) {
                Some(&known) => Some(known),
                None => self.inspect(process, &module, meanwhile, |file| {
                    Some(Elf::open(&file).is_ok_and(|elf| Library::is_cann(&elf)))
                })?,
            };
            // A file that cannot be opened now, as its process exits, may be there for another.
            self.is_cann.extend(is_cann.map(|is_cann| (key, is_cann)));
            found.extend((is_cann == Some(true)).then_some(module));
        }
        Ok(found)
    }

    /// The modules that are ELF files and can be opened.
    pub fn load(
        &mut self,
        process: &Process,
        modules: &[Module],
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Loaded>> {
        self.opened.retain(|_, opened| opened.strong_count() > 0);
        let (needs, mode) = (self.needs, self.mode);
        let analyse = move |file: File| {
            let version = Version::of(&file);
            let library = Library::analyse(Elf::open(&file).ok()?, &SiteTable::new(needs, mode));
            Some(Opened { library, file, version })
        };
        let mut loaded = Vec::new();
        for module in modules {
            let known = self.opened.get(&module.file).and_then(Weak::upgrade);
            let opened = match known.filter(|opened| !opened.has_changed()) {
                Some(opened) => Some(opened),
                None => self.inspect(process, module, meanwhile, analyse)?.map(Rc::new),
            };
            if let Some(opened) = opened {
                self.opened.insert(module.file, Rc::downgrade(&opened));
                loaded.push(Loaded { module: module.clone(), opened });
            }
        }
        Ok(loaded)
    }

    /// Gives `None` for a file that cannot be opened and does not matter. Fails if the file may hold
    /// probe sites, or if its file system does not answer.
    fn inspect<T: Send + 'static>(
        &mut self,
        process: &Process,
        module: &Module,
        meanwhile: &mut dyn FnMut(),
        read: impl FnOnce(File) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.stalled.retain(|_, thread| !thread.is_finished());
        if let Entry::Vacant(stall) = self.stalled.entry(module.file.device) {
            let (process, to_open) = (process.clone(), module.clone());
            let open_and_read = move || match process.open_module(&to_open) {
                Ok(file) => Ok(read(file)),
                Err(error) if is_exhaustion(&error) || is_needed(&process, &to_open) => Err(error),
                Err(_) => Ok(None),
            };
            match background::run(open_and_read, meanwhile)? {
                Outcome::Done(value) => {
                    return value.with_context(|| format!("cannot open {}", module.path.display()));
                }
                Outcome::Stalled(thread) => _ = stall.insert(thread),
            }
        }
        bail!("the file system of {} does not answer", module.path.display())
    }
}

/// Whether a module that cannot be opened is still mapped, and is named as one with probe sites is.
fn is_needed(process: &Process, module: &Module) -> bool {
    let is_mapped = |modules: Vec<Module>| modules.iter().any(|it| it.file == module.file);
    Library::has_known_name(&module.path) && process.modules().is_ok_and(is_mapped)
}

impl Opened {
    /// Whether the file has been written to or truncated, which voids its analysis.
    pub fn has_changed(&self) -> bool {
        self.library.elf.was_truncated() || Version::of(&self.file) != self.version
    }

    /// Whether it has probe sites, or may have had some in a part that could not be read.
    pub fn matters(&self) -> bool {
        self.library.site_count() > 0 || self.library.elf.was_truncated()
    }
}

impl Version {
    /// This asks the kernel's cache, and never waits for the file's server.
    fn of(file: &File) -> Option<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = statx(file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
        Some(Self(status.stx_size, status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec))
    }
}
