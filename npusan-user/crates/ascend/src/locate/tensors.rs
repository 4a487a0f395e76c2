//! The functions that hash each tensor of an operator (op-plugin's op_api_common.cpp). New
//! versions export them. In older ones, the overloads that take one tensor check it, and so
//! carry their name.

use npusan_elf::Elf;

use super::evidence::{Clue, Evidence};
use super::{Why, only};

const TENSOR: &str = "_Z16add_param_to_bufRKN2at6TensorE";
const WRAPPER: &str = "_Z16add_param_to_bufRK13TensorWrapper";
const V2: &str = "_Z19add_param_to_buf_v2St10shared_ptrI12TensorStructE";

const NAME: Clue = Clue::Name("add_param_to_buf");
const NAME_V2: Clue = Clue::Name("add_param_to_buf_v2");

/// Nearly every operator takes a `Tensor` and few take a `TensorWrapper`, so the first overload
/// has at least this many calls, and this many times those of the second.
const MIN_CALLS: usize = 100;
const CALL_RATIO: usize = 4;

/// The clues for the hooks that this library does not export.
pub fn clues(elf: &Elf) -> impl Iterator<Item = Clue> {
    let hidden = |symbol| elf.function(symbol).is_none();
    let first = (hidden(TENSOR) || hidden(WRAPPER)).then_some(NAME);
    first.into_iter().chain(hidden(V2).then_some(NAME_V2))
}

pub(super) fn tensor(evidence: &Evidence) -> Result<u64, Why> {
    if let Some(entry) = export(evidence.elf, TENSOR) {
        return Ok(entry);
    }
    let overloads = called(evidence, NAME)?;
    let most = overloads.iter().map(|&(_, calls)| calls).max().unwrap_or(0);
    let busy =
        overloads.iter().filter(|&&(_, calls)| calls >= MIN_CALLS && calls * CALL_RATIO > most);
    only(busy.map(|&(entry, _)| entry), "much-called function named add_param_to_buf")
}

pub(super) fn wrapper(evidence: &Evidence) -> Result<u64, Why> {
    if let Some(entry) = export(evidence.elf, WRAPPER) {
        return Ok(entry);
    }
    let tensor = tensor(evidence)?;
    let overloads = called(evidence, NAME)?.into_iter().map(|(entry, _)| entry);
    let others: Vec<_> = overloads.filter(|&entry| entry != tensor).collect();
    if others.is_empty() {
        return Err(Why::Absent);
    }
    only(others, "other function named add_param_to_buf")
}

pub(super) fn v2(evidence: &Evidence) -> Result<u64, Why> {
    if let Some(entry) = export(evidence.elf, V2) {
        return Ok(entry);
    }
    let overloads = called(evidence, NAME_V2)?.into_iter().map(|(entry, _)| entry);
    only(overloads, "called function named add_param_to_buf_v2")
}

fn export(elf: &Elf, symbol: &str) -> Option<u64> {
    elf.address_of(elf.function(symbol)?.offset)
}

/// The functions that use `clue` and are called, each with the number of its calls.
fn called(evidence: &Evidence, clue: Clue) -> Result<Vec<(u64, usize)>, Why> {
    let references = evidence.references()?;
    let counted = evidence.users(clue)?.map(|entry| (entry, references.calls(entry).count()));
    Ok(counted.filter(|&(_, calls)| calls > 0).collect())
}
