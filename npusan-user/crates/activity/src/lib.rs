//! What a program did to its accelerator, in program order and free of any one runtime.
//!
//! Everything downstream (the checker, the observers, the recording) consumes this stream and
//! nothing else, so a replay gives what the live run gave.
//!
//! These types are the recording format. Add variants only at the end of an enum; any other change
//! needs a new format version and a migration.

mod access;
mod catalog;
mod ids;
pub mod limit;
mod process;
mod ranges;
pub mod recording;
pub mod relay;
mod sink;
pub mod span;
mod span_map;

pub use access::{Access, Dim, Dtype, Extent, Mode, Region};
pub use catalog::{Catalog, Frame, Operation};
pub use ids::{EventId, GraphId, GroupId, NameId, PoolId, ProcessId, StackId, StreamId};
pub use limit::{Limit, Overflow, Overflows};
pub use process::{
    Blindness, Check, CommandFailure, ProcessInfo, Session, Unwatched, UnwatchedCause,
    process_label,
};
pub use ranges::{RangeStack, ThreadRanges};
use serde::{Deserialize, Serialize};
pub use sink::{Needs, Sink};
use smallvec::SmallVec;
pub use span::Span;
pub use span_map::SpanMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// Nanoseconds since the Unix epoch. The stream's order is program order, so times may go back.
    pub time: u64,
    pub process: ProcessId,
    /// The thread that asked for it: for queued work the one that queued it.
    pub thread: u32,
    pub stack: StackId,
    pub kind: Kind,
}

