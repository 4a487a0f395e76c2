//! The random generator's seed and offset, which `NPUGraph` fills before a capture and a replay.
//!
//! The program cannot see those tensors. No replay uses the values of a capture's fills, which
//! nothing waits for, so those touch nothing here. A replay's fills are writes if a graph reads
//! them: up to torch_npu 2.9 they are made even if no graph draws random numbers.

use crate::context::Cx;
use crate::operands::Tensor;
use crate::program::Handles;
use crate::site::{Place, Site, Table};

/// Its parameters differ between versions.
const CAPTURE_BEGIN: &str = "_ZN7c10_npu8NPUGraph13capture_beginE";
const REPLAY: &str = "_ZN7c10_npu8NPUGraph6replayEv";
/// The seed and the offset are one int64 each.
const WORD: u64 = 8;

/// What torch_npu is about to ask of CANN on a thread.
#[derive(Clone, Copy)]
pub enum Prologue {
    Capture,
    Replay,
}

#[derive(Default)]
pub struct State {
    /// The addresses of the one-word tensors that were used in captures.
    words: Handles<u64, ()>,
}

pub fn sites(table: &mut Table) {
    let begin = Site::export(CAPTURE_BEGIN, 0).at(Place::Prefixed { beside: REPLAY });
    table.check(begin.on_entry(|cx, _| cx.thread.prologue = Some(Prologue::Capture)));
    let replay = Site::export(REPLAY, 0);
    table.check(replay.on_entry(|cx, _| cx.thread.prologue = Some(Prologue::Replay)));
}

/// Takes note of an operator's tensor, and says whether it is a generator's that no graph will read.
pub fn is_idle_fill(cx: &mut Cx, tensor: Option<&Tensor>) -> bool {
    let word = || match tensor {
        Some(Tensor::Device(region)) if region.hull().len == WORD => Some(region.start),
        _ => None,
    };
    let words = &mut cx.program.captures.words;
    match cx.thread.prologue {
        Some(Prologue::Capture) => true,
        Some(Prologue::Replay) => word().is_some_and(|word| words.get(&word).is_none()),
        None => {
            if cx.program.graphs.capturing()
                && let Some(word) = word()
            {
                words.insert(word, ());
            }
            false
        }
    }
}
