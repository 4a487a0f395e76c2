//! Building for targets that the installed Rust has no standard library for.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};

/// Makes a cargo command build `crates` of the standard library from source.
pub fn build_std(cargo: &mut Command, crates: &str) -> Result<()> {
    // The second variable is cargo's own. It lets the sources lie outside the toolchain.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library_sources()?);
    cargo.arg(format!("-Zbuild-std={crates}"));
    Ok(())
}

/// rustc's flags that keep this machine's paths out of what is built.
pub fn neutral_paths() -> Result<Vec<String>> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    let mut places = vec![(shell::root().to_owned(), "npusan"), (library_sources()?, "library")];
    if let Ok(registries) = cargo_home.join("registry/src").read_dir() {
        places.extend(registries.flatten().map(|registry| (registry.path(), "crates")));
    }
    let flag = |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(places.into_iter().map(flag).collect())
}

fn library_sources() -> Result<PathBuf> {
    const INSIDE: &str = "lib/rustlib/src/rust/library";
    let rustc =
        |words: &[&str]| Command::new("rustc").current_dir(shell::root()).args(words).read();
    let installed = PathBuf::from(rustc(&["--print", "sysroot"])?).join(INSIDE);
    if installed.exists() {
        return Ok(installed);
    }
    let Some(conda) = shell::conda() else {
        Command::new("rustup").args(["component", "add", "rust-src"]).run()?;
        return Ok(installed);
    };
    let version = rustc(&["--version"])?.split(' ').nth(1).unwrap_or_default().to_owned();
    let prefix = shell::cached(&format!("rust-src-{version}"), |directory| {
        shell::progress("fetching the sources of Rust's standard library");
        shell::conda_create(&conda, directory)
            .args(["--no-deps", &format!("rust-src={version}")])
            .run()
    })?;
    Ok(prefix.join(INSIDE))
}
