//! npusan finds stream races in a running program on Ascend NPUs. See docs/architecture.md.

mod activity;
mod analysis;
mod ascend;
mod capture;
mod check;
mod cli;
mod live;
mod locate;
mod observe;
mod owner;
mod report;
mod stacks;
mod target;
mod user_toml;

fn main() -> std::process::ExitCode {
    cli::main()
}
