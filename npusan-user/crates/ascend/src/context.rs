//! What a site's handler is given: the state of the process and the thread, and a way to emit.
//!
//! Only the steps that need several kinds of state at once are here. A step that needs one kind is a
//! method of that state's own type, in `state`.

use std::borrow::Cow;

use npusan_activity::{
    Check, EventId, Frame, Gap, Kind, Launch, LaunchKind, Metric, NameId, Needs, Scope, StackId,
    StreamId, Timing, limit,
};
use npusan_trace::capture::{Chunk, Hit};
use npusan_trace::stacks::{BareFrame, Stacks};

use crate::names::{Interned, Names};
use crate::operands::{Operands, RoleTable, Work};
use crate::operators::Operators;
use crate::output::{Output, Provenance};
use crate::state::calls::TimedWork;
use crate::state::device_use::DeviceUse;
use crate::state::memory::AddressSpace;
use crate::state::streams::{DeviceContext, Streams};
use crate::state::{ProcessState, ThreadState};

limit!(NAME_BYTES = "name length": 256, "bytes of the name of an operator or a kernel",
    Detail("The name is cut"));

/// The tables that serve all processes.
pub struct Shared {
    needs: Needs,
    names: Names,
    roles: RoleTable,
    stacks: Stacks,
}

impl Shared {
    pub fn new(needs: Needs, operators: Operators) -> Self {
        Self {
            needs,
            names: Names::default(),
            roles: RoleTable::new(operators),
            stacks: Stacks::new(),
        }
    }

    pub fn needs(&self) -> Needs {
        self.needs
    }

    pub fn stacks(&mut self) -> &mut Stacks {
        &mut self.stacks
    }

    /// The id of free text, which only labels reports.
    pub fn label(&mut self, text: &[u8], from: Provenance, out: &mut Output) -> NameId {
        define_name(self.names.annotation(text), from, out)
    }

    /// The id of a stack that was read from outside.
    pub fn sampled_stack(
        &mut self,
        places: &[BareFrame],
        from: Provenance,
        out: &mut Output,
    ) -> StackId {
        define_stack(self.stacks.resolve_frames(places), from, out)
    }
}

fn define_name(
    Interned { id, definition }: Interned,
    from: Provenance,
    out: &mut Output,
) -> NameId {
    if let Some(text) = definition {
        out.define(from, Kind::Name { id, text });
    }
    id
}

fn define_stack(
    (id, frames): (StackId, Option<Box<[Frame]>>),
    from: Provenance,
    out: &mut Output,
) -> StackId {
    if let Some(frames) = frames {
        out.define(from, Kind::Stack { id, frames });
    }
    id
}

pub struct Context<'a> {
    shared: &'a mut Shared,
    pub process: &'a mut ProcessState,
    pub thread: &'a mut ThreadState,
    pub out: &'a mut Output,
    pub provenance: Provenance,
    /// The thread serves a task queue, so what it does belongs at its task's place.
    pub on_queue: bool,
    /// The call is inside another that owns its work.
    pub enclosed: bool,
    pub timed: TimedWork,
}

impl<'a> Context<'a> {
    pub fn new(
        shared: &'a mut Shared,
        process: &'a mut ProcessState,
        thread: &'a mut ThreadState,
        out: &'a mut Output,
        provenance: Provenance,
        on_queue: bool,
    ) -> Self {
        Self {
            shared,
            process,
            thread,
            out,
            provenance,
            on_queue,
            enclosed: false,
            timed: TimedWork::default(),
        }
    }

    pub fn needs(&self) -> Needs {
        self.shared.needs
    }

    /// How long ago the thread last hit a probe.
    pub fn quiet_ns(&self) -> u64 {
        self.provenance.time.saturating_sub(self.thread.last_hit)
    }

    /// Whether the thread may have begun its present operator before the last cut.
    pub fn may_straddle_cut(&self) -> bool {
        match &self.thread.task {
            Some(task) => task.may_straddle_cut && !task.launched,
            None => {
                !self.thread.drives_streams()
                    && self.process.since_cut.is_recent(self.provenance.time)
            }
        }
    }

