//! The unit tests, then the end-to-end tests: real probes on real torch_npu over the simulator.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::{cpython, exec, operators};

#[derive(clap::Args)]
pub struct Args {
    /// The torch_npu release to run the end-to-end tests on, as for `exec`
    #[arg(long, value_name = "VERSION")]
    torch_npu: Option<String>,
    /// Test stacks on CPython 3.9 to 3.13, rather than on two of them
    #[arg(long)]
    all_pythons: bool,
    /// Test this npusan, such as one that pip or `cargo install` has installed, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run only end-to-end tests, with these arguments for pytest, such as `-k graph`
    #[arg(last = true)]
    pytest: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let torch_npu = args.torch_npu.as_deref();
    let pythons = cpython::interpreters(args.all_pythons)?;
    if args.pytest.is_empty() && args.binary.is_none() {
        shell::progress("unit tests");
        let mut cargo = shell::cargo();
        if !shell::is_root() {
            let runner = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_RUNNER", ARCH.to_uppercase());
            cargo.env(runner, "sudo --preserve-env");
        }
        cargo.env("NPUSAN_PYTHONS", &pythons);
        cargo.args(["test", "--locked", "--workspace"]).run()?;

        shell::progress("the operator table's coverage");
        operators::check_coverage(&torch_npu_library(torch_npu)?)?;
    }

    shell::progress("end-to-end tests");
    let npusan = match args.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => shell::npusan(true)?,
    };
    let mut pytest = exec::command("python", torch_npu)?;
    pytest.current_dir(shell::root().join("tests/e2e")).env("NPUSAN", npusan);
    pytest.env("NPUSAN_PYTHONS", pythons).env("PYTHONDONTWRITEBYTECODE", "1");
    // A file's tests share their fork servers, so they stay in one worker.
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-n", "2", "--dist", "loadfile"]);
    pytest.args(args.pytest);
    shell::as_root(pytest).run()
}

fn torch_npu_library(torch_npu: Option<&str>) -> Result<PathBuf> {
    let script = "import sysconfig; print(sysconfig.get_path('platlib'))";
    let packages = exec::command("python", torch_npu)?.args(["-c", script]).read()?;
    Ok(PathBuf::from(packages).join("torch_npu/lib/libtorch_npu.so"))
}
