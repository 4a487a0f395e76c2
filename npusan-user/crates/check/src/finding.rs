//! What the checker finds, as plain facts. `report` puts them into words.

use npusan_activity::{Access, GraphId, NameId, ProcessId, Span, StackId, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FindingKind {
    DataRace,
    MissingRecordStream,
    UseAfterFree,
    HostBufferRace,
    EventRace,
}

impl FindingKind {
    /// How many of a finding's first accesses are at fault. Whatever later reuses an unrecorded
    /// block is a victim, and no part of the bug.
    pub fn accesses_at_fault(self) -> usize {
        if self == Self::MissingRecordStream { 1 } else { 2 }
    }
}

/// What may overtake what in an event race. The one that is overtaken is the first access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventRace {
    /// A flag's next record may come before the reset of its last one, and be cleared by it.
    RecordBeforeReset,
    /// A flag's reset may come before the record that it is meant to clear.
    ResetBeforeRecord,
    /// An update may reach a replay that was issued for the nodes as they were.
    UpdateBeforeReplay,
    /// A replay may run its nodes before the update that was meant for it.
    ReplayBeforeUpdate,
}

/// One bug. Its details are those of the first time it was hit.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    /// Why it cannot be proved, which makes it a warning.
    pub uncertainty: Option<Uncertainty>,
    pub count: u64,
    /// Every process that hit it. The details are the first one's.
    pub processes: Vec<ProcessId>,
    pub time: u64,
    /// In program order.
    /// - A race, or a reuse: the two accesses.
    /// - A missing `record_stream`: the other stream's last use; then, once the block has been
    ///   reused, the access that conflicts with it.
    /// - Freed memory that is used, or memory freed under pending work: the one access.
    /// - An event race: the two steps, whose accesses mean nothing.
    /// - A host buffer race: the pending copy, and either the upload that saw other bytes or the
    ///   host's own access.
    pub accesses: Vec<ReportedAccess>,
    /// Encloses the bytes in conflict.
    pub overlap: Span,
    /// The allocations that the accesses belong to, oldest first, as far as they are known.
    pub allocations: Vec<Allocation>,
    pub mistake: Option<SyncMistake>,
    pub event_race: Option<EventRace>,
    /// The stream of the first access was waiting for a record that had not been issued yet.
    pub first_is_held: bool,
    /// The latest few waits that involve the accesses' streams, oldest first.
    pub waits: Vec<Edge>,
}

/// The reason why a conflict is only a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Uncertainty {
    /// An indexed operator may touch other parts of the tensor.
    Indexed,
    /// A kernel's direction or extent is not known.
    UntypedKernel,
    /// Something unseen could have ordered the two: an opaque graph, another process, a value
    /// that a kernel wrote.
    UnseenOrdering,
    /// The block is still alive, and may yet be recorded or awaited.
    StillAlive,
    /// Watching ended before the freed block's stream worked again, so it may yet have waited.
    OwnerIdle,
    /// The memory lies in an opaque graph's pool, but may not be that graph's.
    GraphPool,
    /// The tensor is old enough to be an input of an opaque graph.
    StaticInput,
    /// A capture may have begun before watching did, and captured work does not run.
    MayBeCaptured,
    /// The host may have seen the work finish, by polling a word that the stream downloads.
    MayBePolled,
}

/// An access as a report shows it: with its operator, its stream and its place in the program.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportedAccess {
    /// `NameId::NONE` is the replay of a graph, of which no single node can be named.
    pub op: NameId,
    /// `None` is the host.
    pub stream: Option<StreamId>,
    /// For a graph's node, the line that captured it.
    pub at: Place,
    pub access: Access,
    /// The program's innermost range; for a graph's node, as it was at capture.
    pub range: NameId,
    pub node: Option<Node>,
}

impl ReportedAccess {
    /// Where it was given to its stream. For a graph's node that is the replay.
    pub fn issued(&self) -> Place {
        self.node.and_then(|node| node.replay).unwrap_or(self.at)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub time: u64,
    pub thread: u32,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub graph: GraphId,
    /// Numbers the process's graphs from 1, in the order of capture.
    pub graph_number: u32,
    /// Numbers the graph's launches from 0.
    pub index: u32,
    /// `None` for a race within the graph, which needs no replay to be found.
    pub replay: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub span: Span,
    /// The stream whose pool it is from.
    pub owner: Option<StreamId>,
    /// `None` if that was not seen.
    pub allocated: Option<Place>,
    pub freed: Option<Place>,
    pub record_streams: Vec<(Option<StreamId>, Place)>,
}

/// The program tried to order the accesses, but made this mistake.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncMistake {
    /// The later stream waited for itself.
    WaitsForItself { wait: Edge },
    /// The earlier stream waited for the later one.
    WaitReversed { wait: Edge },
    /// The right streams, but the event was recorded before the access it should cover.
    RecordedTooEarly { wait: Edge },
    /// `record_stream` named the stream that owns the block.
    RecordStreamOnOwner { at: Place },
}

/// `waiter` waited for what `recorder` held when the event was recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub recorder: StreamId,
    pub recorded: Place,
    /// `None` is the host.
    pub waiter: Option<StreamId>,
    pub waited: Place,
}