    pub fn memory(&self) -> AddressSpace<'_> {
        self.process
            .memory
            .address_space(self.process.since_cut.began.is_none() && self.needs().checks)
    }

    /// Runs `act` as if a queue's thread were one of the program's, with no task.
    pub fn as_program_thread<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let (on_queue, task) = (std::mem::take(&mut self.on_queue), self.thread.task.take());
        let result = act(self);
        (self.on_queue, self.thread.task) = (on_queue, task);
        result
    }

    /// Runs `act` on behalf of an enclosing call, and gives the work that it has launched.
    pub fn on_behalf_of(&mut self, call: Provenance, act: impl FnOnce(&mut Self)) -> TimedWork {
        let (provenance, timed) = (std::mem::replace(&mut self.provenance, call), self.timed);
        act(self);
        self.provenance = provenance;
        std::mem::replace(&mut self.timed, timed)
    }

    /// The scope of a sync of the whole device, for this thread.
    pub fn context_scope(&self) -> Scope {
        Scope::Context(self.thread.context.map(DeviceContext::id))
    }
}

/// Emitting activities.
impl Context<'_> {
    /// Emits an activity at its place in program order. A queue thread that has no task is still busy
    /// with what was queued before the cut, so its activities are dropped.
    pub fn emit(&mut self, kind: Kind) {
        if !self.on_queue {
            self.emit_now(kind);
        } else if let Some(task) = &self.thread.task
            && !self.out.add_at(task.ticket, task.provenance, kind)
        {
            // The task's place has been closed already.
            self.lose();
        }
    }

    /// Emits what takes effect at once, on any thread. It comes after all that is queued so far.
    pub fn emit_now(&mut self, kind: Kind) {
        self.out.push(self.provenance, kind);
    }

    /// Reports, once, what a check misses in this process.
    pub fn blind_spot(&mut self, check: Check, why: &'static str) {
        self.out.blind(self.provenance, check, false, why);
    }

    /// Counts a record that matters and could not be read.
    pub fn lose(&mut self) {
        self.out.lose(1);
    }

    /// Emits a whole sync, for a call that has waited for `scope`.
    pub fn emit_sync(&mut self, scope: Scope) {
        if self.needs().checks {
            self.emit_now(Kind::SyncBegin(scope));
            self.emit_now(Kind::SyncEnd { done: true });
        }
    }

    pub fn emit_record(&mut self, event: EventId, stream: StreamId) {
        if !self.process.events.is_special(event) {
            self.process.graphs.note_record(event, stream);
        }
        self.emit(Kind::Record { event, stream });
    }

    pub fn emit_wait(&mut self, event: EventId, stream: StreamId) {
        if let Some(named) = self.thread.waiter.take().and_then(|waiter| waiter.of(event)) {
            self.process.allocator.identify(named, stream);
        }
        self.process.graphs.note_wait(event, stream);
        self.emit(Kind::Wait { event, stream });
    }

    /// A number for new work. A task's first launch takes the one that its queue time bears.
    pub fn next_launch(&mut self) -> u64 {
        self.thread.note_stream_call();
        if let Some(task) = &mut self.thread.task
            && !std::mem::replace(&mut task.launched, true)
        {
            return task.launch;
        }
        self.process.launch_ids.take()
    }

    /// Emits a launch, and notes it for the timing of the call's return.
    pub fn launch(&mut self, kind: LaunchKind, name: NameId, stream: StreamId, work: Work) {
        self.name_host_destinations(&work);
        let Work { accesses, gap, blocks, bytes, .. } = work;
        // If an operator began before the last cut, only some of its tensors were seen. It is dropped,
        // like a task that was queued before the cut.
        let is_partial = kind == LaunchKind::Operator && gap.is_some_and(|gap| gap != Gap::Indexed);
        let is_before_cut = is_partial && self.may_straddle_cut();
        let id = self.next_launch();
        self.timed = TimedWork { name, launch: id, stream: Some(stream), bytes };
        if self.needs().checks && !is_before_cut {
            self.emit(Kind::Launch(Launch { id, name, kind, stream, accesses, gap, blocks }));
        }
    }

    /// Says which of the memory that `work` writes is the host's. The work itself must follow.
    pub fn name_host_destinations(&mut self, work: &Work) {
        if self.needs().checks {
            work.host_destinations.iter().for_each(|&span| self.emit(Kind::HostDestination(span)));
        }
    }

    /// Emits the host time from `call` to `exit`, if the call has launched anything.
    pub fn emit_timing(&mut self, metric: Metric, call: &Hit, exit: &Hit) {
        let TimedWork { name, launch, stream, bytes } = self.timed;
        if name == NameId::NONE {
            return;
        }
        let (stack, range) = match &self.thread.task {
            Some(task) => (task.provenance.stack, task.range),
            None => (self.provenance.stack, self.thread.ranges.innermost()),
        };
        let duration_ns = exit.time().saturating_sub(call.time());
        let result = Some(exit.status().into());
        let timing = Timing { metric, name, duration_ns, stream, launch, bytes, range, result };
        self.out.announce(
            Provenance { time: call.time(), stack, ..self.provenance },
            Kind::Timing(timing),
        );
    }
}

