//! The environment in which a program has the simulated CANN and a `python` with torch_npu.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::simulator::{self, Variant};
use crate::{python, shell};

/// `program`, set to run in that environment. Whatever is missing is set up first.
pub fn command(program: impl AsRef<OsStr>, torch_npu: Option<&str>) -> Result<Command> {
    let python = python::environment(torch_npu)?;
    let libraries = simulator::build(Variant::Ordinary)?;
    let mut command = Command::new(program);
    command.env("NPUSAN_SIM_LIB", &libraries);
    command.env("NPUSAN_SIM_LIB_HIDDEN", simulator::build(Variant::HiddenInternals)?);
    command.env("NPUSAN_SIM_INCLUDE", simulator::include());
    prepend(&mut command, "PATH", python.join("bin"))?;
    prepend(&mut command, "LD_LIBRARY_PATH", libraries)?;
    prepend(&mut command, "PYTHONPATH", shell::root().join("tests/sim/pyacl"))?;
    // On a machine that has CANN, these would lead torch_npu to the real libraries.
    for variable in ["ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH"] {
        command.env_remove(variable);
    }
    Ok(command)
}

fn prepend(command: &mut Command, variable: &str, first: PathBuf) -> Result<()> {
    let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
    let paths = [first].into_iter().chain(rest.iter().flat_map(env::split_paths));
    command.env(variable, env::join_paths(paths)?);
    Ok(())
}
