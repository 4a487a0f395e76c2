//! Recognises CPython among a process's modules, from their files alone: it may not have started.

use std::sync::Arc;

use npusan_common::stack::Config;
use npusan_elf::{Arch, Elf};

use super::Loaded;
use super::versions::{TYPE_BASIC_SIZE, TYPE_DEALLOC, VERSIONS, Version};

/// The release level of a release candidate, from which on a version's layouts are fixed.
const CANDIDATE: u8 = 0xc;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsupported {
    #[error("it runs Python {0}, and npusan reads the stacks of 3.9 to 3.13")]
    Version(String),
    #[error("it runs a free-threaded or otherwise unusual build of Python 3.{0}")]
    Build(u8),
}

#[derive(Clone)]
pub struct Python {
    pub version: Version,
    /// Which of the modules it is.
    pub module: usize,
    /// The file offset of the function that frees code objects.
    pub code_dealloc: u64,
    /// A program that embeds Python may have a copy of `PyCode_Type`, which is then the real one.
    pub code_types: Vec<u64>,
    elf: Arc<Elf>,
    /// What is added to the file's addresses.
    bias: u64,
    runtime: u64,
    pthread_tid: u32,
}

impl Python {
    pub fn find(modules: &[Loaded]) -> Result<Option<Self>, Unsupported> {
        // Beside a program that holds Python itself, an extension may load a libpython. It is idle.
        let is_library = |index: &usize| {
            let name = modules[*index].0.path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(b"libpython")
        };
        let pythons = (0..modules.len()).filter(|&index| is_python(&modules[index].1));
        let Some(module) = pythons.min_by_key(is_library) else { return Ok(None) };
        let version = version_of(&modules[module].1)?;
        Self::of(modules, module, version).map(Some).ok_or(Unsupported::Build(version.minor))
    }

    fn of(modules: &[Loaded], module: usize, mut version: Version) -> Option<Self> {
        let elf = modules[module].1.clone();
        let (runtime, code_type) = (elf.object("_PyRuntime")?, elf.object("PyCode_Type")?);
        // Builds that change the layouts also change the header of every object, and so this.
        if word(&elf, code_type.checked_add(TYPE_BASIC_SIZE)?)?
            != u64::from(version.layout.code_size)
        {
            return None;
        }
        if let Some(at) = version.published_threads {
            version.layout.threads =
                word(&elf, runtime.checked_add(at.into())?)?.try_into().ok()?;
        }
        let code_dealloc = elf.offset_of(elf.pointer_at(code_type.checked_add(TYPE_DEALLOC)?)?)?;
        let code_types = modules
            .iter()
            .filter_map(|it| Some(it.1.object("PyCode_Type")?.wrapping_add(bias(it)?)))
            .collect();
        let (bias, pthread_tid) = (bias(&modules[module])?, pthread_tid(modules, elf.arch()));
        Some(Self { version, module, code_dealloc, code_types, elf, bias, runtime, pthread_tid })
    }

    pub fn config(&self) -> Config {
        let runtime = self.runtime.wrapping_add(self.bias);
        Config {
            interpreter: runtime.wrapping_add(self.version.main_interpreter.into()),
            modules: 0,
            pthread_tid: self.pthread_tid,
            layout: self.version.layout,
        }
    }

    /// What the file holds from an address on: the code of frozen modules is static data.
    pub fn image(&self, address: u64) -> Option<&[u8]> {
        self.elf.bytes_from(address.wrapping_sub(self.bias))
    }
}

fn is_python(elf: &Elf) -> bool {
    elf.function("Py_GetVersion").is_some()
}

fn version_of(elf: &Elf) -> Result<Version, Unsupported> {
    let (major, minor, level) = match elf.object("Py_Version").and_then(|at| word(elf, at)) {
        Some(hex) => ((hex >> 24) as u8, (hex >> 16) as u8, hex as u8 >> 4),
        // Before 3.11 only a function can tell the version, so each is known by one that it added.
        None if elf.function("PyCode_GetCode").is_some() => (3, 11, 0),
        None if elf.function("Py_NewRef").is_some() => (3, 10, CANDIDATE),
        None if elf.function("PyCMethod_New").is_some() => (3, 9, CANDIDATE),
        None => return Err(Unsupported::Version("3.8 or older".into())),
    };
    let known = VERSIONS.into_iter().find(|known| (3, known.minor) == (major, minor));
    known.filter(|_| level >= CANDIDATE).ok_or_else(|| {
        let early = if level < CANDIDATE { " alpha or beta" } else { "" };
        Unsupported::Version(format!("{major}.{minor}{early}"))
    })
}

/// A file's first segment starts with its header.
fn bias((module, elf): &Loaded) -> Option<u64> {
    Some(module.base().wrapping_sub(elf.address_of(0)?))
}

/// glibc exports this for debuggers from 2.34 on. In the versions before, it never moved.
fn pthread_tid(modules: &[Loaded], arch: Arch) -> u32 {
    let published = modules.iter().find_map(|(_, elf)| {
        // A field's bits, count and offset, in 32 bits each.
        let field = elf.bytes_from(elf.object("_thread_db_pthread_tid")?)?;
        Some(u32::from_le_bytes(*field.get(8..)?.first_chunk()?))
    });
    published.unwrap_or(match arch {
        Arch::X86_64 => 720,
        Arch::Aarch64 => 208,
    })
}

fn word(elf: &Elf, address: u64) -> Option<u64> {
    npusan_elf::u64_at(elf.bytes_from(address)?, 0)
}
