//! Vector clocks, and the unseen waits that make their "no" uncertain.

use std::rc::Rc;

/// A clock's slot for one stream, or for one branch of a replay. Only streams that are used get
/// one, and a destroyed stream's is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane(pub u32);

impl Lane {
    /// Has no slot: whatever the host did is over before the next activity.
    pub const HOST: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A position in the process's program order, from 1. All lanes share the count, so it compares
/// across lanes, and a lane that changes hands needs no reset.
pub type Seq = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub lane: Lane,
    pub seq: Seq,
}

/// What comes before some point: for each lane, its work up to a `Seq`.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    seqs: Vec<Seq>,
    pub gates: Gates,
}

impl Clock {
    pub fn get(&self, lane: Lane) -> Seq {
        self.seqs.get(lane.index()).copied().unwrap_or(0)
    }

    pub fn covers(&self, stamp: Stamp) -> bool {
        stamp.seq <= self.get(stamp.lane)
    }

    pub fn covers_all(&self, other: &Self) -> bool {
        (0..).zip(&other.seqs).all(|(lane, &seq)| self.covers(Stamp { lane: Lane(lane), seq }))
    }

    pub fn advance(&mut self, stamp: Stamp) {
        if stamp.lane == Lane::HOST {
            return;
        }
        if self.seqs.len() <= stamp.lane.index() {
            self.seqs.resize(stamp.lane.index() + 1, 0);
        }
        let seq = &mut self.seqs[stamp.lane.index()];
        *seq = stamp.seq.max(*seq);
    }

    pub fn join(&mut self, other: &Self) {
        if self.seqs.len() < other.seqs.len() {
            self.seqs.resize(other.seqs.len(), 0);
        }
        for (own, &theirs) in self.seqs.iter_mut().zip(&other.seqs) {
            *own = theirs.max(*own);
        }
        self.gates.join(&other.gates);
    }

    /// Becomes equal to `other`, in the memory that it already has.
    pub fn copy_from(&mut self, other: &Self) {
        self.seqs.clone_from(&other.seqs);
        self.gates = other.gates.clone();
    }
}

/// What comes before a lane's next work. The host's clock is consulted rather than joined, so a
/// launch costs the same however many lanes there are.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub lane: Lane,
    pub own: &'a Clock,
    pub host: &'a Clock,
}

impl View<'_> {
    pub fn known(self, lane: Lane) -> Seq {
        if lane == self.lane { Seq::MAX } else { self.own.get(lane).max(self.host.get(lane)) }
    }

    pub fn covers(self, stamp: Stamp) -> bool {
        stamp.seq <= self.known(stamp.lane)
    }
}

/// A wait whose cause was not seen. It may put anything before the work that follows it, except
/// other work that follows it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate {
    pub at: Stamp,
    pub opener: Opener,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opener {
    /// Another process or a kernel, which leave no trace.
    Anything,
    /// A flag, a value or an opaque graph of this process: there is a trace, but no telling
    /// whether this wait is the one it ends.
    Signal,
}

/// The gates before some point: the latest of each lane and opener, sorted. Nearly always none.
#[derive(Clone, Debug, Default)]
pub struct Gates(Option<Rc<Vec<Gate>>>);

impl Gates {
    fn all(&self) -> &[Gate] {
        self.0.as_ref().map_or(&[], |gates| gates)
    }

    fn position(gates: &[Gate], gate: Gate) -> Result<usize, usize> {
        gates.binary_search_by_key(&(gate.at.lane, gate.opener), |own| (own.at.lane, own.opener))
    }

    fn holds(&self, gate: Gate) -> bool {
        Self::position(self.all(), gate).is_ok_and(|found| self.all()[found].at.seq >= gate.at.seq)
    }

    /// A quick test that may call equal sets different.
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// The gates here that `other` has not passed.
    pub fn beyond(&self, other: &Self) -> impl Iterator<Item = Gate> {
        self.all().iter().copied().filter(|&gate| !other.holds(gate))
    }

    pub fn add(&mut self, gate: Gate) {
        if self.holds(gate) {
            return;
        }
        let gates = Rc::make_mut(self.0.get_or_insert_default());
        match Self::position(gates, gate) {
            Ok(found) => gates[found] = gate,
            Err(place) => gates.insert(place, gate),
        }
    }

    pub fn join(&mut self, other: &Self) {
        if self.is(other) {
            return;
        }
        if self.beyond(other).next().is_none() {
            *self = other.clone();
        } else {
            other.all().iter().for_each(|&gate| self.add(gate));
        }
    }
}
