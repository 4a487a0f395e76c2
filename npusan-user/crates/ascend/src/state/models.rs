//! The data buffers and datasets in which legacy operators and models get their tensors.

use npusan_activity::limit::Overflows;
use npusan_activity::{Region, Span, limit};

use super::HandleMap;
use super::memory::AddressSpace;
use crate::operands::Tensor;

limit!(DATASET_BUFFERS = "dataset buffers": 4096, "inputs or outputs of one model",
    Hides("Further ones are not seen"));

/// A launch's inputs and its outputs, where they were seen.
pub type Sides = [Option<Vec<Tensor>>; 2];

#[derive(Default)]
pub struct Buffers {
    spans: HandleMap<u64, Span>,
    datasets: HandleMap<u64, Vec<u64>>,
}

impl Buffers {
    pub fn set(&mut self, buffer: u64, span: Span) {
        self.spans.insert(buffer, span);
    }

    pub fn create_dataset(&mut self, dataset: u64) {
        self.datasets.insert(dataset, Vec::new());
    }

    pub fn add_to_dataset(&mut self, dataset: u64, buffer: u64, overflows: &mut Overflows) {
        if let Some(buffers) = self.datasets.get_mut(&dataset)
            && overflows.admit(&DATASET_BUFFERS, buffers.len())
        {
            buffers.push(buffer);
        }
    }

    pub fn dataset(&self, dataset: u64, memory: AddressSpace) -> Option<Vec<Tensor>> {
        Some(self.tensors(self.datasets.get(&dataset)?.iter().copied(), memory))
    }

    /// A constant input can be in pageable memory, which is read before the call returns.
    pub fn tensors(&self, buffers: impl Iterator<Item = u64>, memory: AddressSpace) -> Vec<Tensor> {
        let tensor = |buffer| match self.spans.get(&buffer) {
            Some(span) if memory.is_runtime_memory(span.start) => {
                Tensor::Device(Region::bytes(*span))
            }
            None if buffer != 0 => Tensor::Unreadable,
            _ => Tensor::Absent,
        };
        buffers.map(tensor).collect()
    }
}
