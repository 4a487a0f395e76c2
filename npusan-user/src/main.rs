//! npusan finds stream races in a running program on Ascend NPUs. See docs/architecture.md.

mod ascend;
mod locate;

fn main() {}
