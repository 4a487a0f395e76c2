//! Builds the simulated CANN of `tests/sim`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::shell::{self, Run};

const LIBRARIES: [&str; 12] = [
    "acl_op_compiler",
    "acl_rt_impl",
    "ascendcl",
    "atb",
    "cann_hixl",
    "cust_opapi",
    "hccl",
    "ms_tools_ext",
    "nnopbase",
    "opapi",
    "platform",
    "runtime",
];

/// torch_npu is linked to these, or its profiler opens them, and it needs no function of theirs.
const EMPTY: [&str; 5] = ["acl_tdt_channel", "ascend_hal", "ge_runner", "graph", "msprofiler"];

/// A library of Ascend C kernels is linked to these, and finds what it calls in libplatform.
const EMPTY_FOR_KERNELS: &str =
    "ascend_dump ascendalog c_sec error_manager ge_common_base mmpa profapi register unified_dlog";

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Ordinary,
    /// libnnopbase exports its internal functions under other names, and no function is a thunk.
    HiddenInternals,
}

/// The directory of `sim_acl.h`.
pub fn include() -> PathBuf {
    shell::root().join("tests/sim/include")
}

/// Builds the libraries for this machine, and gives their directory.
pub fn build(variant: Variant) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    // As CANN is built, which decides the instructions that probes land on. The other variant
    // goes without, so that the tests meet both kinds of function.
    if variant == Variant::Ordinary {
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-frame-pointers\x1f-Zstack-protector=all");
        cargo.env("RUSTC_BOOTSTRAP", "1");
    }
    build_with(cargo, None, variant)
}

/// As `build`, for the target `triple` if one is given. `cargo` is the caller's `shell::cargo()`,
/// with whatever that target needs, such as a linker and `-Zbuild-std`.
pub fn build_with(mut cargo: Command, triple: Option<&str>, variant: Variant) -> Result<PathBuf> {
    let hidden = variant == Variant::HiddenInternals;
    let (folder, features) = match (variant, env::var("NPUSAN_SIM_LAYERING").as_deref()) {
        (Variant::HiddenInternals, _) => {
            ("sim-hidden", "sim-abi/hide-internals,sim-abi/older-layering")
        }
        (Variant::Ordinary, Ok("older")) => ("sim-older", "sim-abi/older-layering"),
        (Variant::Ordinary, Ok("" | "thunks") | Err(_)) => ("sim", ""),
        (Variant::Ordinary, Ok(other)) => {
            bail!("NPUSAN_SIM_LAYERING is `{other}`, and must be `thunks` or `older`")
        }
    };
    let target = shell::target().join(folder);
    let top = target.join(triple.unwrap_or_default());
    let (built, installed) = (top.join("release"), top.join("lib"));
    if !installed.exists() {
        let which = if hidden { ", with libnnopbase's internals hidden" } else { "" };
        shell::progress(format!("building the simulated CANN{which}"));
    }
    cargo.args(["build", "--quiet", "--locked", "--release", "--manifest-path"]);
    cargo.arg(shell::root().join("tests/sim/Cargo.toml")).arg("--target-dir").arg(&target);
    cargo.args(triple.iter().flat_map(|triple| ["--target", triple]));
    cargo.args(["--features", features]).run()?;

    fs::create_dir_all(&installed)?;
    let file = |name| format!("lib{name}.so");
    let copies = LIBRARIES.map(|name| (name, name)).into_iter();
    let empty = EMPTY.into_iter().chain(EMPTY_FOR_KERNELS.split(' '));
    for (from, to) in copies.chain(empty.map(|name| ("empty", name))) {
        install(&built.join(file(from)), &installed.join(file(to)))?;
    }
    // This makes the directory a package of custom operators, for ASCEND_CUSTOM_OPP_PATH.
    let package = installed.join("op_api/lib");
    fs::create_dir_all(&package)?;
    install(&built.join(file("cust_opapi")), &package.join(file("cust_opapi")))?;
    Ok(installed)
}

/// Copies `from` if it is newer, without disturbing a process that has `to` mapped.
fn install(from: &Path, to: &Path) -> Result<()> {
    let time = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified());
    let built = time(from).with_context(|| format!("{} was not built", from.display()))?;
    if !time(to).is_ok_and(|copied| copied >= built) {
        let partial = to.with_extension(std::process::id().to_string());
        fs::copy(from, &partial)?;
        fs::rename(partial, to)?;
    }
    Ok(())
}
