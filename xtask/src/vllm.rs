//! Sets up real vLLM and vLLM-Ascend, which run on the simulator. Their files are in `tests/vllm`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::{environment, packages, python};

/// The release that vLLM-Ascend 0.23.0 is built for.
const TORCH_NPU: &str = "2.10";

/// The directory of the scripts and models.
pub fn files() -> PathBuf {
    shell::root().join("tests/vllm")
}

/// Whether the torch_npu that `exec` would choose for `torch_npu` can run vLLM.
pub fn runs_on(torch_npu: Option<&str>) -> Result<bool> {
    Ok(python::release(torch_npu)? == python::release(Some(TORCH_NPU)).unwrap_or_default())
}

/// The prefix of a virtual environment that adds vLLM to torch_npu's. It is made on first use.
pub fn environment() -> Result<PathBuf> {
    let base = python::environment(Some(TORCH_NPU))?;
    let requirements = files().join("requirements.txt");
    let inputs = [fs::read_to_string(&requirements)?, base.display().to_string()];
    shell::cached(&format!("vllm-{}", shell::digest(inputs)), |prefix| {
        shell::progress(format!("installing vLLM and vLLM-Ascend in {} (1 GB)", prefix.display()));
        install(&base, &requirements, prefix)
    })
}

fn install(base: &Path, requirements: &Path, prefix: &Path) -> Result<()> {
    let base = base.join("bin/python");
    Command::new(&base).args(["-m", "venv", "--without-pip"]).arg(prefix).run()?;
    // `--system-site-packages` would miss torch where the base is itself a virtual environment.
    let site = python::site_packages(&prefix.join("bin/python"))?;
    let base_site = python::site_packages(&base)?;
    fs::write(site.join("torch_npu.pth"), base_site.as_os_str().as_encoded_bytes())?;

    // vLLM's own requirements would bring a CUDA build of torch.
    python::pip_install(prefix)
        .args(["--no-deps", "--no-compile", "-r"])
        .arg(requirements)
        .run()?;
    // The extensions in these two wheels are built for CUDA.
    let packages = ["vllm", "torchvision"].map(|package| site.join(package));
    Command::new("find").args(packages).args(["-name", "*.so", "-delete"]).run()
}

/// `program`, set to run as root with vLLM in a network namespace of its own.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    packages::install(packages::NAMESPACES)?;
    let mut command = environment::command(files().join("enter"), Some(TORCH_NPU))?;
    command.arg(program).env("NPUSAN_VLLM", environment()?);
    Ok(shell::as_root(command))
}
