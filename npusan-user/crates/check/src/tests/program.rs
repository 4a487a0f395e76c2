//! A builder of activity streams that reads like the program it stands for.
//!
//! An activity's stack is the line of the test that made it, so a loop repeats its stacks.

use std::panic::Location;

pub use npusan_activity::*;

pub use crate::FindingKind::{DataRace, HostBufferRace, MissingRecordStream, UseAfterFree};
pub use crate::{Checker, Finding, FindingKind, Options, SyncMistake, Uncertainty};

pub const M: StreamId = StreamId(0);
pub const S: StreamId = StreamId(1);
pub const S2: StreamId = StreamId(2);
/// The stream that captures.
pub const C: StreamId = StreamId(3);
pub const PROCESS: ProcessId = ProcessId(1);
pub const OP: NameId = NameId(1);

/// Sixteen floats, or a view of them.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub block: Block,
    start: u64,
    dims: [Dim; 2],
}

impl Tensor {
    pub fn of(span: Span, origin: Origin) -> Self {
        let dims = [Dim { size: 1, stride: 16 }, Dim { size: 16, stride: 1 }];
        Self { block: Block { span, origin, device: None }, start: span.start, dims }
    }

    /// `dims` are sizes and strides.
    pub fn view(self, offset: u64, dims: [(u64, u64); 2]) -> Self {
        let dims = dims.map(|(size, stride)| Dim { size, stride });
        Self { start: self.block.span.start + 4 * offset, dims, ..self }
    }

    pub fn slice(self, from: u64, to: u64) -> Self {
        self.view(from, [(1, 0), (to - from, 1)])
    }

    pub fn address(self) -> u64 {
        self.start
    }

    pub fn access(self, mode: Mode, extent: Extent) -> Access {
        let dims = self.dims.into_iter().collect();
        let region = match extent {
            Extent::Pointer | Extent::ToEnd => Region::bytes(Span { start: self.start, len: 1 }),
            _ => Region { start: self.start, item_size: 4, dtype: Dtype::Float32, dims },
        };
        Access { mode, extent, region }
    }

    pub fn read(self) -> Access {
        self.access(Mode::Read, Extent::Exact)
    }

    pub fn write(self) -> Access {
        self.access(Mode::Write, Extent::Exact)
    }

    pub fn pointer(self) -> Access {
        self.access(Mode::Unknown, Extent::Pointer)
    }
}

#[derive(Clone, Default)]
pub struct Program {
    pub activities: Vec<Activity>,
    pub thread: u32,
    /// Stands in for the line, if set.
    pub stack: Option<StackId>,
    pub options: Options,
    handles: u64,
}

impl Program {
    #[track_caller]
    pub fn push(&mut self, kind: Kind) -> StackId {
        let stack = self.stack.unwrap_or(StackId(Location::caller().line()));
        let time = self.activities.len() as u64;
        self.activities.push(Activity { time, process: PROCESS, thread: self.thread, stack, kind });
        stack
    }

    fn handle(&mut self) -> u64 {
        self.handles += 1;
        self.handles
    }

    /// A block that nothing overlaps, and whose allocation was not seen.
    pub fn old(&mut self, origin: Origin) -> Tensor {
        Tensor::of(Span { start: self.handle() << 24, len: 512 }, origin)
    }

    #[track_caller]
    pub fn allocate(&mut self, origin: Origin) -> Tensor {
        let tensor = self.old(origin);
        self.reuse(tensor)
    }

    #[track_caller]
    pub fn empty(&mut self, owner: StreamId) -> Tensor {
        self.allocate(Origin::Pool { owner })
    }

    #[track_caller]
    pub fn reuse(&mut self, tensor: Tensor) -> Tensor {
        self.push(Kind::Alloc(tensor.block));
        tensor
    }

    /// A tensor of `M` with no work pending on it.
    #[track_caller]
    pub fn settled(&mut self) -> Tensor {
        let tensor = self.empty(M);
        self.write(M, tensor);
        self.sync_all();
        tensor
    }

