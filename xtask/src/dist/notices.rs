//! The licences of the code that a static npusan contains, which must travel with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::cross::Arch;
use crate::shell::{self, Run};

const PREFACE: &str = "\
This npusan is statically linked. It contains Rust's standard library (MIT OR Apache-2.0), the GNU
C Library (LGPL-2.1-or-later), libgcc (GPL-3.0-or-later WITH GCC-exception-3.1) and the crates
below. To link it with another C library, run `cargo xtask dist` in npusan's source.
";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    /// `None` for npusan's own crates.
    source: Option<String>,
    manifest_path: PathBuf,
}

pub fn collect(arch: Arch) -> Result<String> {
    let triple = arch.triple();
    let mut tree = shell::cargo();
    tree.args(["tree", "--locked", "--package", "npusan", "--target", &triple]);
    let tree = tree.args(["--edges", "normal,no-proc-macro", "--prefix", "none"]).read()?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let mut metadata = shell::cargo();
    metadata.args(["metadata", "--locked", "--format-version=1", "--filter-platform", &triple]);
    let metadata: Metadata = serde_json::from_str(&metadata.read()?)?;

    let mut notices = format!("{PREFACE}\n");
    // Many crates have the very same text, which is given once.
    let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for package in metadata.packages.iter().filter(|package| package.source.is_some()) {
        let name = format!("{} v{}", package.name, package.version);
        if linked.contains(&*name) {
            notices += &format!("{name}: {}\n", package.license.as_deref().unwrap_or("see below"));
            for text in licence_texts(package)? {
                users.entry(text).or_default().push(package.name.clone());
            }
        }
    }
    for (text, names) in users {
        notices += &format!("\n===== {} =====\n\n{text}", names.join(", "));
    }
    Ok(notices)
}

fn licence_texts(package: &Package) -> Result<Vec<String>> {
    let files = super::files_in(&package.manifest_path.with_file_name(""))?;
    let legal = files.iter().filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
    });
    legal.map(|path| Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())).collect()
}
