//! Frees that nothing protects yet, which wait to be judged.
//!
//! A pool block can be handed out again on its owning stream as soon as it is freed. Another
//! stream's use of it is safe if it was recorded, or if the owner waits for it before doing any more
//! work: that is how a fork and join protects a block. So a free is judged at the owner's next work.
//! Only the owner's own waits count. A host sync after the free comes too late to protect it.

use npusan_activity::{NameId, Overflows, PoolId, StackId, StreamId, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::case::{Against, Case};
use crate::clock::{Clock, Epoch, Lane, Seq};
use crate::finding::{Allocation, FindingKind, Uncertainty};
use crate::limits::size;
use crate::lines::{Line, Lines};
use crate::usage::{Blame, Site, Use};

limit!(PENDING = "frees not yet judged": 1 << 14, "different lines for one idle stream",
    Hides("Further ones are not judged"));
limit!(COVERED = "lines of covered frees": 1 << 18, "entries of a process, up to three for each pair of a use and a free",
    Refuses("A free after which its stream never works again is only a warning"));

/// A freed block, and one stream's last use of it that was neither recorded nor awaited.
pub struct UnprotectedFree {
    pub used: Use,
    pub block: Allocation,
    /// The private pool that it lies in, if the allocator says so.
    pub pool: Option<PoolId>,
    pub freed: Seq,
    /// Why it may be no bug, even if the owner does not wait.
    pub uncertainty: Option<Uncertainty>,
    /// How many frees at the same lines it stands for.
    hits: u64,
    blame: Blame,
}

impl UnprotectedFree {
    pub fn new(used: Use, block: Allocation, pool: Option<PoolId>, freed: Seq) -> Self {
        Self { used, block, pool, freed, uncertainty: None, hits: 1, blame: Blame::default() }
    }

    /// What will name the use as the one at fault, if the owner does not wait for it.
    pub fn blame(&self) -> Blame {
        self.blame.clone()
    }

    fn lines(&self) -> (Site, StackId) {
        (self.used.source.site(), free_stack(&self.block))
    }

    fn key(&self) -> Key {
        (self.lines(), self.used.epoch.lane)
    }

    /// The owner has not waited for the use by `at`.
    pub fn into_case(self, at: Epoch) -> Case {
        self.blame.set(Some(self.used.source.site()));
        let against = Against::Free { block: self.block, at };
        let case = Case::new(FindingKind::MissingRecordStream, self.used, against);
        Case { hits: Some(self.hits), ..case }.with_uncertainty(self.uncertainty)
    }
}

fn free_stack(block: &Allocation) -> StackId {
    block.freed.map_or(StackId::NONE, |place| place.stack)
}

/// A loop frees at the same lines again and again, and only the latest such free needs judging.
type Key = ((Site, StackId), Lane);

#[derive(Default)]
pub struct PendingFrees(FxHashMap<StreamId, FxHashMap<Key, UnprotectedFree>>);

impl PendingFrees {
    pub fn add(
        &mut self,
        owner: StreamId,
        mut free: UnprotectedFree,
        overflows: &mut Overflows,
    ) -> Blame {
        let pending = self.0.entry(owner).or_default();
        let key = free.key();
        if let Some(earlier) = pending.remove(&key) {
            // Blocks need not be freed in the order of their uses.
            let (hits, blame) = (earlier.hits + 1, earlier.blame.clone());
            let latest = std::cmp::max_by_key(earlier, free, |own| own.used.epoch.seq);
            free = UnprotectedFree { hits, blame, ..latest };
        }
        let blame = free.blame.clone();
        if pending.len() < size(&PENDING) {
            pending.insert(key, free);
        } else {
            overflows.count(&PENDING, 1);
        }
        blame
    }

    /// Drops the owner's earlier free at the same lines if `is_covered` accepts it. An owner may
    /// wait at every step and yet launch nothing, as one does that only feeds collectives.
    pub fn drop_earlier(
        &mut self,
        owner: StreamId,
        free: &UnprotectedFree,
        is_covered: impl FnOnce(&UnprotectedFree) -> bool,
    ) {
        if let Some(pending) = self.0.get_mut(&owner)
            && pending.get(&free.key()).is_some_and(is_covered)
        {
            pending.remove(&free.key());
        }
    }

    /// Removes the frees that come before the owner's work at `seq`, oldest first.
    #[inline]
    pub fn take_before(&mut self, owner: StreamId, seq: Seq) -> Vec<UnprotectedFree> {
        let Some(pending) = self.0.get_mut(&owner) else { return Vec::new() };
        let due = in_order(pending.extract_if(|_, free| free.freed < seq).map(|(_, free)| free));
        if pending.is_empty() {
            self.0.remove(&owner);
        }
        due
    }

    pub fn take_all(&mut self) -> Vec<UnprotectedFree> {
        in_order(self.0.drain().flat_map(|(_, pending)| pending.into_values()))
    }
}

fn in_order(frees: impl Iterator<Item = UnprotectedFree>) -> Vec<UnprotectedFree> {
    let mut frees: Vec<_> = frees.collect();
    frees.sort_by_key(|free| (free.freed, free.used.position()));
    frees
}

/// What was seen of a free whose owner waited for the other stream's use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Covered {
    /// The wait came after the free: the operator, the line of its use, and the line of the free.
    Lines(NameId, Line, Line),
    /// The same, by the whole stack of the use and the owner, wherever the free was.
    Use(Site, Option<StreamId>),
    /// The same, by the operator, the stream of the use, the line of the allocation and the owner.
    Allocation(NameId, Option<StreamId>, Line, Option<StreamId>),
}

