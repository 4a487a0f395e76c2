//! OrderingCall that may exist although npusan did not see it. A conflict that such an ordering could
//! have prevented is only a warning.

use std::rc::Rc;

use super::{Clock, Epoch, Seq};

/// A wait whose end was not seen. It may put other work before the work that follows it, but never
/// work that follows it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnseenWait {
    pub at: Epoch,
    pub cause: Cause,
}

/// What could have ended an unseen wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Another process or a kernel, which leave no trace.
    Anything,
    /// Any signal of this process: a flag, a notify, a value, or an opaque graph.
    Signal,
    /// As `Signal`, but the wait is only a possibility: it would be a node of an opaque graph.
    InOpaqueGraph,
    /// As `Signal`, until the event that has this identity is seen to be recorded.
    Event(Seq),
    /// The wait is only a possibility: it would have been issued before the last cut. Only the
    /// first signal since the cut on each flag could end it.
    BeforeCut,
    /// A host callback that blocks its stream, which ends the wait by returning.
    Callback,
}

#[derive(Clone, Debug, Default)]
struct Parts {
    /// The latest of each lane and cause, sorted by those two.
    waits: Vec<UnseenWait>,
    /// Work that may come first by a path outside the process, such as through another rank.
    maybe: Clock,
}

/// What may come before some point, besides what its clock covers. Most points share one value.
#[derive(Clone, Debug, Default)]
pub struct HiddenOrder(Option<Rc<Parts>>);

impl HiddenOrder {
    fn waits(&self) -> &[UnseenWait] {
        self.0.as_ref().map_or(&[], |parts| &parts.waits)
    }

    fn position(waits: &[UnseenWait], wait: UnseenWait) -> Result<usize, usize> {
        waits.binary_search_by_key(&(wait.at.lane, wait.cause), |own| (own.at.lane, own.cause))
    }

    /// Whether the point follows `wait`, or a later wait of the same lane and cause.
    pub fn follows(&self, wait: UnseenWait) -> bool {
        let waits = self.waits();
        Self::position(waits, wait).is_ok_and(|found| waits[found].at.seq >= wait.at.seq)
    }

    /// Whether `work` may come before the point by a path outside the process.
    pub fn may_follow(&self, work: Epoch) -> bool {
        self.0.as_ref().is_some_and(|parts| parts.maybe.covers(work))
    }

    /// A quick test of equality, which may call equal values different.
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// The waits here that `other` does not follow.
    pub fn beyond(&self, other: &Self) -> impl Iterator<Item = UnseenWait> {
        self.waits().iter().copied().filter(|&wait| !other.follows(wait))
    }

    pub fn add_wait(&mut self, wait: UnseenWait) {
        if self.follows(wait) {
            return;
        }
        let waits = &mut Rc::make_mut(self.0.get_or_insert_default()).waits;
        match Self::position(waits, wait) {
            Ok(found) => waits[found] = wait,
            Err(place) => waits.insert(place, wait),
        }
    }

    pub fn add_maybe(&mut self, work: &Clock) {
        if !self.may_follow_all(work) {
            Rc::make_mut(self.0.get_or_insert_default()).maybe.join_seen(work);
        }
    }

    fn may_follow_all(&self, work: &Clock) -> bool {
        work.epochs().all(|epoch| epoch.seq == 0 || self.may_follow(epoch))
    }

    pub fn join(&mut self, other: &Self) {
        let Some(theirs) = other.0.as_ref().filter(|_| !self.is(other)) else { return };
        let maybe_included = self.0.as_ref().is_none_or(|own| other.may_follow_all(&own.maybe));
        if maybe_included && self.beyond(other).next().is_none() {
            *self = other.clone();
        } else {
            theirs.waits.iter().for_each(|&wait| self.add_wait(wait));
            self.add_maybe(&theirs.maybe);
        }
    }
}
