//! What a site's handler works with: the state it may change, and its ways of saying what happened.

mod names;

use npusan_activity::{
    Accesses, Activity, Blindness, Check, Gap, Kind, Launch, LaunchKind, Limit, Metric, NameId,
    Needs, Overflow, ProcessId, Span, StackId, StreamId, Timing,
};
use npusan_trace::capture::Hit;
use npusan_trace::stacks::Stacks;

use self::names::{Interned, Names};
use super::operands::RoleCache;
use super::operators::Operators;
use super::program::{Note, Origin, Program, Thread};

/// What all processes have in common.
pub struct Shared {
    pub needs: Needs,
    pub can_hold: bool,
    pub operators: Operators,
    pub roles: RoleCache,
    pub stacks: Stacks,
    /// Activities that are ready.
    pub out: Vec<Activity>,
    /// From CLOCK_MONOTONIC to the Unix epoch.
    pub epoch_offset: u64,
    pub names: Names,
}

impl Shared {
    pub fn activity(&self, process: ProcessId, origin: Origin, kind: Kind) -> Activity {
        let Origin { time, thread, stack } = origin;
        Activity { time: time.wrapping_add(self.epoch_offset), process, thread, stack, kind }
    }
}

pub struct Cx<'a> {
    pub shared: &'a mut Shared,
    pub program: &'a mut Program,
    pub thread: &'a mut Thread,
    pub origin: Origin,
    /// The thread serves a task queue, so what it does belongs at its task's place.
    pub on_queue: bool,
    /// The call is inside another that owns its work.
    pub enclosed: bool,
    pub note: Note,
}

impl Cx<'_> {
    /// Says what happened, at its place in program order.
    pub fn emit(&mut self, kind: Kind) {
        if !self.on_queue {
            self.emit_now(kind);
        } else if let Some(task) = &self.thread.task {
            let activity = self.shared.activity(self.program.id, task.origin, kind);
            match self.program.order.at(task.ticket) {
                Some(place) => place.push(activity),
                // It came after its place was given up.
                None => self.program.damaged += 1,
            }
        }
        // A queue thread with no task is still busy with what was queued before the cut.
    }

    /// Says what takes effect at once, whichever the thread: after all that is queued so far.
    pub fn emit_now(&mut self, kind: Kind) {
        let activity = self.shared.activity(self.program.id, self.origin, kind);
        self.program.order.push(activity, &mut self.shared.out);
    }

    /// Says something that has no place in program order.
    pub fn announce(&mut self, origin: Origin, kind: Kind) {
        let activity = self.shared.activity(self.program.id, origin, kind);
        self.shared.out.push(activity);
    }

    pub fn define(&mut self, kind: Kind) {
        self.announce(Origin { stack: StackId::NONE, ..self.origin }, kind);
    }

    /// Says, once, what a check misses in this process.
    pub fn admit(&mut self, check: Check, why: &'static str) {
        self.blind(check, false, why);
    }

    pub fn blind(&mut self, check: Check, off: bool, why: &'static str) {
        if !self.program.told.contains(&why) {
            self.program.told.push(why);
            self.define(Kind::Blind(Box::new(Blindness { check, off, why: why.into() })));
        }
    }

    /// Says that `count` items did not fit under `limit`.
    pub fn overflow(&mut self, limit: &Limit, count: usize) {
        self.define(Kind::Overflow(Box::new(Overflow::new(limit, count))));
    }

    /// A record that matters could not be read.
    pub fn lose(&mut self) {
        self.program.damaged += 1;
    }

    /// The id of an operator's, a kernel's or a call's name.
    pub fn name(&mut self, text: impl AsRef<[u8]>) -> NameId {
        let name = self.shared.names.operator(text.as_ref()).unwrap_or_else(|stand_in| {
            self.overflow(&names::NAMES, 1);
            stand_in
        });
        self.define_name(name)
    }

    /// The id of free text that the program has labelled its work with.
    pub fn annotation(&mut self, text: &[u8]) -> NameId {
        let name = self.shared.names.annotation(text);
        self.define_name(name)
    }

    fn define_name(&mut self, Interned { id, definition }: Interned) -> NameId {
        if let Some(text) = definition {
            self.define(Kind::Name { id, text });
        }
        id
    }

    /// The name of the native function that holds `address`, or `NameId::NONE`.
    pub fn symbol(&mut self, address: u64) -> NameId {
        if let Some(&name) = self.program.symbols.get(&address) {
            return name;
        }
        let symbol = self.shared.stacks.symbol(self.program.id, address);
        let name = symbol.map_or(NameId::NONE, |symbol| self.name(symbol));
        self.program.symbols.insert(address, name);
        name
    }

    /// A number for new work. A task's first launch takes the one that its queue time bears.
    pub fn next_launch(&mut self) -> u64 {
        self.thread.drives_streams = true;
        if let Some(task) = &mut self.thread.task
            && !std::mem::replace(&mut task.launched, true)
        {
            return task.launch;
        }
        self.program.launches += 1;
        self.program.launches
    }

    /// Emits a launch, and notes it for the timing of the call's return.
    pub fn launch(&mut self, kind: LaunchKind, name: NameId, stream: StreamId, work: Work) {
        self.name_host_destinations(&work);
        let Work { accesses, gap, blocks, bytes, .. } = work;
        let id = self.next_launch();
        self.note = Note { name, launch: id, stream: Some(stream), bytes };
        if self.shared.needs.checks {
            self.emit(Kind::Launch(Launch { id, name, kind, stream, accesses, gap, blocks }));
        }
    }

    /// Says which of the memory that `work` writes is the host's. The work itself must follow.
    pub fn name_host_destinations(&mut self, work: &Work) {
        if self.shared.needs.checks {
            work.host_destinations.iter().for_each(|&span| self.emit(Kind::HostDestination(span)));
        }
    }

    /// Emits the host time from `call` to `exit`, under the name that was noted.
    pub fn time(&mut self, metric: Metric, call: &Hit, exit: &Hit) {
        let Note { name, launch, stream, bytes } = self.note;
        if !self.shared.needs.timings || name == NameId::NONE {
            return;
        }
        let task = self.thread.task.as_ref();
        let (stack, range) = match task {
            Some(task) => (task.origin.stack, task.range),
            None => (self.origin.stack, self.range()),
        };
        let duration_ns = exit.time().saturating_sub(call.time());
        let result = Some(exit.status().into());
        let timing = Timing { metric, name, duration_ns, stream, launch, bytes, range, result };
        self.announce(Origin { time: call.time(), stack, ..self.origin }, Kind::Timing(timing));
    }

    /// The innermost range that is open on the thread.
    pub fn range(&self) -> NameId {
        self.thread.ranges.last().map_or(NameId::NONE, |(name, _)| *name)
    }
}

/// What a launch touches.
#[derive(Default)]
pub struct Work {
    pub accesses: Accesses,
    pub gap: Option<Gap>,
    pub blocks: u32,
    /// What a copy or a collective moves.
    pub bytes: u64,
    /// The host memory that a copy writes.
    pub host_destinations: Vec<Span>,
}

impl Work {
    pub fn unseen() -> Self {
        Self { gap: Some(Gap::UnseenTensors), ..Self::default() }
    }

    /// Keeps the first reason.
    pub fn miss(&mut self, gap: Gap) {
        self.gap.get_or_insert(gap);
    }
}
