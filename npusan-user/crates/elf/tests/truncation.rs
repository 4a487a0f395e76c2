//! A file that its owner truncates while it is being read.

use std::fs::File;
use std::io::Write;

use npusan_elf::{Arch, Elf};
use npusan_testing::libraries::library;

#[test]
fn a_truncated_file_reads_as_empty_and_says_so() {
    let library = library(Arch::X86_64, "x86_64.s", &[]);
    let path = std::env::temp_dir().join(format!("npusan-truncated-{}", std::process::id()));
    let mut file = File::options().read(true).write(true).create_new(true).open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    file.write_all(&library.full).unwrap();
    let elf = Elf::open(&file).unwrap();
    assert!(elf.build_id().is_some() && !elf.was_truncated());
    file.set_len(0).unwrap();
    assert_eq!((elf.build_id(), elf.was_truncated()), (None, true));
}
