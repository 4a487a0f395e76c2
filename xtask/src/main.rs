//! Everything a developer runs: `cargo xtask --help`.

mod bench;
mod build_ebpf;
mod cpython;
mod cross;
mod demo;
mod dist;
mod environment;
mod exec;
mod lint;
mod operators;
mod packages;
mod python;
mod shell;
mod simulator;
#[cfg(test)]
mod structure;
mod test;
mod test_kernels;
mod test_wheels;
mod toolchain;
mod vllm;
mod wheels;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Attach to a small service or to vLLM's server, find its stream bug, and check the fix
    Demo(demo::Args),
    /// Run the unit and end-to-end tests (needs root)
    Test(test::Args),
    /// Check the formatting and the lints of the Rust and the Python
    Lint(lint::Args),
    /// Run a command with the simulated CANN and a `python` that imports torch_npu
    Exec(exec::Args),
    /// Measure what npusan costs, beside its baselines
    Bench(bench::Args),
    /// Rebuild the committed probe objects
    BuildEbpf(build_ebpf::Args),
    /// Build the static binaries and wheels
    Dist(dist::Args),
    /// Boot Debian's kernels under qemu and run npusan there
    TestKernels(test_kernels::Args),
    /// Check the probe sites found in released torch_npu wheels
    TestWheels(test_wheels::Args),
    /// Regenerate the table of what each operator reads and writes
    Operators(operators::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Lint(args) => lint::run(args),
        Task::Exec(args) => exec::run(args),
        Task::Bench(args) => bench::run(args),
        Task::BuildEbpf(args) => build_ebpf::run(args),
        Task::Dist(args) => dist::run(args),
        Task::TestKernels(args) => test_kernels::run(args),
        Task::TestWheels(args) => test_wheels::run(args),
        Task::Operators(args) => operators::run(args),
    }
}