/// Streams, events, graphs and addresses belong to one process. Names and stacks are shared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    // Definitions. Each comes before its first use, and ids count up from 1.
    Name {
        id: NameId,
        text: Box<str>,
    },
    /// Frames are innermost first.
    Stack {
        id: StackId,
        frames: Box<[Frame]>,
    },
    /// Sent again whenever more is learnt about the process.
    Process(Box<ProcessInfo>),
    /// Sent again when the device is learnt. A destroyed stream's id is never used again.
    Stream {
        stream: StreamId,
        info: StreamInfo,
    },

    // What was seen and what was not.
    /// Nothing before this may be compared with anything after it: an ordering in between may be
    /// missing. The process's activities start with one, unless it was watched from its start.
    Cut(Cut),
    /// One check cannot run for this process, or cannot run in full.
    Blind(Box<Blindness>),
    /// The process is gone, or no longer watched: `exited` tells which.
    End {
        exited: bool,
    },

    // Memory.
    Alloc(Block),
    Free {
        block: Block,
        guards: Guards,
    },
    /// `record_stream`, to say where it was called. Only a free's `guards` decide anything, except
    /// for blocks that are still alive at the end. `stream` is `None` if its handle is not known.
    RecordStream {
        address: u64,
        stream: Option<StreamId>,
    },
    EraseStream {
        address: u64,
        stream: Option<StreamId>,
    },

    // Work.
    Launch(Launch),
    /// The host touches memory at once, waiting for no stream: a blocking copy or fill.
    HostAccess {
        name: NameId,
        accesses: Accesses,
    },
    /// Precedes the `Launch` of an upload from pinned memory: what parts of its source held.
    Sample {
        stream: StreamId,
        pieces: Box<[Piece]>,
    },

    // Ordering. Calls that failed are left out.
    /// An event that was never announced is `EventKind::Latest`. Sent again if it becomes shared.
    EventCreated {
        event: EventId,
        kind: EventKind,
    },
    EventDestroyed {
        event: EventId,
    },
    Record {
        event: EventId,
        stream: StreamId,
    },
    Wait {
        event: EventId,
        stream: StreamId,
    },
    Reset {
        event: EventId,
        stream: StreamId,
    },
    ValueWrite {
        address: u64,
        value: u64,
        stream: StreamId,
    },
    ValueWait {
        address: u64,
        value: u64,
        until: Condition,
        stream: StreamId,
    },
    /// The thread starts to wait for, or asks about, the work that `scope` holds at this point.
    SyncBegin(Scope),
    /// Ends the thread's `SyncBegin`. If `done`, that work is finished, for every host thread.
    SyncEnd {
        done: bool,
    },
    StreamDestroyed {
        stream: StreamId,
    },

    // Graphs. Work given to a capturing stream does not run, and becomes a node.
    /// Other streams join by waiting for an `EventKind::Latest` event recorded in the capture.
    CaptureBegin {
        stream: StreamId,
    },
    /// `graph` is `None` if the capture failed.
    CaptureEnd {
        stream: StreamId,
        graph: Option<GraphId>,
    },
    /// The nodes captured on `stream` until `GroupEnd` can be replaced later.
    GroupBegin {
        stream: StreamId,
    },
    GroupEnd {
        stream: StreamId,
        group: Option<GroupId>,
    },
    /// The launches on `stream` until `UpdateEnd` do not run: they replace the group's nodes.
    UpdateBegin {
        stream: StreamId,
        group: GroupId,
    },
    UpdateEnd {
        stream: StreamId,
    },
    Replay(Replay),
    GraphDestroyed {
        graph: GraphId,
    },

    // For observers only. These are not in program order.
    Timing(Timing),
    /// The thread enters a named range of the program's own. Ranges nest per thread.
    RangeBegin {
        name: NameId,
    },
    /// Ends the thread's innermost open range of this name.
    RangeEnd {
        name: NameId,
    },
    /// A call of the runtime returned an error.
    Failure {
        call: NameId,
        code: i64,
        meaning: NameId,
        stream: Option<StreamId>,
    },
    /// The data that a blocking copy brought to the host. Follows that copy's accesses.
    Download(Box<Download>),

    /// The program's own work is over. The framework's exit handler follows, and syncs everything.
    ShuttingDown,

    /// Something did not fit under a limit on its way to becoming an activity.
    Overflow(Box<Overflow>),
    /// A process below the target uses the runtime and is not watched, or not to its end. The
    /// activity belongs to no process.
    Unwatched(Box<Unwatched>),
    /// The command of `run` did not succeed. The activity belongs to no process.
    CommandFailed(CommandFailure),
    /// The private pool that a graph's nodes allocated from. It precedes the graph's first `Replay`
    /// after its capture or after a cut, and is sent again when `sole_user` changes.
    GraphPool {
        graph: GraphId,
        pool: PoolId,
        /// No other graph and nothing else, such as a pool object of the program's, holds the pool.
        sole_user: bool,
    },
    /// What a private pool holds, as read from the allocator. It makes up for the allocations that
    /// were missed before a cut, and precedes the first `GraphPool` that names the pool after one.
    PoolContents(Box<PoolContents>),
    /// The thread starts to run a host callback, so the work before that callback is done. `None`
    /// is a callback that was queued unseen, or a thread that may be running one.
    CallbackBegin(Option<CallbackRun>),
    /// The thread is known to run no callback any more.
    CallbackEnd,
    /// Memory that the next launch or host access writes, and that lies on the host.
    HostDestination(Span),
    /// A load or store of the program's own hit a watchpoint. `Mode::Read` stands for either, since
    /// a processor may be unable to watch loads alone.
    HostTouch {
        name: NameId,
        word: Span,
        mode: Mode,
        change: WordChange,
    },
    /// One turn of the watchpoints has ended.
    WatchpointTurn(WatchpointTurn),
    /// Pinned buffers recur in the process, and for this reason none can be watched.
    NoWatchpoints(Box<str>),
    /// The framework's pool of pinned memory hands out a block, which may have been another's.
    PinnedAlloc {
        name: NameId,
        span: Span,
    },
    /// A block goes back to that pool. This only says where: a block is judged when it is reused.
    PinnedFree {
        address: u64,
    },

    /// npusan starts to watch. The activity belongs to no process.
    Session(Box<Session>),
    /// The process's rank in the largest communicator that it has been seen to use.
    Rank(u32),
    /// An estimate of the time that the probes have taken from the process since the last one.
    ProbeCost {
        duration_ns: u64,
    },
    /// The activity's stack is where its thread stood when it was read from outside. All the stacks
    /// of one look at a process have the same time.
    ThreadStack(ThreadStack),
    /// The thread has been inside one call for too long. The stacks of all threads precede it.
    Stall(Stall),
    /// The thread has left the call of its `Stall`.
    StallEnd,
    /// What the framework's allocator held, as read from outside soon after an attach.
    Holdings(Box<Holdings>),
    /// The device could not give this much memory. The call's `Failure` follows.
    OutOfMemory {
        bytes: u64,
    },
    /// The framework has found an event done, by a query of its own. The program cannot see that
    /// answer, so it orders no work. It only lets the framework release the memory that it has kept.
    FrameworkQuery {
        event: EventId,
        asker: Asker,
    },
}

