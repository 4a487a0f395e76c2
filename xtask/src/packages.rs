//! The Debian packages that the tasks need. Each task installs its own when it finds them missing.

use std::process::{Command, Stdio};

use anyhow::Result;

use crate::shell::{self, Run};

/// `python3 -m venv` and `python3 -m pip`.
pub const PYTHON: &[&str] = &["python3-pip", "python3-venv"];
/// `unshare`, `nsenter` and `ip`, which give vLLM a network of its own.
pub const NAMESPACES: &[&str] = &["iproute2", "util-linux"];
/// The programs that tests run, and the headers that they compile against.
pub const TESTS: &[&str] =
    &["chromium", "curl", "jq", "nodejs", "prometheus", "python3-dev", "sudo", "tmux"];

/// Installs those of `packages` that are missing, and says so. A machine without apt is only told
/// their names, since it may well have the programs.
pub fn install(packages: &[&str]) -> Result<()> {
    if shell::on_path("apt-get").is_none() {
        shell::progress(format!("this needs what Debian calls {}", packages.join(", ")));
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    shell::progress(format!("installing Debian packages: {}", missing.join(", ")));
    apt_get(&["update"]).run()?;
    apt_get(&["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

fn is_installed(package: &str) -> bool {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status}\n", package]).stderr(Stdio::null());
    query.output().is_ok_and(|output| {
        String::from_utf8_lossy(&output.stdout).lines().any(|status| status == "installed")
    })
}

fn apt_get(arguments: &[&str]) -> Command {
    let mut apt = Command::new("apt-get");
    apt.arg("-qq").args(arguments).env("DEBIAN_FRONTEND", "noninteractive");
    let mut apt = shell::as_root(apt);
    apt.stdout(std::io::stderr());
    apt
}
