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

use super::HandleMap;
use super::captures::{Captures, Prologue};
use crate::operands::Tensor;

/// The seed and the offset are one int64 each.
const WORD: u64 = 8;

/// The addresses of the seeds and offsets that one graph reads.
#[derive(Default)]
pub struct Draws(SmallVec<[u64; 2]>);

#[derive(Default)]
pub struct Generators {
    /// The seeds and offsets that captures have filled, each with how many graphs read it.
    readers: HandleMap<u64, usize>,
    graphs: HandleMap<GraphId, Draws>,
}

impl Generators {
    pub fn captured(&mut self, graph: GraphId, draws: Draws) {
        for word in &draws.0 {
            self.readers.insert(*word, self.readers_of(*word) + 1);
        }
        self.graphs.insert(graph, draws);
    }

    fn readers_of(&self, word: u64) -> usize {
        self.readers.get(&word).copied().unwrap_or(0)
    }

    pub fn take_forgotten(&mut self) -> usize {
        self.readers.take_forgotten() + self.graphs.take_forgotten()
    }

    pub fn forget(&mut self, graph: GraphId) {
        for word in self.graphs.remove(&graph).into_iter().flat_map(|draws| draws.0) {
            self.readers.insert(word, self.readers_of(word).saturating_sub(1));
        }
    }

    /// Takes note of an operator's tensor, and gives what it counts as.
    pub fn judge(
        &mut self,
        tensor: Tensor,
        prologue: Option<Prologue>,
        captures: &mut Captures,
    ) -> Tensor {
        let word = match &tensor {
            Tensor::Device(region) if region.hull().len == WORD => Some(region.start),
            _ => None,
        };
        match (prologue, word) {
            (Some(Prologue::Capture { .. }), _) => {
                word.into_iter().for_each(|word| self.readers.insert(word, self.readers_of(word)));
                Tensor::Host
            }
            (Some(Prologue::Replay { graph, .. }), Some(word)) => {
                if self.graphs.get(&graph).is_some_and(|draws| draws.0.contains(&word)) {
                    tensor
                } else if self.readers_of(word) > 0 {
                    Tensor::Refilled(word)
                } else {
                    Tensor::Host
                }
            }
            (None, Some(word)) if self.readers.get(&word).is_some() => {
                for draws in captures.draws().filter(|draws| !draws.0.contains(&word)) {
                    draws.0.push(word);
                }
                tensor
            }
            _ => tensor,
        }
    }
}