impl Kind {
    /// Whether it only tells about the program, and so has no place in program order.
    pub fn is_commentary(&self) -> bool {
        matches!(
            self,
            Self::Session(_)
                | Self::Rank(_)
                | Self::ProbeCost { .. }
                | Self::ThreadStack(_)
                | Self::Stall(_)
                | Self::StallEnd
                | Self::Holdings(_)
                | Self::OutOfMemory { .. }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadStack {
    /// The thread's own name.
    pub name: NameId,
    /// A thread has a native stack, and may have a Python one too.
    pub native: bool,
    /// The call of the runtime or of the framework in which it waits, or `NameId::NONE`.
    pub call: NameId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub call: NameId,
    /// The stream that the call is about, where that is known.
    pub stream: Option<StreamId>,
    pub waited_ns: u64,
    /// The call's start was not seen, so it has lasted at least `waited_ns`.
    pub began_unseen: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    /// The blocks that are allocated.
    pub live: Vec<Span>,
    /// The bytes that the allocator keeps for later blocks.
    pub cached: u64,
}

/// The part of the framework that makes a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Asker {
    /// The stream-ordered allocator keeps a freed block until the work of its guards is over.
    Allocator,
    /// The pinned pool keeps a freed block until its copies are over.
    PinnedPool,
    /// A process group's watchdog keeps a collective's tensors until that is over.
    Watchdog,
}

/// How a watched word compares with what it held at its previous hit. Its value is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WordChange {
    /// This is its first hit in this turn of the watchpoints.
    FirstHit,
    /// The previous hit was another line's, which may have stored to it.
    OtherLine,
    Unchanged,
    Changed,
}

/// What one turn adds to the totals of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchpointTurn {
    /// The pinned buffers that were found to recur since the last turn.
    pub recurring: u64,
    /// The buffers that were watched for the first time.
    pub watched: u64,
    pub duration_ns: u64,
}

/// One run of a host callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallbackRun {
    /// The callback's `Launch::id`.
    pub launch: u64,
    /// The `Replay::id` that runs it; `launch` again if it is in no graph.
    pub replay: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolContents {
    pub pool: PoolId,
    /// All of its memory, allocated or free.
    pub segments: Vec<Span>,
    /// The blocks that are allocated, each with the stream that owns it.
    pub live: Vec<(Span, StreamId)>,
}