    #[track_caller]
    pub fn free(&mut self, tensor: Tensor) -> StackId {
        self.free_guarded(tensor, &[])
    }

    #[track_caller]
    pub fn free_guarded(&mut self, tensor: Tensor, guards: &[StreamId]) -> StackId {
        self.push(Kind::Free { block: tensor.block, guards: Guards::Known(guards.into()) })
    }

    #[track_caller]
    pub fn record_stream(&mut self, tensor: Tensor, stream: StreamId) -> StackId {
        self.push(Kind::RecordStream { address: tensor.start, stream: Some(stream) })
    }

    /// Returns the launch's id.
    #[track_caller]
    pub fn launch(&mut self, stream: StreamId, kind: LaunchKind, accesses: &[Access]) -> u64 {
        let gap = accesses.iter().find_map(|access| match access.extent {
            Extent::Pointer => Some(Gap::UntypedArguments),
            Extent::Indexed => Some(Gap::Indexed),
            _ => None,
        });
        let (id, accesses) = (self.handle(), accesses.into());
        self.push(Kind::Launch(Launch { id, name: OP, kind, stream, accesses, gap, blocks: 0 }));
        id
    }

    #[track_caller]
    pub fn op(&mut self, stream: StreamId, accesses: &[Access]) -> StackId {
        self.launch(stream, LaunchKind::Operator, accesses);
        self.activities[self.activities.len() - 1].stack
    }

    #[track_caller]
    pub fn read(&mut self, stream: StreamId, tensor: Tensor) -> StackId {
        self.op(stream, &[tensor.read()])
    }

    #[track_caller]
    pub fn write(&mut self, stream: StreamId, tensor: Tensor) -> StackId {
        self.op(stream, &[tensor.write()])
    }

    #[track_caller]
    pub fn host(&mut self, access: Access) -> StackId {
        self.push(Kind::HostAccess { name: OP, accesses: [access].into_iter().collect() })
    }

    #[track_caller]
    pub fn copy(&mut self, stream: StreamId, from: Tensor, to: Tensor) {
        self.launch(stream, LaunchKind::Copy, &[from.read(), to.write()]);
    }

    #[track_caller]
    pub fn upload(&mut self, stream: StreamId, from: Tensor, to: Tensor, digest: u64) {
        let piece = Piece { span: Span { start: from.start, len: 16 }, digest };
        self.push(Kind::Sample { stream, pieces: [piece].into() });
        self.copy(stream, from, to);
    }

    pub fn event(&mut self, kind: EventKind) -> EventId {
        let event = EventId(self.handle());
        self.push(Kind::EventCreated { event, kind });
        event
    }

    #[track_caller]
    pub fn record(&mut self, stream: StreamId, event: EventId) -> StackId {
        self.push(Kind::Record { event, stream })
    }

    #[track_caller]
    pub fn record_event(&mut self, stream: StreamId) -> EventId {
        let event = self.event(EventKind::Latest);
        self.record(stream, event);
        event
    }

    #[track_caller]
    pub fn wait(&mut self, stream: StreamId, event: EventId) -> StackId {
        self.push(Kind::Wait { event, stream })
    }

    #[track_caller]
    pub fn wait_stream(&mut self, waiter: StreamId, recorder: StreamId) -> StackId {
        let event = self.record_event(recorder);
        self.wait(waiter, event);
        self.push(Kind::EventDestroyed { event })
    }

    pub fn value_write(&mut self, stream: StreamId, address: u64, value: u64) {
        self.push(Kind::ValueWrite { address, value, stream });
    }

    pub fn value_wait(&mut self, stream: StreamId, address: u64, until: Condition, value: u64) {
        self.push(Kind::ValueWait { address, value, until, stream });
    }

    pub fn sync_scope(&mut self, scope: Scope, done: bool) {
        self.push(Kind::SyncBegin(scope));
        self.push(Kind::SyncEnd { done });
    }

