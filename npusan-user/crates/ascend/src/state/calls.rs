//! The probed calls that a thread has entered and not yet left.

use npusan_activity::{NameId, StackId, StreamId};

/// What the calls made inside a probed function are to the program.
#[derive(Clone, Copy, PartialEq)]
pub enum Inside {
    /// They are how the function does its job.
    Private,
    /// As `Private`, but its records and waits can be ones that the program asked for.
    Ordering,
    /// They are the program's own, since the function runs the program's callbacks.
    Program,
}

/// The work that a call has launched, under which the call's duration is reported at its return.
#[derive(Clone, Copy, Default)]
pub struct TimedWork {
    pub name: NameId,
    pub launch: u64,
    pub stream: Option<StreamId>,
    pub bytes: u64,
}

pub struct OpenCall {
    pub site: u16,
    pub name: &'static str,
    pub frame: u64,
    /// The time of its entry.
    pub entered: u64,
    pub owns_work: bool,
    pub inside: Inside,
    pub stack: StackId,
    /// The record of its entry.
    pub record: Vec<u8>,
    pub timed: TimedWork,
}

/// The outermost call comes first.
#[derive(Default)]
pub struct CallStack(Vec<OpenCall>);

impl CallStack {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn innermost(&self) -> Option<&OpenCall> {
        self.0.last()
    }

    /// The outermost call in which the thread can be kept waiting. A call that runs the program's
    /// callbacks is not one, since it waits for as long as there are none.
    pub fn blocking(&self) -> Option<&OpenCall> {
        self.0.iter().find(|call| call.inside != Inside::Program)
    }

    pub fn at_frame(&mut self, frame: u64) -> Option<&mut OpenCall> {
        self.0.iter_mut().find(|call| call.frame == frame)
    }

    /// The name of the probed function that is making a call now, unless the program is making it.
    pub fn caller(&self) -> Option<&'static str> {
        self.0.last().filter(|call| call.inside != Inside::Program).map(|call| call.name)
    }

    /// Whether an open call accounts for all launches and copies that are made now.
    pub fn owns_work(&self) -> bool {
        self.0.iter().any(|call| call.owns_work)
    }

    /// Whether a record or a wait here only serves a call that is checked as one piece of work.
    pub fn orders_privately(&self) -> bool {
        self.0.iter().any(|call| call.owns_work && call.inside == Inside::Private)
    }

    pub fn push(&mut self, call: OpenCall) {
        self.0.push(call);
    }

    pub fn pop_if(&mut self, has_ended: impl FnOnce(&OpenCall) -> bool) -> Option<OpenCall> {
        self.0.pop_if(|call| has_ended(call))
    }

    /// Drops the calls that an exception has left on its way to a handler at `frame`.
    pub fn unwind_to(&mut self, frame: u64) {
        self.0.retain(|call| call.frame > frame);
    }
}
