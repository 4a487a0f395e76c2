//! HCCL's communicators, and this process's rank in each.

use super::HandleMap;

/// This process's place in a process group.
#[derive(Clone, Copy)]
pub struct Group {
    pub rank: u32,
    pub size: u32,
}

/// What is known of a communicator. After a late attach, that may be nothing.
#[derive(Clone, Copy, Default)]
pub struct Communicator {
    pub size: Option<u64>,
    pub rank: Option<u32>,
}

#[derive(Default)]
pub struct Communicators {
    by_handle: HandleMap<u64, Communicator>,
    /// The size of the communicator whose rank was last announced.
    largest: u64,
}

impl Communicators {
    pub fn get(&self, handle: u64) -> Communicator {
        self.by_handle.get(&handle).copied().unwrap_or_default()
    }

    pub fn set(&mut self, handle: u64, known: Communicator) {
        self.by_handle.insert(handle, known);
    }

    pub fn destroy(&mut self, handle: u64) {
        self.by_handle.remove(&handle);
    }

    /// Gives the rank in `known` if no communicator so far was as large. The largest one is the
    /// likeliest to be the whole job's.
    pub fn better_rank(&mut self, known: Communicator) -> Option<u32> {
        let (size, rank) =
            known.size.zip(known.rank).filter(|(size, _)| *size > self.largest.max(1))?;
        self.largest = size;
        Some(rank)
    }
}
