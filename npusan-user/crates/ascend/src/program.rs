//! What the decoder remembers about one process, and about each of its threads.

use std::hash::Hash;
use std::ops::Range;

use npusan_activity::{NameId, ProcessId, StackId};
use rustc_hash::FxHashMap;

use super::cann::{aclnn, building, callbacks, graphs, handles, hccl, kernels, memory, models};
use super::operands::Operands;
use super::order::Order;
use super::site::Inside;
use super::streams::{Context, Streams};
use super::torch::{allocator, captures, downloads, generator, groups, pools, queue, tensors};

/// Who asked for something, and when.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// CLOCK_MONOTONIC.
    pub time: u64,
    pub thread: u32,
    pub stack: StackId,
}

#[derive(Default)]
pub struct Program {
    pub id: ProcessId,
    pub pid: u32,
    /// When the last cut was made; `None` if everything since the process started has been seen.
    pub cut_at: Option<u64>,
    /// Between windows, when only graphs are followed.
    pub dozing: bool,
    /// Records that were sent but are of no use, which is loss too. The decoder makes the cut.
    pub damaged: u64,
    pub launches: u64,
    /// Where libtorch_npu.so is mapped.
    pub torch: Range<u64>,
    /// Whether libnnopbase's run functions are probed.
    pub sees_runs: bool,
    /// Whether torch_npu is seen to look up the host memory of each download.
    pub sees_pageable: bool,
    pub told: Vec<&'static str>,
    pub symbols: Handles<u64, NameId>,
    /// The events that the checker has been told are no ordinary ones.
    pub notifies: Handles<u64, ()>,
    /// The events that a stream has waited for since their latest record.
    pub awaited: Handles<u64, ()>,

    pub order: Order,
    pub streams: Streams,
    pub queue: queue::State,
    pub allocator: allocator::State,
    pub captures: captures::State,
    pub generators: generator::State,
    pub pools: pools::State,
    pub layouts: tensors::Layouts,
    pub aclnn: aclnn::State,
    pub building: building::State,
    pub callbacks: callbacks::State,
    pub graphs: graphs::State,
    pub handles: handles::State,
    pub hccl: hccl::State,
    pub kernels: kernels::State,
    pub memory: memory::State,
    pub models: models::State,
}

impl Program {
    /// Forgets every handle that may have been destroyed and made anew unseen.
    pub fn forget_handles(&mut self) {
        self.aclnn = Default::default();
        self.handles = Default::default();
        self.notifies = Default::default();
        self.models = Default::default();
        self.captures = Default::default();
        self.allocator.forget_blocks();
        self.pools.cut();
        self.kernels.forget_arguments();
    }
}

#[derive(Default)]
pub struct Thread {
    pub last_seen: u64,
    /// The probed calls that it is inside, outermost first.
    pub open: Vec<Open>,
    /// It has hit a site since the last cut.
    pub seen: bool,
    pub context: Option<Context>,
    /// torch_npu's id of its current stream, where known.
    pub current_stream: Option<allocator::TorchStream>,
    /// The process group of its latest collective.
    pub group: Option<groups::Group>,
    /// It has launched or awaited work itself, which a runtime's callback thread never does.
    pub drives_streams: bool,
    pub ranges: Vec<(NameId, u64)>,
    pub operands: Operands,
    pub task: Option<queue::Task>,
    /// The name of the last task that it took, even one that was queued before the cut.
    pub dequeued: NameId,
    pub freeing: Option<allocator::Freeing>,
    pub download: Option<downloads::Pending>,
    pub prologue: Option<captures::Prologue>,
    pub runs_callbacks: bool,
    pub callback: Option<callbacks::Running>,
    /// How many DMA transfers the driver has prepared since its latest copy began.
    pub prepared_transfers: usize,
    /// The bulk read that belongs to its next return.
    pub bulk: Vec<u8>,
}

/// A call that has not returned.
pub struct Open {
    pub site: u16,
    pub name: &'static str,
    pub frame: u64,
    pub owns_work: bool,
    pub inside: Inside,
    pub stack: StackId,
    /// Its entry record.
    pub record: Vec<u8>,
    pub note: Note,
}

/// What a call's entry leaves for its return.
#[derive(Clone, Copy, Default)]
pub struct Note {
    pub name: NameId,
    pub launch: u64,
    pub stream: Option<npusan_activity::StreamId>,
    pub bytes: u64,
}

/// A map by handle whose destruction is not probed. It keeps the latest `CAP` to `2 × CAP`.
pub struct Handles<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V> Default for Handles<K, V> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V> Handles<K, V> {
    const CAP: usize = 16384;

    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= Self::CAP {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let old = self.old.remove(key);
        self.young.remove(key).or(old)
    }
}
