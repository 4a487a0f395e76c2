//! Frees that nothing protects yet, which wait to be judged.
//!
//! A pool block can be handed out again on its owning stream as soon as it is freed. Another
//! stream's use of it is safe if it was recorded, or if the owner waits for it before doing any more
//! work: that is how a fork and join protects a block. So a free is judged at the owner's next work.
//! Only the owner's own waits count. A host sync after the free comes too late to protect it.

use std::hash::Hash;

use npusan_activity::{Catalog, NameId, Overflows, PoolId, StackId, StreamId, limit};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::case::{Against, Case};
use crate::clock::{Clock, Epoch, Lane, Seq};
use crate::finding::{Allocation, FindingKind, Uncertainty};
use crate::limits::size;
use crate::usage::{Blame, Site, Use};

limit!(PENDING = "frees not yet judged": 1 << 14, "different lines for one idle stream",
    Hides("Further ones are not judged"));
limit!(COVERED = "lines of covered frees": 1 << 16, "pairs of a use and a free in a process",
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Covered {
    used: Site,
    freed: StackId,
    owner: Option<StreamId>,
    /// The owner's wait came after the free, rather than before it.
    late: bool,
}

/// The lines at which an owner was seen to wait for another stream's use. They excuse the last free
/// of a loop, after which the owner has no more work to wait before.
#[derive(Default)]
pub struct CoveredFrees(FxHashSet<Covered>);

impl CoveredFrees {
    /// The owner had waited for the use before the block was freed.
    pub fn note_early(&mut self, used: &Use, block: &Allocation) {
        let (used, freed) = (used.source.site(), free_stack(block));
        self.note(Covered { used, freed, owner: block.owner, late: false });
    }

    /// Whether the owner, whose clock is `own`, has waited for the use. If so, that is noted.
    pub fn judge(&mut self, free: &UnprotectedFree, own: &Clock) -> bool {
        let covered = own.covers(free.used.epoch);
        if covered {
            let (used, freed) = free.lines();
            self.note(Covered { used, freed, owner: free.block.owner, late: true });
        }
        covered
    }

    fn note(&mut self, covered: Covered) {
        if !self.is_full() {
            self.0.insert(covered);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= size(&COVERED)
    }

    /// Gives a test of whether a free is at lines that were seen to be covered.
    pub fn excuses<'a>(&'a self, catalog: &'a Catalog) -> impl Fn(&UnprotectedFree) -> bool + 'a {
        let line = move |stack| Line::of(stack, catalog);
        let lines = move |(op, used): Site, freed| (op, line(used), line(freed));
        let late = self.0.iter().filter(|covered| covered.late);
        let by_lines: FxHashSet<(NameId, Line, Line)> =
            late.map(|covered| lines(covered.used, covered.freed)).collect();
        let by_use = grouped(self.0.iter().map(|covered| ((covered.used, covered.owner), covered)));
        move |free| {
            let (used, freed) = free.lines();
            // A loop that binds one name anew frees its last block at another line than the rest.
            // But where this very line waited before the free, the wait is missing this time.
            let same_use = by_use.get(&(used, free.block.owner)).into_iter().flatten();
            by_lines.contains(&lines(used, freed))
                || same_use.into_iter().any(|own| own.late || line(own.freed) != line(freed))
        }
    }
}

/// The line that a user would name for a stack, whoever called it.
#[derive(PartialEq, Eq, Hash)]
enum Line<'a> {
    Known(&'a str, u32),
    Unknown(StackId),
}

impl<'a> Line<'a> {
    fn of(stack: StackId, catalog: &'a Catalog) -> Self {
        let frame = catalog.culprit(stack).filter(|frame| frame.line != 0);
        frame.map_or(Self::Unknown(stack), |frame| Self::Known(&frame.file, frame.line))
    }
}

fn grouped<K: Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> FxHashMap<K, Vec<V>> {
    let mut groups = FxHashMap::<K, Vec<V>>::default();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
