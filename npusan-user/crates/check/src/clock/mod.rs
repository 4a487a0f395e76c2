//! Vector clocks, which decide whether one piece of work happens before another.

mod hidden;

pub use hidden::{Cause, HiddenOrder, UnseenWait};

/// A clock's slot for one stream, or for one branch of a replay. Only streams that are used get
/// one, and a destroyed stream's slot is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane(pub u32);

impl Lane {
    /// The host has no slot, because whatever it did is over before the next activity.
    pub const HOST: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A position in the process's program order, from 1. All lanes share the count, so it compares
/// across lanes, and a lane that passes to another stream needs no reset.
pub type Seq = u64;

/// One point in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub lane: Lane,
    pub seq: Seq,
}

/// What happens before some point: for each lane, its work up to a `Seq`.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    seqs: Vec<Seq>,
    /// What else may happen before that point.
    pub hidden: HiddenOrder,
}

impl Clock {
    pub fn get(&self, lane: Lane) -> Seq {
        self.seqs.get(lane.index()).copied().unwrap_or(0)
    }

    pub fn covers(&self, epoch: Epoch) -> bool {
        epoch.seq <= self.get(epoch.lane)
    }

    pub fn covers_all(&self, other: &Self) -> bool {
        other.epochs().all(|epoch| self.covers(epoch))
    }

    /// The latest point that it covers in each lane.
    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        (0..).zip(&self.seqs).map(|(lane, &seq)| Epoch { lane: Lane(lane), seq })
    }

    pub fn advance(&mut self, epoch: Epoch) {
        if epoch.lane == Lane::HOST {
            return;
        }
        if self.seqs.len() <= epoch.lane.index() {
            self.seqs.resize(epoch.lane.index() + 1, 0);
        }
        let seq = &mut self.seqs[epoch.lane.index()];
        *seq = epoch.seq.max(*seq);
    }

    pub fn join(&mut self, other: &Self) {
        self.join_seen(other);
        self.hidden.join(&other.hidden);
    }

    /// As `join`, but without the hidden order.
    pub fn join_seen(&mut self, other: &Self) {
        if self.seqs.len() < other.seqs.len() {
            self.seqs.resize(other.seqs.len(), 0);
        }
        for (own, &theirs) in self.seqs.iter_mut().zip(&other.seqs) {
            *own = theirs.max(*own);
        }
    }

    /// Becomes equal to `other`, in the memory that it already has.
    pub fn copy_from(&mut self, other: &Self) {
        self.seqs.clone_from(&other.seqs);
        self.hidden = other.hidden.clone();
    }
}

/// What happens before a lane's next work. The host's clock is consulted rather than joined, so a
/// launch costs the same however many lanes there are.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub lane: Lane,
    pub own: &'a Clock,
    /// What the host knew to be finished when it issued that work.
    pub host: &'a Clock,
    /// What happens before all work that is still to be checked, and so can be forgotten.
    pub finished: &'a Clock,
    /// The lane's latest release: a point that something else can wait for. Nothing can happen
    /// after only a part of the lane's work since then.
    pub released: Seq,
}

impl View<'_> {
    pub fn known(self, lane: Lane) -> Seq {
        if lane == self.lane { Seq::MAX } else { self.own.get(lane).max(self.host.get(lane)) }
    }

    pub fn covers(self, epoch: Epoch) -> bool {
        epoch.seq <= self.known(epoch.lane)
    }
}
