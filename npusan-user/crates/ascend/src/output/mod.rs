//! The activities of one process, from the moment they are decoded until they can be delivered.

mod order;

use npusan_activity::limit::Overflows;
use npusan_activity::{Activity, Blindness, Check, Kind, ProcessId, StackId};

use self::order::Order;
pub use self::order::Ticket;

/// Which thread asked for something, from where, and when.
#[derive(Clone, Copy, Default)]
pub struct Provenance {
    /// The time is that of CLOCK_MONOTONIC.
    pub time: u64,
    pub thread: u32,
    pub stack: StackId,
}

impl Provenance {
    /// The provenance of something that npusan itself notices, and that no thread asked for.
    pub fn at(time: u64) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn without_stack(self) -> Self {
        Self { stack: StackId::NONE, ..self }
    }
}

#[derive(Default)]
pub struct Output {
    process: ProcessId,
    /// Adding this to a time of CLOCK_MONOTONIC gives the time since the Unix epoch.
    epoch_offset: u64,
    order: Order,
    ready: Vec<Activity>,
    blind_spots: Vec<&'static str>,
    overflows: Overflows,
    lost: u64,
}

impl Output {
    pub fn new(process: ProcessId, epoch_offset: u64) -> Self {
        Self { process, epoch_offset, ..Self::default() }
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn activity(&self, Provenance { time, thread, stack }: Provenance, kind: Kind) -> Activity {
        let time = time.wrapping_add(self.epoch_offset);
        Activity { time, process: self.process, thread, stack, kind }
    }

    /// Adds an activity at the end of program order.
    pub fn push(&mut self, provenance: Provenance, kind: Kind) {
        self.order.push(self.activity(provenance, kind), &mut self.ready);
    }

    /// Adds an activity that has no place in program order, and so waits for nothing.
    pub fn announce(&mut self, provenance: Provenance, kind: Kind) {
        self.ready.push(self.activity(provenance, kind));
    }

    /// Announces a definition, such as that of a name or a stream. It needs no stack.
    pub fn define(&mut self, provenance: Provenance, kind: Kind) {
        self.announce(provenance.without_stack(), kind);
    }

    /// Keeps the next place in program order open. All that follows waits until it is closed.
    pub fn reserve(&mut self) -> Ticket {
        self.order.reserve()
    }

    /// Adds an activity at a reserved place, and tells whether that place was still open.
    pub fn add_at(&mut self, ticket: Ticket, provenance: Provenance, kind: Kind) -> bool {
        let activity = self.activity(provenance, kind);
        self.order.at(ticket).map(|place| place.push(activity)).is_some()
    }

    /// The activities at a reserved place, unless it has been closed.
    pub fn activities_at(&mut self, ticket: Ticket) -> Option<&mut [Activity]> {
        self.order.at(ticket).map(|place| &mut place[..])
    }

    pub fn close(&mut self, ticket: Ticket) {
        self.order.close(ticket, &mut self.ready);
    }

    pub fn close_all(&mut self) {
        self.order.close_all(&mut self.ready);
    }

    /// How many places wait behind an open one.
    pub fn waiting(&self) -> usize {
        self.order.len()
    }

    /// Reports, once for each reason, that a check misses something or is `off` altogether.
    pub fn blind(&mut self, provenance: Provenance, check: Check, off: bool, why: &'static str) {
        if !self.blind_spots.contains(&why) {
            self.blind_spots.push(why);
            let blindness = Blindness { check, off, why: why.into() };
            self.define(provenance, Kind::Blind(Box::new(blindness)));
        }
    }

    /// Whatever is counted here reaches the report at the next [`Self::report_overflows`].
    pub fn overflows(&mut self) -> &mut Overflows {
        &mut self.overflows
    }

    pub fn report_overflows(&mut self, time: u64) {
        for overflow in self.overflows.take() {
            self.announce(Provenance::at(time), Kind::Overflow(Box::new(overflow)));
        }
    }

    /// Counts records that arrived but cannot be used. The decoder treats them as lost.
    pub fn lose(&mut self, records: u64) {
        self.lost += records;
    }

    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    /// Moves the activities that wait for nothing to the end of `all`.
    pub fn move_ready(&mut self, all: &mut Vec<Activity>) {
        all.append(&mut self.ready);
    }
}