impl Covered {
    fn of(free: &UnprotectedFree, lines: &Lines) -> (Self, Self, Option<Self>) {
        let (site @ (op, used), freed) = free.lines();
        let Allocation { owner, allocated, .. } = free.block;
        let user = free.used.source.stream;
        let at_allocation =
            allocated.map(|at| Self::Allocation(op, user, lines.of(at.stack), owner));
        (Self::Lines(op, lines.of(used), lines.of(freed)), Self::Use(site, owner), at_allocation)
    }
}

/// The places at which an owner was seen to wait for another stream's use. They show that a program
/// forks and joins there, which excuses the turns of its loop that have no next fork like the rest.
#[derive(Default)]
pub struct CoveredFrees {
    late: FxHashSet<Covered>,
    /// By use and owner, the line of a free that came after the wait. `None` stands for several.
    early: FxHashMap<(Site, Option<StreamId>), Option<Line>>,
}

impl CoveredFrees {
    /// The owner had waited for the use before the block was freed.
    pub fn note_early(&mut self, used: &Use, block: &Allocation, lines: &Lines) {
        if !self.is_full() {
            let line = Some(lines.of(free_stack(block)));
            let known = self.early.entry((used.source.site(), block.owner)).or_insert(line);
            *known = line.filter(|_| *known == line);
        }
    }

    /// Whether the owner, whose clock is `own`, has waited for the use. If so, that is noted.
    pub fn judge(&mut self, free: &UnprotectedFree, own: &Clock, lines: &Lines) -> bool {
        let covered = own.covers(free.used.epoch);
        if covered {
            self.note_late(free, lines);
        }
        covered
    }

    /// The owner has waited for the use after the block was freed.
    pub fn note_late(&mut self, free: &UnprotectedFree, lines: &Lines) {
        if !self.is_full() {
            let (at_lines, at_use, at_allocation) = Covered::of(free, lines);
            self.late.extend([at_lines, at_use].into_iter().chain(at_allocation));
        }
    }

    pub fn is_full(&self) -> bool {
        self.late.len() + self.early.len() >= size(&COVERED)
    }

    /// Whether a free after which the owner never works again is at lines that were covered before.
    pub fn excuses_last(&self, free: &UnprotectedFree, lines: &Lines) -> bool {
        let (at_lines, at_use, _) = Covered::of(free, lines);
        let (used, freed) = free.lines();
        // A loop that binds one name anew frees its last block at another line than the rest. But
        // where this very line followed the wait before, the wait is missing this time.
        let early = self.early.get(&(used, free.block.owner));
        self.late.contains(&at_lines)
            || self.late.contains(&at_use)
            || early.is_some_and(|line| *line != Some(lines.of(freed)))
    }

    /// Whether blocks from this one's line are protected by forks and joins. A compiled model uses
    /// and frees them at a line of its own in each layer, so only the allocation is the same.
    pub fn is_forked_for(&self, free: &UnprotectedFree, lines: &Lines) -> bool {
        Covered::of(free, lines).2.is_some_and(|at_allocation| self.late.contains(&at_allocation))
    }
}
