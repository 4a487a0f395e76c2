//! An activity for every variant of every enum in the format. Neighbouring fields hold different
//! values, so that swapping two changes the bytes.

use npusan_activity::limit::Cost;
use npusan_activity::*;

/// Lists an enum's values by name. It stops compiling when the enum gains a variant.
macro_rules! every {
    ($type:ident: $($variant:ident $(($($item:expr),*))? $({$($field:ident: $value:expr),*})?),* $(,)?) => {{
        let _ = |value: $type| match value { $($type::$variant { .. } => ()),* };
        vec![$((
            concat!(stringify!($type), "::", stringify!($variant)),
            $type::$variant $(($($item),*))? $({$($field: $value),*})?,
        )),*]
    }};
}

const STREAM: StreamId = StreamId(1);
const EVENT: EventId = EventId(0xe0);
const NAME: NameId = NameId(2);
const SPAN: Span = Span { start: 0x1000, len: 64 };
const BLOCK: Block = Block { span: SPAN, origin: Origin::Pool { owner: STREAM }, device: Some(3) };
const TIMING: Timing = Timing {
    metric: Metric::Launch,
    name: NAME,
    duration_ns: 9100,
    stream: Some(STREAM),
    launch: 4,
    bytes: 5,
    range: NameId(6),
    result: Some(-7),
};

pub fn activities() -> Vec<(&'static str, Activity)> {
    let activity = |(name, kind)| {
        let (process, stack) = (ProcessId(1), StackId(3));
        (name, Activity { time: 1_700_000_000_000_000_000, process, thread: 2, stack, kind })
    };
    [kinds(), variants_of_work(), other_variants()].concat().into_iter().map(activity).collect()
}

fn access() -> Access {
    let dims = [Dim { size: 2, stride: 8 }, Dim { size: 3, stride: 1 }].into_iter().collect();
    let region = Region { start: 0x1000, item_size: 4, dtype: Dtype::Float32, dims };
    Access { mode: Mode::Write, extent: Extent::Exact, region }
}

fn accesses() -> Accesses {
    [access()].into_iter().collect()
}

fn launch() -> Launch {
    let (kind, accesses) = (LaunchKind::Operator, accesses());
    Launch { id: 4, name: NAME, kind, stream: STREAM, accesses, gap: None, blocks: 5 }
}

fn blindness(check: Check) -> Box<Blindness> {
    Box::new(Blindness { check, off: true, why: "why".into() })
}

fn overflow(cost: Cost) -> Box<Overflow> {
    Box::new(Overflow { limit: "names".into(), cost, count: 4 })
}

fn unwatched(cause: UnwatchedCause) -> Box<Unwatched> {
    Box::new(Unwatched { pid: 4, command: "a".into(), cause })
}

fn kinds() -> Vec<(&'static str, Kind)> {
    let (file, function, source) = ("a.py".into(), "f".into(), Some("x".into()));
    let frame = Frame { file, line: 4, function, native: false, source };
    let process = ProcessInfo {
        pid: 4,
        inner_pid: Some(5),
        command: "a".into(),
        container_id: Some("b".into()),
        container_name: Some("c".into()),
        pod_name: Some("d".into()),
        namespace: Some("e".into()),
        rank: Some(6),
    };
    let info = StreamInfo { handle: 0xa0, device: Some(3), context: Some(4), unsynced: true };
    let (graph, group) = (GraphId(4), GroupId(5));
    let replay = Replay { id: 6, graph, stream: STREAM, callbacks: vec![(7, accesses())] };
    let segments = vec![Span { len: 128, ..SPAN }];
    let contents = PoolContents { pool: PoolId(5), segments, live: vec![(SPAN, STREAM)] };
    every!(Kind:
        Name { id: NAME, text: "op".into() },
        Stack { id: StackId(2), frames: [frame].into() },
        Process(Box::new(process)),
        Stream { stream: STREAM, info: info },
        Cut(Cut::Attach),
        Blind(blindness(Check::Races)),
        End { exited: true },
        Alloc(BLOCK),
        Free { block: BLOCK, guards: Guards::Unknown },
        RecordStream { address: 0x1000, stream: Some(STREAM) },
        EraseStream { address: 0x1000, stream: Some(STREAM) },
        Launch(launch()),
        HostAccess { name: NAME, accesses: accesses() },
        Sample { stream: STREAM, pieces: [Piece { span: SPAN, digest: 4 }].into() },
        EventCreated { event: EVENT, kind: EventKind::Latest },
        EventDestroyed { event: EVENT },
        Record { event: EVENT, stream: STREAM },
        Wait { event: EVENT, stream: STREAM },
        Reset { event: EVENT, stream: STREAM },
        ValueWrite { address: 0x1000, value: 4, stream: STREAM },
        ValueWait { address: 0x1000, value: 4, until: Condition::AtLeast, stream: STREAM },
        SyncBegin(Scope::Stream(STREAM)),
        SyncEnd { done: true },
        StreamDestroyed { stream: STREAM },
        CaptureBegin { stream: STREAM },
        CaptureEnd { stream: STREAM, graph: Some(graph) },
        GroupBegin { stream: STREAM },
        GroupEnd { stream: STREAM, group: Some(group) },
        UpdateBegin { stream: STREAM, group: group },
        UpdateEnd { stream: STREAM },
        Replay(replay),
        GraphDestroyed { graph: graph },
        Timing(TIMING),
        RangeBegin { name: NAME },
        RangeEnd { name: NAME },
        Failure { call: NAME, code: -4, meaning: NameId(5), stream: Some(STREAM) },
        Download(Box::new(Download { source: SPAN, data: vec![4, 200] })),
        ShuttingDown,
        Overflow(overflow(Cost::Hides)),
        Unwatched(unwatched(UnwatchedCause::NotFollowed)),
        CommandFailed(CommandFailure::ExitCode(4)),
        GraphPool { graph: graph, pool: PoolId(5), sole_user: true },
        PoolContents(Box::new(contents)),
        CallbackBegin(Some(CallbackRun { launch: 4, replay: 5 })),
        CallbackEnd,
        HostDestination(SPAN),
        HostTouch { name: NAME, word: SPAN, mode: Mode::Write, change: WordChange::Changed },
        WatchpointTurn(npusan_activity::WatchpointTurn { recurring: 4, watched: 3, duration_ns: 5 }),
        NoWatchpoints("why".into()),
        PinnedAlloc { name: NAME, span: SPAN },
        PinnedFree { address: 0x1000 },
        Session(Box::new(Session { host: "a".into(), command: "b".into() })),
        Rank(4),
        ProbeCost { duration_ns: 4 },
        ThreadStack(ThreadStack { name: NAME, native: true, call: NameId(4) }),
        Stall(Stall { call: NAME, stream: Some(STREAM), waited_ns: 4, began_unseen: true }),
        StallEnd,
        Holdings(Box::new(Holdings { live: vec![SPAN], cached: 4 })),
        OutOfMemory { bytes: 4 },
        FrameworkQuery { event: EVENT, asker: Asker::Watchdog },
    )
}

