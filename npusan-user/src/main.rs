//! npusan finds stream races in a running program on Ascend NPUs. See docs/internals/architecture.md.

mod cli;
mod live;

fn main() -> std::process::ExitCode {
    cli::main()
}
