//! The two ends of the task queue (torch_npu's NPUQueue.cpp and OpParamMaker.cpp).

use super::evidence::{Clue, Evidence};
use super::{Why, only};

pub const OP_API_HANDLER: &str = "ExecFuncOpApi";
pub const LEGACY_HANDLER: &str = "ExecFunc";
pub const CLUES: [Clue; 2] = [Clue::Name(OP_API_HANDLER), Clue::Name(LEGACY_HANDLER)];

pub(super) fn enqueue(evidence: &Evidence) -> Result<u64, Why> {
    let methods = evidence.methods(&evidence.vtable("N7c10_npu10RepositoryE", "Repository")?);
    let matches = methods.iter().filter(|method| method.mentions("shouldn't call Enqueue()"));
    only(matches.map(|method| method.entry), "virtual function of Repository that enqueues")
}

/// The consumer calls each handler through a table. Its address is therefore taken, which also
/// keeps the compiler from changing its arguments.
pub(super) fn handler(evidence: &Evidence, name: &'static str) -> Result<u64, Why> {
    let references = evidence.references()?;
    let is_taken =
        |&entry: &u64| references.is_taken(entry) || evidence.pointers.to(entry).next().is_some();
    only(
        evidence.users(Clue::Name(name))?.filter(is_taken),
        &format!("function named {name} whose address is taken"),
    )
}
