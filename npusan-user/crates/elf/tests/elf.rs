//! Opening files, and their symbols.

use std::fs::File;

use npusan_elf::{Arch, Elf, Error};
use npusan_testing::libraries::{ARCHES, library, open, try_open};

#[test]
fn exports_are_found_through_either_hash_table() {
    for arch in ARCHES {
        for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
            let library =
                library(arch, &format!("{arch}.s"), &[style, "-Wl,-Ttext-segment=0x9000"]);
            let elf = open(&library.stripped);
            assert_eq!((elf.arch(), elf.build_id().as_deref()), (arch, Some("0123456789abcdef")));
            for (name, function) in elf.functions() {
                assert_eq!(function, library.function(name));
                assert_eq!(elf.function(name), Some(function));
                assert_eq!(elf.address_of(function.offset), Some(library.address(name)));
            }
            // The full table has two more: a local function and a cold part.
            assert_eq!(elf.functions().count() + 2, open(&library.full).functions().count());
            assert_eq!(elf.object("datum"), Some(library.address("datum")));
            assert_eq!(elf.object("marked"), None);
            for name in ["datum", "helper", "chosen_at_load", "mark", ""] {
                assert_eq!(elf.function(name), None, "{name}");
            }
        }
    }
}

#[test]
fn an_import_is_not_a_definition() {
    let library = library(Arch::X86_64, "miniature.cpp", &["-Wl,--hash-style=sysv"]);
    assert_eq!(open(&library.stripped).function("_Z3usePKv"), None);
}

#[test]
fn the_default_version_of_a_symbol_is_the_one_found() {
    let script = concat!("-Wl,--version-script=", env!("CARGO_MANIFEST_DIR"));
    let script = format!("{script}/../testing/libraries/versions.map");
    let library = library(Arch::X86_64, "versions.s", &[&script]);
    let elf = open(&library.stripped);
    assert_eq!(elf.function("copy"), Some(library.function("new_copy")));
    assert_eq!(elf.function("retired"), None);
}

#[test]
fn an_offset_is_named_by_the_function_that_holds_it() {
    for arch in ARCHES {
        let library = library(arch, &format!("{arch}.s"), &[]);
        let (full, stripped) = (open(&library.full), open(&library.stripped));
        let (marked, helper) = (library.function("marked"), library.function("helper"));
        assert_eq!(stripped.symbol_at(marked.offset), Some("marked"));
        assert_eq!(stripped.symbol_at(marked.offset + marked.size - 1), Some("marked"));
        assert_eq!(full.symbol_at(helper.offset), Some("helper"));
        assert_eq!(stripped.symbol_at(helper.offset), None);
        assert_eq!((full.symbol_at(0), full.symbol_at(u64::MAX)), (None, None));
    }
}

#[test]
fn what_cannot_be_analysed_is_refused() {
    let good = &library(Arch::X86_64, "x86_64.s", &[]).stripped;
    let with = |index: usize, byte| [&good[..index], &[byte], &good[index + 1..]].concat();
    assert!(matches!(try_open(b""), Err(Error::NotElf)));
    assert!(matches!(try_open(b"#!/bin/sh\n"), Err(Error::NotElf)));
    // 32 bits, big-endian, and RISC-V.
    for bytes in [with(4, 1), with(5, 2), with(18, 243)] {
        assert!(matches!(try_open(&bytes), Err(Error::Unsupported)));
    }
    assert!(matches!(try_open(&good[..good.len() / 2]), Err(Error::Damaged(_))));
    assert!(matches!(Elf::open(&File::open("/").unwrap()), Err(Error::Io(_))));
}
