//! The CPython versions that stacks are tested on, besides the one that holds torch.

use std::env;
use std::ffi::OsString;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

/// With torch's 3.11, these cover each way of laying out frames and line tables but 3.9's.
const USUAL: &[&str] = &["3.10", "3.13"];
const ALL: &[&str] = &["3.9", "3.10", "3.11", "3.12", "3.13"];

/// The value of `NPUSAN_PYTHONS`: the user's own, or interpreters that are made on first use.
pub fn interpreters(all: bool) -> Result<OsString> {
    if let Some(chosen) = env::var_os("NPUSAN_PYTHONS") {
        return Ok(chosen);
    }
    if !all && shell::conda().is_none() {
        shell::progress("without micromamba, mamba or conda, stacks are tested on python3 alone");
        return Ok("python3".into());
    }
    let install = |version: &&str| {
        let prefix = shell::cached(&format!("cpython-{version}"), |prefix| {
            let conda = shell::conda()
                .context("install micromamba, or list your own interpreters in NPUSAN_PYTHONS")?;
            shell::progress(format!("installing Python {version} from conda-forge"));
            shell::conda_create(&conda, prefix).arg(format!("python={version}")).run()
        })?;
        Ok(prefix.join("bin/python"))
    };
    let pythons: Result<Vec<_>> = if all { ALL } else { USUAL }.iter().map(install).collect();
    Ok(env::join_paths(pythons?)?)
}