fn each<T>(all: Vec<(&'static str, T)>, kind: impl Fn(T) -> Kind) -> Vec<(&'static str, Kind)> {
    all.into_iter().map(|(name, value)| (name, kind(value))).collect()
}

fn variants_of_work() -> Vec<(&'static str, Kind)> {
    let touching =
        |access| Kind::HostAccess { name: NAME, accesses: [access].into_iter().collect() };
    let dtypes = every!(Dtype:
        Unknown, Bool, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float16, Bfloat16,
        Float32, Float64, Complex32, Complex64, Complex128, Float8,
    );
    let launch_kinds = every!(LaunchKind:
        Operator, Kernel, Copy, Fill, Collective, Callback, DetachedCallback, Model,
    );
    let gaps = every!(Gap:
        UnknownOperator, AmbiguousArguments, Indexed, UntypedArguments, UnreadableTensor,
        UnseenTensors, UnknownExtent, OpaqueGraph, UnknownCall,
    );
    [
        each(every!(Mode: Read, Write, Unknown), |mode| touching(Access { mode, ..access() })),
        each(every!(Extent: Exact, Indexed, Pointer, ToEnd), |extent| {
            touching(Access { extent, ..access() })
        }),
        each(dtypes, |dtype| {
            touching(Access { region: Region { dtype, ..access().region }, ..access() })
        }),
        each(launch_kinds, |kind| Kind::Launch(Launch { kind, ..launch() })),
        each(gaps, |gap| Kind::Launch(Launch { gap: Some(gap), ..launch() })),
    ]
    .concat()
}

fn other_variants() -> Vec<(&'static str, Kind)> {
    let origins = every!(Origin:
        Pool { owner: STREAM }, Device, Pinned,
        KnownPool { owner: STREAM, private: Some(PoolId(5)) },
    );
    [
        each(every!(Cut: Attach, Loss(4), Window { unobserved_ns: 5 }), Kind::Cut),
        each(every!(Check: Races, Lifetimes, Stacks, Latency), |check| {
            Kind::Blind(blindness(check))
        }),
        each(origins, |origin| Kind::Alloc(Block { origin, ..BLOCK })),
        each(every!(Guards: Known([STREAM].into_iter().collect()), Unknown), |guards| Kind::Free {
            block: BLOCK,
            guards,
        }),
        each(every!(EventKind: Latest, Flag, Notify, Shared), |kind| Kind::EventCreated {
            event: EVENT,
            kind,
        }),
        each(every!(Condition: AtLeast, Equal, And, Nor), |until| Kind::ValueWait {
            address: 0x1000,
            value: 4,
            until,
            stream: STREAM,
        }),
        each(
            every!(Scope: Stream(STREAM), Event(EVENT), Context(Some(4)), Graph(GraphId(5))),
            Kind::SyncBegin,
        ),
        each(every!(Cost: Hides, Refuses, Detail), |cost| Kind::Overflow(overflow(cost))),
        each(
            every!(UnwatchedCause: NotFollowed, OutlivedCommand, CannotWatch, Interrupted),
            |cause| Kind::Unwatched(unwatched(cause)),
        ),
        each(every!(CommandFailure: ExitCode(4), Signal(5)), Kind::CommandFailed),
        each(every!(Metric: Launch, Queue, Sync, Replay, Collective, Copy), |metric| {
            Kind::Timing(Timing { metric, ..TIMING })
        }),
        each(every!(WordChange: FirstHit, OtherLine, Unchanged, Changed), |change| {
            Kind::HostTouch { name: NAME, word: SPAN, mode: Mode::Read, change }
        }),
        each(every!(Asker: Allocator, PinnedPool, Watchdog), |asker| Kind::FrameworkQuery {
            event: EVENT,
            asker,
        }),
    ]
    .concat()
}
