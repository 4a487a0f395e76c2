//! What `doctor --library` says of good libraries, of incomplete ones and of other files.

use npusan_elf::Arch;
use npusan_testing::libraries::library;
use serde_json::json;

use super::*;

fn inspect_bytes(bytes: &[u8]) -> Result<LibraryReport> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    inspect(file.path())
}

fn miniature(flags: &[&str]) -> TorchReport {
    match inspect_bytes(&library(Arch::Aarch64, "miniature.cpp", flags).stripped).unwrap() {
        LibraryReport::Torch(report) => report,
        LibraryReport::Cann(_) => panic!("it was taken for one of CANN's libraries"),
    }
}

#[test]
fn a_site_that_the_version_lacks_is_no_failure() {
    let report = miniature(&["-DNO_WRAPPER"]);
    assert!(report.is_complete());
    let value = serde_json::to_value(&report).unwrap();
    assert_eq!(value["file_offsets"].as_object().unwrap().len(), 9);
    assert_eq!(value["file_offsets"].get("tensor_wrapper"), None);
    assert_eq!(value["missing"], json!({}));
    assert_eq!([&value["arch"], &value["build_id"]], ["aarch64", "0123456789abcdef"]);
    assert!(report.to_string().contains("tensor_wrapper  not in this version"));
}

#[test]
fn a_missing_site_is_named_with_its_reason() {
    let report = miniature(&["-DRENAMED"]);
    assert!(!report.is_complete());
    let missing: Vec<_> = report.missing.keys().copied().collect();
    assert_eq!(missing, ["block_layout", "erase_stream", "tensor", "tensor_wrapper"]);
    assert!(report.to_string().contains("erase_stream    MISSING: there is no virtual function"));
    assert!(report.to_string().contains(CURE));
}

#[test]
fn the_layout_of_the_pools_is_given() {
    let report = miniature(&["-DGRAPHS"]);
    assert!(report.is_complete());
    assert_eq!(serde_json::to_value(&report).unwrap()["pool_layout"]["graph_pools"], 56);
    assert!(report.to_string().contains("graph_pools 0x38"));

    let report = miniature(&["-DGRAPHS", "-DPOOL_MOVED"]);
    assert_eq!(Vec::from_iter(report.missing.into_keys()), ["block_pool"]);
}

#[test]
fn any_other_file_gets_one_clear_line() {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let other = &library(Arch::X86_64, "x86_64.s", &[]).stripped;
    for (result, expected) in [
        (inspect(directory.path()), "is a directory"),
        (inspect(&fifo), "is not a regular file"),
        (inspect(&directory.path().join("absent")), "No such file"),
        (inspect_bytes(b"PK\x03\x04..."), "is a wheel"),
        (inspect_bytes(b""), "not an ELF file"),
        (inspect_bytes(other), "is not torch_npu's library"),
        (inspect_bytes(&other[..1000]), "it ends before its segments do"),
    ] {
        let message = format!("{:#}", result.unwrap_err());
        assert!(message.contains(expected) && !message.contains('\n'), "{message}");
    }
}
