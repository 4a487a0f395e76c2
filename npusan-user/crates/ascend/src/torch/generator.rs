//! The random generator's seed and offset, which `NPUGraph` fills before a capture and a replay.
//!
//! The program cannot see those tensors, so their fills are judged by what they can do to it:
//!
//! - No replay uses the values of a capture's fills, which nothing waits for. They touch nothing.
//! - The fills of a replay that draws random numbers are writes.
//! - Up to torch_npu 2.9 every other replay makes them too. Such fills cannot harm each other. Beside
//!   a replay that draws they may change its numbers, or may store what is there already.

use npusan_activity::GraphId;
use smallvec::SmallVec;

use super::captures::Prologue;
use crate::context::Cx;
use crate::operands::Tensor;
use crate::program::Handles;

/// The seed and the offset are one int64 each.
const WORD: u64 = 8;

/// The addresses of the seeds and offsets that one graph reads.
#[derive(Default)]
pub struct Draws(SmallVec<[u64; 2]>);

#[derive(Default)]
pub struct State {
    /// The seeds and offsets that captures have filled, each with how many graphs read it.
    readers: Handles<u64, usize>,
    graphs: Handles<GraphId, Draws>,
}

impl State {
    pub fn captured(&mut self, graph: GraphId, draws: Draws) {
        for word in &draws.0 {
            self.readers.insert(*word, self.readers_of(*word) + 1);
        }
        self.graphs.insert(graph, draws);
    }

    fn readers_of(&self, word: u64) -> usize {
        self.readers.get(&word).copied().unwrap_or(0)
    }
}

pub fn forget(cx: &mut Cx, graph: GraphId) {
    let state = &mut cx.program.generators;
    for word in state.graphs.remove(&graph).into_iter().flat_map(|draws| draws.0) {
        state.readers.insert(word, state.readers_of(word).saturating_sub(1));
    }
}

/// Takes note of an operator's tensor, and gives what it counts as.
pub fn judge(cx: &mut Cx, tensor: Tensor) -> Tensor {
    let state = &mut cx.program.generators;
    let word = match &tensor {
        Tensor::Device(region) if region.hull().len == WORD => Some(region.start),
        _ => None,
    };
    match (cx.thread.prologue, word) {
        (Some(Prologue::Capture { .. }), _) => {
            word.into_iter().for_each(|word| state.readers.insert(word, state.readers_of(word)));
            Tensor::Host
        }
        (Some(Prologue::Replay { graph, .. }), Some(word)) => {
            if state.graphs.get(&graph).is_some_and(|draws| draws.0.contains(&word)) {
                tensor
            } else if state.readers_of(word) > 0 {
                Tensor::Refilled(word)
            } else {
                Tensor::Host
            }
        }
        (None, Some(word)) if state.readers.get(&word).is_some() => {
            for draws in cx.program.captures.draws().filter(|draws| !draws.0.contains(&word)) {
                draws.0.push(word);
            }
            tensor
        }
        _ => tensor,
    }
}
