//! Tests that keep the shape of the code, as docs/internals/architecture.md describes it.

mod imports;

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::shell::{self, Run};
use imports::Imports;

const WORKSPACES: [&str; 3] = [".", "npusan-ebpf", "tests/sim"];

/// The crates that work on activities alone.
const NEUTRAL: [&str; 3] = ["npusan-check", "npusan-observe", "npusan-report"];

/// The crates that know about eBPF, ELF or Ascend. Any name that starts with `aya` is one too.
const SPECIFIC: [&str; 7] =
    ["npusan-ascend", "npusan-common", "npusan-elf", "npusan-trace", "object", "gimli", "iced-x86"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    src_path: PathBuf,
}

/// The root file of every crate in the workspace.
fn crate_roots(workspace: &str) -> Vec<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.current_dir(shell::root().join(workspace));
    let json = cargo.args(["metadata", "--no-deps", "--format-version=1"]).read().unwrap();
    let metadata: Metadata = serde_json::from_str(&json).unwrap();
    let targets = metadata.packages.into_iter().flat_map(|package| package.targets);
    targets.map(|target| target.src_path).collect()
}

/// The eBPF, ELF and Ascend crates that `package` needs to be built or tested.
fn specific_dependencies(package: &str) -> Vec<String> {
    let mut cargo = shell::cargo();
    cargo.current_dir(shell::root());
    let tree = cargo.args(["tree", "--locked", "--prefix=none", "-p", package]).read().unwrap();
    let names = tree.lines().filter_map(|line| line.split(' ').next());
    names
        .filter(|name| SPECIFIC.contains(name) || name.starts_with("aya"))
        .map(Into::into)
        .collect()
}

#[test]
fn no_top_level_modules_import_each_other() {
    let mut found = String::new();
    for root in WORKSPACES.into_iter().flat_map(crate_roots) {
        for import in Imports::of_crate(&root).in_cycles() {
            let file = import.file.strip_prefix(shell::root()).unwrap_or(&import.file);
            found += &format!("{}: {} imports {}\n", file.display(), import.from, import.to);
        }
    }
    assert!(found.is_empty(), "each of these imports lies on a cycle:\n{found}");
}

#[test]
fn the_checker_and_the_reports_know_no_ebpf_elf_or_ascend() {
    for package in NEUTRAL {
        assert_eq!(specific_dependencies(package), [""; 0], "{package} depends on these");
    }
    let of_the_binary = specific_dependencies("npusan");
    for name in SPECIFIC.into_iter().chain(["aya"]) {
        assert!(of_the_binary.iter().any(|it| it == name), "{name} is no longer a dependency");
    }
}

/// The imports on cycles in a crate where `a` imports `b`, `b` imports `c`, and `c` is as given.
fn cycles_with(c: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; mod c; pub use a::Thing as Exported; pub struct Root;"),
        ("a.rs", "mod inner;"),
        ("a/inner.rs", "use super::super::b::Other;"),
        ("b/mod.rs", "use crate::{Root, c::{self, Item}};"),
        ("c.rs", c),
    ];
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).unwrap();
        fs::write(path, text).unwrap();
    }
    let imports = Imports::of_crate(&folder.path().join("lib.rs"));
    imports.in_cycles().map(|import| format!("{}>{}", import.from, import.to)).collect()
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    for c in [
        "use crate::a::Thing;",
        "use super::a;",
        "use crate::Exported;",
        "fn f() -> crate::a::Thing {}",
        "fn f() { use crate::{a::Thing}; }",
        "fn f() { println!(\"{}\", [crate::a::g()]) }",
        "mod inline { use super::super::a::*; }",
    ] {
        assert_eq!(cycles_with(c), ["a>b", "b>c", "c>a"], "{c}");
    }
    assert_eq!(cycles_with("use crate::b;"), ["b>c", "c>b"]);
    assert_eq!(cycles_with("use super::*;"), ["a>b", "b>c", "c>a", "c>b"]);
}

#[test]
fn tests_and_the_crates_root_make_no_cycle() {
    for c in [
        "use crate::Root;",
        "mod inline { use super::a; }",
        "#[cfg(test)] mod tests { use crate::a; }",
        "impl X { #[cfg(test)] fn f() { crate::a::g() } }",
        "/// See [`crate::a`].\nstruct X;",
    ] {
        assert_eq!(cycles_with(c), [""; 0], "{c}");
    }
}
