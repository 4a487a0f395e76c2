//! What the decoder remembers about a process and about each of its threads.
//!
//! Each concern has a type of its own, which keeps its fields private and knows nothing of probes.
//! The three structs here only say how long each of those lives.

pub mod allocator;
pub mod atb;
pub mod callbacks;
pub mod calls;
pub mod captures;
pub mod communicators;
pub mod device_use;
pub mod downloads;
pub mod events;
pub mod executors;
pub mod generator;
pub mod graphs;
mod handle_map;
pub mod host_buffers;
pub mod kernels;
pub mod memory;
pub mod models;
pub mod pinned_pool;
pub mod pools;
pub mod queue;
pub mod sources;
pub mod streams;
pub mod tensors;

use std::ops::Range;
use std::time::Duration;

use npusan_activity::limit::Overflows;
use npusan_activity::{NameId, RangeStack};
use npusan_common::process::Window;

pub use self::handle_map::HandleMap;
use crate::operands::Operands;

/// An operator that is seen this soon after a cut may have begun before it.
pub const SETTLING_TIME: Duration = Duration::from_millis(100);

/// What is remembered for as long as the process is watched.
#[derive(Default)]
pub struct ProcessState {
    pub pid: u32,
    pub probed: Probed,
    pub window: Window,
    pub since_cut: SinceCut,

    pub allocator: allocator::Allocator,
    pub bound_streams: graphs::BoundStreams,
    pub callbacks: callbacks::Callbacks,
    pub communicators: communicators::Communicators,
    pub device_use: device_use::DeviceUse,
    pub events: events::Events,
    pub generators: generator::Generators,
    pub graphs: graphs::Graphs,
    pub host_buffers: host_buffers::HostBuffers,
    pub kernel_names: kernels::KernelNames,
    pub launch_ids: queue::LaunchIds,
    pub memory: memory::Memory,
    pub pinned_pool: pinned_pool::PinnedPool,
    pub pools: pools::Pools,
    pub queue: queue::TaskQueue,
    /// Where an `NPUStorageImpl` has its format, once that has been found.
    pub storage_format_at: Option<usize>,
    pub streams: streams::Streams,
    /// The names of native functions, by address. This is only a cache.
    pub symbols: HandleMap<u64, NameId>,
}

/// What a cut ends, because any of these objects may have been destroyed and made anew unseen.
#[derive(Default)]
pub struct SinceCut {
    /// When the cut was made. It is `None` if the process has been seen from its start.
    pub began: Option<u64>,
    pub atb: atb::Executions,
    pub buffers: models::Buffers,
    pub captures: captures::Captures,
    pub executors: executors::Executors,
    pub guard_events: allocator::GuardEvents,
    pub kernel_arguments: kernels::KernelArguments,
    pub recorded_streams: allocator::RecordedStreams,
    pub tensors: tensors::TensorHandles,
}

/// What is remembered of one thread. A cut ends all of it.
#[derive(Default)]
pub struct ThreadState {
    /// The time of its latest hit.
    pub last_hit: u64,
    /// A site has handled one of its calls.
    pub has_called: bool,
    drives_streams: bool,

    /// The bulk read that belongs to its next return.
    pub bulk: Vec<u8>,
    pub callback: callbacks::CallbackThread,
    pub calls: calls::CallStack,
    pub context: Option<streams::DeviceContext>,
    /// torch_npu's id of its current stream, where that is known.
    pub current_stream: Option<allocator::TorchStream>,
    /// The name of the last task that it took, even one that was queued before the cut.
    pub dequeued: NameId,
    pub download: Option<downloads::PendingDownload>,
    pub freeing: Option<allocator::PendingFree>,
    /// The process group of its latest collective.
    pub group: Option<communicators::Group>,
    pub operands: Operands,
    /// How many DMA transfers the driver has prepared since the thread's latest copy began.
    pub prepared_transfers: usize,
    pub prologue: Option<captures::Prologue>,
    /// Each range has the token by which the program will end it.
    pub ranges: RangeStack<u64>,
    pub sources: sources::UploadBytes,
    pub task: Option<queue::Task>,
    pub waiter: Option<allocator::Waiter>,
}

/// What the probes that were found in the process can show.
#[derive(Clone, Default)]
pub struct Probed {
    /// Where libtorch_npu.so is mapped.
    pub torch: Range<u64>,
    /// libnnopbase's run functions are probed.
    pub sees_runs: bool,
    /// torch_npu is seen to look up the host memory of each download.
    pub sees_pageable: bool,
}

impl ProcessState {
    /// No sampling window is open, so only the captures and changes of graphs are followed.
    pub fn is_between_windows(&self) -> bool {
        self.window.is_pause()
    }

    pub fn cut(&mut self, time: u64) {
        self.since_cut = SinceCut { began: Some(time), ..SinceCut::default() };
        self.events.cut();
        self.pinned_pool.cut();
        self.pools.cut();
    }

    /// Counts the forgotten handles whose later use would not show as a gap in a launch.
    pub fn count_forgotten(&mut self, overflows: &mut Overflows) {
        let forgotten = self.events.take_forgotten()
            + self.generators.take_forgotten()
            + self.kernel_names.take_forgotten()
            + self.pools.users().take_forgotten()
            + self.since_cut.guard_events.take_forgotten();
        self.streams.count_forgotten(overflows);
        overflows.count(&handle_map::LASTING_HANDLES, forgotten);
    }
}

impl SinceCut {
    pub fn is_recent(&self, time: u64) -> bool {
        self.began
            .is_some_and(|began| Duration::from_nanos(time.saturating_sub(began)) < SETTLING_TIME)
    }
}

impl ThreadState {
    /// Whether it has launched or awaited work itself, which a runtime's callback thread never does.
    pub fn drives_streams(&self) -> bool {
        self.drives_streams
    }

    pub fn note_stream_call(&mut self) {
        self.drives_streams = true;
    }

    /// Whether it is in the middle of something whose end must be seen.
    pub fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.freeing.is_some() || self.download.is_some()
    }
}