/// Names, stacks and roles. Each id is defined in the output when it is first used.
impl Context<'_> {
    /// The id of an operator's, a kernel's or a call's name.
    pub fn name(&mut self, text: impl AsRef<[u8]>) -> NameId {
        let name = self.shared.names.operator(text.as_ref(), self.out.overflows());
        define_name(name, self.provenance, self.out)
    }

    pub fn name_text(&self, name: NameId) -> &str {
        self.shared.names.text(name)
    }

    /// The id of free text that the program has labelled its work with.
    pub fn annotation(&mut self, text: &[u8]) -> NameId {
        self.shared.label(text, self.provenance, self.out)
    }

    /// The name of the native function that holds `address`, or `NameId::NONE`.
    pub fn symbol(&mut self, address: u64) -> NameId {
        if let Some(&name) = self.process.symbols.get(&address) {
            return name;
        }
        let symbol = self.shared.stacks.symbol(self.out.process(), address);
        let name = symbol.map_or(NameId::NONE, |symbol| self.name(symbol));
        self.process.symbols.insert(address, name);
        name
    }

    /// The C string at `address`, which `chunks` were to read.
    ///
    /// A probe cannot bring a page in, and a name is often a literal that nothing has touched yet. Such
    /// a name is taken from its library's file, which is still at hand when the process has exited.
    pub fn text<'h, const N: usize>(
        &self,
        hit: &Hit<'h>,
        chunks: [Chunk; N],
        address: u64,
    ) -> Option<Cow<'h, [u8]>> {
        // A short read may have stopped inside the string.
        let whole = |bytes: &[u8]| {
            bytes.is_empty() || bytes.contains(&0) || NAME_BYTES.is_reached(bytes.len())
        };
        if chunks.iter().any(|chunk| hit.chunk(*chunk).is_some_and(whole)) {
            return hit.text(chunks).map(Cow::Borrowed);
        }
        let literal = self.shared.stacks.literal(self.out.process(), address)?;
        (!literal.is_empty()).then(|| literal[..literal.len().min(NAME_BYTES.size)].to_vec().into())
    }

    /// The id of the name that [`Self::text`] gives, or else that of `otherwise`.
    pub fn named<const N: usize>(
        &mut self,
        hit: &Hit,
        chunks: [Chunk; N],
        address: u64,
        otherwise: &str,
    ) -> NameId {
        let text = self.text(hit, chunks, address);
        self.name(text.as_deref().unwrap_or(otherwise.as_bytes()))
    }

    /// Attributes what is emitted from now on to the stack that the probe has walked.
    pub fn resolve_stack(&mut self, hit: &Hit) {
        if hit.call.header.stack != 0 {
            let resolved = self.shared.stacks.resolve(self.out.process(), hit.call.header.stack);
            self.provenance.stack = define_stack(resolved, self.provenance, self.out);
        }
    }

    pub fn operators(&self) -> &Operators {
        self.shared.roles.operators()
    }

    /// What the operator `name` does to its operands.
    pub fn resolve(&mut self, operands: Operands, name: NameId) -> Work {
        operands.resolve(name, &self.shared.names, &mut self.shared.roles)
    }
}

/// Streams. The null handle means another stream in each of CANN's contexts.
impl Context<'_> {
    /// Calls `change` with the thread's context, and defines the streams that it adds.
    pub fn with_streams<T>(
        &mut self,
        change: impl FnOnce(&mut Streams, Option<DeviceContext>) -> T,
    ) -> T {
        let result = change(&mut self.process.streams, self.thread.context);
        self.process
            .streams
            .take_definitions()
            .for_each(|kind| self.out.define(self.provenance, kind));
        result
    }

    /// The stream that the thread means by `handle`.
    pub fn stream(&mut self, handle: u64) -> StreamId {
        self.process.device_use.note(DeviceUse::Older);
        self.with_streams(|streams, current| streams.resolve(handle, current))
    }

    /// The id of one of torch_npu's streams, which are in their device's default context.
    pub fn stream_on(&mut self, handle: u64, device: u16) -> StreamId {
        let stream = self.stream(handle);
        self.with_streams(|streams, _| streams.locate(handle, device));
        stream
    }

    /// The id of a stream that the thread gives an operator to, and that is thus on its device.
    pub fn stream_here(&mut self, handle: u64) -> StreamId {
        match self.thread.context {
            Some(DeviceContext { handle: 0, device }) => self.stream_on(handle, device),
            _ => self.stream(handle),
        }
    }
}
