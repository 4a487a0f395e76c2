//! The unit tests, then the end-to-end tests: real probes on real torch_npu over the simulator.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;

use crate::cross::Arch;
use crate::shell::{self, Run};
use crate::{cpython, environment, operators, packages, python, vllm};

#[derive(clap::Args)]
pub struct Args {
    /// The torch_npu release to run the end-to-end tests on, as for `exec`
    #[arg(long, value_name = "VERSION")]
    torch_npu: Option<String>,
    /// Test stacks on CPython 3.9 to 3.13, rather than on two of them
    #[arg(long)]
    all_pythons: bool,
    /// Test vLLM with every model in every graph mode, rather than with a few of them
    #[arg(long)]
    all_vllm: bool,
    /// Test this npusan, such as one that pip or `cargo install` has installed, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run only end-to-end tests, with these arguments for pytest, such as `-k graph`
    #[arg(last = true)]
    pytest: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let compilers = [Arch::X86_64, Arch::Aarch64].map(Arch::compiler_packages).concat();
    let needed = [&compilers, packages::NAMESPACES, packages::PYTHON, packages::TESTS];
    packages::install(&needed.concat())?;
    let pythons = cpython::interpreters(args.all_pythons)?;
    if args.pytest.is_empty() && args.binary.is_none() {
        unit_tests(&pythons)?;
        check_operator_coverage(args.torch_npu.as_deref())?;
    }
    end_to_end_tests(args, &pythons)
}

fn unit_tests(pythons: &OsStr) -> Result<()> {
    shell::progress("unit tests");
    let mut cargo = shell::cargo();
    if !shell::is_root() {
        let runner = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_RUNNER", ARCH.to_uppercase());
        cargo.env(runner, "sudo --preserve-env");
    }
    cargo.env("NPUSAN_PYTHONS", pythons).args(["test", "--locked", "--workspace"]).run()
}

fn check_operator_coverage(torch_npu: Option<&str>) -> Result<()> {
    shell::progress("the operator table's coverage");
    let site = python::site_packages(&python::environment(torch_npu)?.join("bin/python"))?;
    operators::check_coverage(&site.join("torch_npu/lib/libtorch_npu.so"))
}

fn end_to_end_tests(args: Args, pythons: &OsStr) -> Result<()> {
    shell::progress("end-to-end tests");
    let torch_npu = args.torch_npu.as_deref();
    let npusan = shell::given_or_release(args.binary)?;
    let mut pytest = environment::command("python", torch_npu)?;
    pytest.current_dir(shell::root().join("tests/e2e")).env("NPUSAN", npusan);
    pytest.env("NPUSAN_PYTHONS", pythons).env("PYTHONDONTWRITEBYTECODE", "1");
    // A file's tests share their fork servers, so they stay in one worker.
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-n", "2", "--dist", "loadfile"]);
    if vllm::runs_on(torch_npu)? {
        pytest.env("NPUSAN_VLLM", vllm::environment()?);
        pytest.envs(args.all_vllm.then_some(("NPUSAN_ALL_VLLM", "1")));
    } else {
        shell::progress("vLLM's tests are left out, since vLLM-Ascend needs torch_npu 2.10");
        pytest.arg("--ignore-glob=*/test_vllm*.py");
    }
    pytest.args(args.pytest);
    shell::as_root(pytest).run()
}