    pub fn sync(&mut self, stream: StreamId) {
        self.sync_scope(Scope::Stream(stream), true);
    }

    pub fn sync_event(&mut self, event: EventId) {
        self.sync_scope(Scope::Event(event), true);
    }

    pub fn sync_all(&mut self) {
        self.sync_scope(Scope::Context(None), true);
    }

    pub fn cut(&mut self, cut: Cut) {
        self.push(Kind::Cut(cut));
    }

    pub fn switch_off(&mut self, check: Check) {
        self.push(Kind::Blind(Box::new(Blindness { check, off: true, why: String::new() })));
    }

    /// Captures on `C`.
    pub fn capture(&mut self, work: impl FnOnce(&mut Self)) -> GraphId {
        self.push(Kind::CaptureBegin { stream: C });
        work(self);
        let graph = GraphId(self.handle());
        self.push(Kind::CaptureEnd { stream: C, graph: Some(graph) });
        graph
    }

    pub fn group(&mut self, work: impl FnOnce(&mut Self)) -> GroupId {
        self.push(Kind::GroupBegin { stream: C });
        work(self);
        let group = GroupId(self.handle());
        self.push(Kind::GroupEnd { stream: C, group: Some(group) });
        group
    }

    pub fn update(&mut self, stream: StreamId, group: GroupId, work: impl FnOnce(&mut Self)) {
        self.push(Kind::UpdateBegin { stream, group });
        work(self);
        self.push(Kind::UpdateEnd { stream });
    }

    #[track_caller]
    pub fn replay(&mut self, stream: StreamId, graph: GraphId) -> StackId {
        let id = self.handle();
        self.push(Kind::Replay(Replay { id, graph, stream, callbacks: Vec::new() }))
    }

    /// The checker in mid-run.
    pub fn observed(&self) -> Checker {
        let mut checker = Checker::new(self.options);
        self.activities.iter().for_each(|activity| checker.observe(activity, &Catalog::default()));
        checker
    }

    pub fn ended(&self, exited: bool) -> Checker {
        let mut program = self.clone();
        program.push(Kind::End { exited });
        program.observed()
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.ended(true).findings().to_vec()
    }

    pub fn verdicts(&self) -> Vec<(FindingKind, Option<Uncertainty>)> {
        self.findings().iter().map(|finding| (finding.kind, finding.uncertainty)).collect()
    }

    /// No finding and no warning.
    #[track_caller]
    pub fn expect_clean(&self) {
        assert_eq!(self.verdicts(), []);
    }

    /// One finding, and nothing else.
    #[track_caller]
    pub fn expect(&self, kind: FindingKind) -> Finding {
        assert_eq!(self.verdicts(), [(kind, None)]);
        self.findings().remove(0)
    }

    #[track_caller]
    pub fn expect_warning(&self, kind: FindingKind, uncertainty: Uncertainty) {
        assert_eq!(self.verdicts(), [(kind, Some(uncertainty))]);
    }

    /// Clean if `fixed`, and otherwise the one finding.
    #[track_caller]
    pub fn expect_unless(&self, fixed: bool, kind: FindingKind) {
        assert_eq!(self.verdicts(), Vec::from_iter((!fixed).then_some((kind, None))));
    }
}

/// A program, and a settled tensor of it.
pub fn start() -> (Program, Tensor) {
    let mut program = Program::default();
    let tensor = program.settled();
    (program, tensor)
}

pub fn lines(finding: &Finding) -> Vec<StackId> {
    finding.accesses.iter().map(|reported| reported.at.stack).collect()
}

/// Runs `check` with no limit of the checker above `ceiling`.
pub fn with_limits_of<T>(ceiling: usize, check: impl FnOnce() -> T) -> T {
    crate::limits::CEILING.set(ceiling);
    let result = check();
    crate::limits::CEILING.set(usize::MAX);
    result
}
