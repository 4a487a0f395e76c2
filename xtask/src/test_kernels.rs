//! `cargo xtask test-kernels`: boots Debian's old kernels under qemu, and there has the static
//! npusan find a bug and pass its fixed twin. What the guest runs is in tests/kernels.

mod cases;
mod debian;
mod guest;
mod image;

use anyhow::{Result, ensure};

use self::cases::Case;
use self::guest::Kernel;
use crate::cross::{self, Arch};
use crate::{packages, shell};

/// The first is what users have.
const KERNELS: [Kernel; 3] = [
    Kernel { version: "5.10", suite: "bullseye", arch: Arch::Aarch64 },
    Kernel { version: "6.1", suite: "bookworm", arch: Arch::Aarch64 },
    Kernel { version: "5.10", suite: "bullseye", arch: Arch::X86_64 },
];

#[derive(clap::Args)]
pub struct Args {
    /// Besides 5.10 on arm64, boot 6.1 on arm64 and 5.10 on x86_64, and audit 16 workers on each
    #[arg(long)]
    all: bool,
    /// Also run the real aarch64 torch and torch_npu wheels on 5.10; implies --release
    #[arg(long)]
    torch: bool,
    /// Test the binaries that `dist` ships, rather than those that build soonest
    #[arg(long)]
    release: bool,
    /// Run only the cases whose names contain this
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let (mut ran, mut failed) = (0, 0);
    for (index, kernel) in KERNELS.iter().enumerate().take(if args.all { KERNELS.len() } else { 1 })
    {
        let cases = args.cases(index == 0);
        if !cases.is_empty() {
            failed += test(kernel, &cases, args.release || args.torch)?;
            ran += cases.len();
        }
    }
    ensure!(ran > 0, "no case has such a name");
    ensure!(failed == 0, "{failed} of {ran} cases failed");
    Ok(())
}

impl Args {
    fn cases(&self, users_kernel: bool) -> Vec<&'static Case> {
        let groups = [
            (true, cases::ACL),
            (self.all, cases::WORKERS),
            (self.torch && users_kernel, cases::TORCH),
        ];
        let cases = groups.into_iter().filter(|(wanted, _)| *wanted).flat_map(|(_, cases)| cases);
        cases.filter(|case| case.name.contains(self.filter.as_deref().unwrap_or(""))).collect()
    }
}

/// Gives the number of cases that failed.
fn test(kernel: &Kernel, cases: &[&Case], release: bool) -> Result<usize> {
    packages::install(&[&kernel.arch.emulator_packages(), packages::PYTHON].concat())?;
    let files = kernel.fetch()?;
    let npusan = cross::static_npusan(kernel.arch, release)?;
    let torch = cases.iter().any(|case| case.name.starts_with("torch"));
    let image = image::build(kernel.arch, &files, &npusan, torch)?;
    let names: Vec<_> = cases.iter().map(|case| case.name).collect();
    let log = shell::target().join(format!("kernel-{}-{}.log", kernel.version, kernel.arch.name()));
    let console = kernel.boot(&files, image.path(), &names, torch, &log)?;

    let mut failed = 0;
    for case in cases {
        let verdict = case.judge(&console).unwrap_or_else(|error| {
            failed += 1;
            format!("FAILED: {error:#}")
        });
        println!("{kernel}: {}: {verdict}", case.name);
    }
    if failed > 0 {
        eprintln!("{console}\nThat was the guest's console, which is also in {}", log.display());
    }
    Ok(failed)
}