/// Inline accesses would make every activity three times as large, and slower to pass on.
pub type Accesses = Vec<Access>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamInfo {
    /// The runtime's own value, as a program would print it. 0 is a context's default stream.
    pub handle: u64,
    pub device: Option<u16>,
    /// The domain of a device-wide sync; `None` if not known, which every such sync covers.
    pub context: Option<u64>,
    /// A sync of this stream or of its context returns without waiting for it.
    pub unsynced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    /// Watching starts in mid-run.
    Attach,
    /// This many records are missing here. Any graph or block may have changed unseen.
    Loss(u64),
    /// Watching resumes after `unobserved_ns`. Every capture, update and destruction of a graph in
    /// between is still announced, but not what it captured, nor any allocation or free.
    Window { unobserved_ns: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// At a free of `Origin::Device` or `Origin::Pinned` memory, the length may be 0: not known.
    pub span: Span,
    pub origin: Origin,
    pub device: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// A stream-ordered allocator's: once freed, it can be handed out again on `owner` at once.
    /// Which of the allocator's pools it lies in is not known.
    Pool { owner: StreamId },
    /// The runtime's own: a free takes effect at once, and waits for nothing. It may hold pool
    /// blocks.
    Device,
    /// Page-locked host memory, freed as `Device` is.
    Pinned,
    /// As `Pool`, where the allocator's own fields tell which pool it lies in: a private one, or
    /// with `None` the common one.
    KnownPool { owner: StreamId, private: Option<PoolId> },
}

impl Origin {
    /// The stream on which a stream-ordered allocator's block can be handed out again.
    pub fn owner(self) -> Option<StreamId> {
        match self {
            Self::Pool { owner } | Self::KnownPool { owner, .. } => Some(owner),
            Self::Device | Self::Pinned => None,
        }
    }
}

/// The streams that the allocator waits for before it hands a freed block out again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Guards {
    Known(SmallVec<[StreamId; 2]>),
    /// There are some, but which was not seen.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// Numbers the process's launches from 1, to join them with their `Timing`s.
    pub id: u64,
    pub name: NameId,
    pub kind: LaunchKind,
    pub stream: StreamId,
    pub accesses: Accesses,
    /// Why `accesses` is not the exact and whole truth.
    pub gap: Option<Gap>,
    /// A raw kernel's block count, or 0.
    pub blocks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LaunchKind {
    Operator,
    Kernel,
    Copy,
    Fill,
    Collective,
    /// A host function. Its accesses are the copies it was seen to make; it may also have changed
    /// any host memory.
    Callback,
    /// As `Callback`, but later work on the stream does not wait for it.
    DetachedCallback,
    Model,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gap {
    /// Not in the operator table: its tensors count as reads.
    UnknownOperator,
    /// Its tensors fit its signature in several ways, or in none.
    AmbiguousArguments,
    /// It touches an unknown part of a tensor.
    Indexed,
    /// A kernel's arguments carry no direction and no extent.
    UntypedArguments,
    /// A tensor could not be read, or its layout is not a known one.
    UnreadableTensor,
    /// Its tensors were not seen, or not all.
    UnseenTensors,
    /// An extent depends on something that was not seen, such as a communicator's size.
    UnknownExtent,
    /// The replay of a graph whose capture was not wholly seen.
    OpaqueGraph,
    /// A function of the runtime that takes a stream, and of which nothing else is known. It may
    /// touch any memory, and may order streams.
    UnknownCall,
}

/// A digest of a few bytes of host memory. Only pieces with equal spans can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub span: Span,
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// A wait binds to the latest record before it, and does nothing if there is none.
    Latest,
    /// A flag: set by a record, cleared by a reset. A wait may be issued before its record, and
    /// neither joins a capture.
    Flag,
    /// One record releases one wait, which may be issued first.
    Notify,
    /// Another process can record it.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    AtLeast,
    Equal,
    /// `memory & value != 0`
    And,
    /// `!(memory | value) != 0`
    Nor,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Stream(StreamId),
    Event(EventId),
    /// Every stream of one context; of all contexts, if which one is not known.
    Context(Option<u64>),
    /// Every replay of a graph.
    Graph(GraphId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    /// Numbered with the launches.
    pub id: u64,
    pub graph: GraphId,
    pub stream: StreamId,
    /// The copies that host callbacks made in this replay, each by the `Launch::id` of its node.
    pub callbacks: Vec<(u64, Accesses)>,
}

/// Host time, starting at the activity's `time` and on its `thread`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub metric: Metric,
    pub name: NameId,
    pub duration_ns: u64,
    pub stream: Option<StreamId>,
    /// The `Launch` or `Replay` it belongs to, which may come earlier, later or never; or 0.
    pub launch: u64,
    pub bytes: u64,
    /// The innermost range that was open where the work was asked for.
    pub range: NameId,
    /// What the call returned, where that was seen.
    pub result: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    /// The host's call that launches an operator or a kernel.
    Launch,
    /// The wait in the framework's task queue. Its thread is the one that queued the work.
    Queue,
    /// Blocked in a sync.
    Sync,
    Replay,
    Collective,
    Copy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Download {
    pub source: Span,
    /// The first bytes of `source`: all of them, unless it is above the size that is read whole.
    pub data: Vec<u8>,
}
