//! Small libraries that g++ builds for both architectures. Their symbols say where everything is;
//! the analysis gets a stripped copy. `cargo xtask test-wheels` has the real libraries.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use npusan_elf::{Arch, Elf, Error, Function};

pub const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

pub struct Library {
    pub full: Vec<u8>,
    pub stripped: Vec<u8>,
}

/// The library made of a file in `libraries/`. Each is built once.
pub fn library(arch: Arch, source: &str, flags: &[&str]) -> Arc<Library> {
    type Slot = Arc<OnceLock<Arc<Library>>>;
    static BUILT: LazyLock<Mutex<HashMap<String, Slot>>> = LazyLock::new(Mutex::default);
    let key = format!("{arch} {source} {flags:?}");
    let slot = BUILT.lock().unwrap().entry(key).or_default().clone();
    slot.get_or_init(|| Arc::new(build(arch, source, flags))).clone()
}

fn build(arch: Arch, source: &str, flags: &[&str]) -> Library {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("library.so");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("libraries");
    run(tool(arch, "g++")
        .args(["-O2", "-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden"])
        .arg("-Wl,-z,max-page-size=4096,--build-id=0x0123456789abcdef")
        .arg("-I")
        .arg(&sources)
        .args(flags)
        .arg(sources.join(source))
        .arg("-o")
        .arg(&output));
    let full = fs::read(&output).unwrap();
    run(tool(arch, "strip").arg(&output));
    Library { full, stripped: fs::read(&output).unwrap() }
}

fn tool(arch: Arch, name: &str) -> Command {
    Command::new(format!("{arch}-linux-gnu-{name}"))
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {command:?}: {error}; install g++ for x86_64 and for aarch64")
    });
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

pub fn try_open(bytes: &[u8]) -> Result<Elf, Error> {
    let mut file: File = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Elf::open(&file)
}

pub fn open(bytes: &[u8]) -> Elf {
    try_open(bytes).unwrap()
}

impl Library {
    /// The value and size of each symbol, by `object`'s reading and not the analysis's own.
    pub fn symbols(&self) -> Vec<(String, u64, u64)> {
        use object::read::elf::ElfFile64;
        use object::{Object, ObjectSymbol};
        let file = ElfFile64::<object::LittleEndian>::parse(&*self.full).unwrap();
        let entry = |s: object::read::elf::ElfSymbol64<_>| {
            (s.name().unwrap().to_owned(), s.address(), s.size())
        };
        file.symbols().map(entry).collect()
    }

    pub fn symbol(&self, name: &str) -> (u64, u64) {
        let found = self.symbols().into_iter().find(|symbol| symbol.0 == name);
        found.map(|(_, address, size)| (address, size)).unwrap_or_else(|| panic!("no {name}"))
    }

    pub fn address(&self, name: &str) -> u64 {
        self.symbol(name).0
    }

    pub fn offset(&self, name: &str) -> u64 {
        self.function(name).offset
    }

    pub fn function(&self, name: &str) -> Function {
        use object::read::elf::ElfFile64;
        use object::{Object, ObjectSegment};
        let (address, size) = self.symbol(name);
        let file = ElfFile64::<object::LittleEndian>::parse(&*self.full).unwrap();
        let segment =
            file.segments().filter(|segment| segment.address() <= address).last().unwrap();
        Function { offset: address - segment.address() + segment.file_range().0, size }
    }
}
