//! One of Debian's kernels: fetching it, and booting it under qemu without a network or a disk.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

use super::debian::Apt;
use crate::cross::Arch;
use crate::shell::{self, Run};

pub struct Kernel {
    pub version: &'static str,
    /// The Debian release that has it.
    pub suite: &'static str,
    pub arch: Arch,
}

impl Kernel {
    /// Gives a directory with `vmlinuz`, `overlay.ko` and `busybox`.
    pub fn fetch(&self) -> Result<PathBuf> {
        shell::cached(&format!("kernel-{}-{}", self.version, self.arch.name()), |directory| {
            shell::progress(format!("fetching Debian's {self}"));
            let (apt, unpacked) = (Apt::new(self.suite, self.arch)?, directory.join("unpacked"));
            let package = apt.first_dependency(&format!("linux-image-{}", apt.arch))?;
            let release = package.trim_start_matches("linux-image-");
            let wanted = [
                (format!("./boot/vmlinuz-{release}"), "vmlinuz"),
                (format!("./lib/modules/{release}/kernel/fs/overlayfs/overlay.ko"), "overlay.ko"),
                ("./bin/busybox".to_owned(), "busybox"),
            ];
            apt.unpack(&package, &[&wanted[0].0, &wanted[1].0], &unpacked)?;
            apt.unpack("busybox-static", &[&wanted[2].0], &unpacked)?;
            for (path, name) in wanted {
                fs::rename(unpacked.join(path), directory.join(name))?;
            }
            Ok(fs::remove_dir_all(unpacked)?)
        })
    }

    /// Runs `cases` in a guest, and gives what it printed. `log` gets that as it goes.
    pub fn boot(
        &self,
        files: &Path,
        image: &Path,
        cases: &[&str],
        torch: bool,
        log: &Path,
    ) -> Result<String> {
        let (package, machine, console) = match self.arch {
            // Emulating the standard cipher for pointer authentication would take most of the time.
            Arch::Aarch64 => ("arm", ["-M", "virt", "-cpu", "max,pauth-impdef=on"], "ttyAMA0"),
            Arch::X86_64 => ("x86", ["-M", "pc", "-cpu", "max"], "ttyS0"),
        };
        let emulator = shell::on_path(&format!("qemu-system-{}", self.arch.name()))
            .with_context(|| format!("qemu is needed: install Debian's qemu-system-{package}"))?;
        let (memory, limit) = if torch { ("6G", "60m") } else { ("2G", "20m") };
        shell::progress(format!("booting {self}; its console is in {}", log.display()));

        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", limit]).arg(emulator).args(machine);
        qemu.args(["-accel", "tcg", "-smp", "2", "-m", memory, "-no-reboot"]);
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"]);
        qemu.arg("-kernel").arg(files.join("vmlinuz")).arg("-initrd").arg(image);
        let options = format!("console={console} quiet panic=-1 -- {}", cases.join(" "));
        qemu.args(["-append", &options]).stdin(Stdio::null()).stdout(fs::File::create(log)?);
        let ended = qemu.run();

        let console = String::from_utf8_lossy(&fs::read(log)?).replace('\r', "");
        ended.with_context(|| format!("the guest failed, or ran for over {limit}:\n{console}"))?;
        let booted = console.contains(&format!("@kernel {}.", self.version));
        ensure!(booted, "{self} did not boot:\n{console}");
        Ok(console)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Linux {} on {}", self.version, self.arch.name())
    }
}
