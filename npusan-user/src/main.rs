//! npusan finds stream races in a running program on Ascend NPUs.
//! docs/internals/architecture.md describes how it is built.

mod cli;
#[cfg(test)]
mod limits_page;
mod live;

fn main() -> std::process::ExitCode {
    cli::main()
}
