//! Finds where a program's steps end, from the syncs and launches that recur.
//!
//! A step ends where the host waits for the device, at a sync that the program passes once in every
//! step. Not every sync that recurs is such a one: a model may sync in each layer, and a step may
//! have two. What tells them apart is how the *stretch* of launches before each sync starts. Whole
//! steps, such as a prefill and a decode that have syncs of their own, always start in their own
//! way. The stretches of one step start where the stretch before them left off.
//!
//! A program that does not sync has its steps start at the launch that recurs least often. So does
//! one that runs a whole model many times between two syncs, as a trainer does between log lines.

use std::cell::LazyCell;
use std::cmp::Reverse;

use npusan_activity::Catalog;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::calls::{Call, Role, Site};
use super::tally;

/// Launches that follow the last sync are steps of their own if they are this many steps long.
const UNSYNCED_STEPS: usize = 4;
/// A stretch is a loop over a whole model if it has this many passes, each of this many launches,
/// and at most this many launches besides.
const LEAST_PASSES: usize = 10;
const LEAST_IN_A_PASS: usize = 64;
const MOST_BESIDE_PASSES: usize = 8;

pub struct Boundaries {
    /// For each step, the index of the first call after it.
    pub ends: Vec<usize>,
    /// The calls after the last end may be one more step, which has no end of its own.
    pub rest_may_be_whole: bool,
}

/// Launches, and then the syncs that come before the next launch.
struct Stretch {
    start: Site,
    /// Each with the index of the first call after it.
    syncs: SmallVec<[(Site, usize); 2]>,
}

/// A stretch up to syncs that recur. It is labelled with the most frequent of those.
#[derive(Clone, Copy)]
struct Labelled {
    start: Site,
    label: Site,
    end: usize,
}

/// `earlier` has the syncs that the program made before these calls.
pub fn find(calls: &[Call], earlier: &FxHashSet<Site>, catalog: &Catalog) -> Boundaries {
    let stretches = labelled(&stretches(calls), earlier);
    let ending_syncs = ending_syncs(&stretches, calls, catalog);
    let ending = stretches.iter().filter(|stretch| ending_syncs.contains(&stretch.label));
    let mut ends: Vec<_> = ending.map(|stretch| stretch.end).collect();

    let spans = [0].iter().chain(&ends).zip(&ends);
    if let Some(anchor) = spans.filter_map(|(&from, &to)| start_of_passes(&calls[from..to])).next()
    {
        let starts =
            (1..calls.len()).filter(|&at| calls[at].is_launch() && calls[at].site == anchor);
        return Boundaries { ends: starts.collect(), rest_may_be_whole: true };
    }

    let last = ends.last().copied().unwrap_or(0);
    let longest = ends.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(last);
    if calls.len() - last > UNSYNCED_STEPS * longest {
        let starts = unsynced_starts(&calls[last..]);
        if !starts.is_empty() {
            ends.extend(starts.into_iter().filter(|&start| start > 0).map(|start| last + start));
            return Boundaries { ends, rest_may_be_whole: true };
        }
    }
    // Some programs sync at the start of a step, and so have no sync after their last one.
    let mut before_launches = calls.iter().take_while(|call| !call.is_launch());
    let rest_may_be_whole = before_launches.any(|call| ending_syncs.contains(&call.site))
        || calls[last..].iter().any(|call| call.role == Role::Sync);
    Boundaries { ends, rest_may_be_whole }
}

/// A thread that launches nothing, and only fetches results, does not set the pace of the steps.
fn stretches(calls: &[Call]) -> Vec<Stretch> {
    let mut launchers: Vec<_> =
        calls.iter().filter(|it| it.is_launch()).map(|it| it.thread).collect();
    launchers.dedup();
    let launchers: FxHashSet<_> = launchers.into_iter().collect();
    let (mut stretches, mut start) = (Vec::new(), None);
    for (index, call) in calls.iter().enumerate() {
        if call.is_launch() {
            start.get_or_insert(call.site);
        } else if call.role == Role::Sync && launchers.contains(&call.thread) {
            stretches.extend(start.take().map(|start| Stretch { start, syncs: SmallVec::new() }));
            if let Some(Stretch { syncs, .. }) = stretches.last_mut() {
                syncs.retain(|(site, _)| *site != call.site);
                syncs.push((call.site, index + 1));
            }
        }
    }
    stretches
}

/// A stretch whose syncs never recur becomes a part of the next one.
fn labelled(stretches: &[Stretch], earlier: &FxHashSet<Site>) -> Vec<Labelled> {
    let counts = tally(stretches.iter().flat_map(|stretch| &stretch.syncs).map(|(site, _)| *site));
    let (mut labelled, mut start) = (Vec::new(), None);
    for stretch in stretches {
        let start_here = *start.get_or_insert(stretch.start);
        let mut recurring =
            stretch.syncs.iter().filter(|(it, _)| counts[it] > 1 || earlier.contains(it));
        let label = recurring.clone().max_by_key(|(site, _)| (counts[site], *site));
        if let Some((&(label, _), &(_, end))) = label.zip(recurring.next_back()) {
            labelled.push(Labelled { start: start_here, label, end });
            start = None;
        }
    }
    labelled
}

/// The labels whose syncs end a step.
fn ending_syncs(stretches: &[Labelled], calls: &[Call], catalog: &Catalog) -> FxHashSet<Site> {
    let families = families(stretches);
    let ending_syncs: FxHashSet<_> =
        families.iter().filter_map(|it| ending_sync(it, calls, catalog)).collect();
    let order: Vec<_> =
        stretches.iter().map(|it| it.label).filter(|it| ending_syncs.contains(it)).collect();
    let counts = tally(order.iter().copied());
    let pairs = tally(order.windows(2).map(|pair| (pair[0], pair[1])));
    let mut first_seen = FxHashMap::default();
    order
        .iter()
        .enumerate()
        .for_each(|(index, label)| _ = first_seen.entry(*label).or_insert(index));
    // Two syncs that always come one after the other are in one step, which the later one ends.
    let halfway = pairs.iter().filter(|&(&(one, next), &count)| {
        let is_always = |label| count > 1 && count + 1 >= counts[label];
        first_seen[&one] < first_seen[&next] && is_always(&one) && is_always(&next)
    });
    &ending_syncs - &halfway.map(|(&(one, _), _)| one).collect()
}

/// Sorts the stretches into families, each of which has the parts of one sort of step.
fn families(stretches: &[Labelled]) -> Vec<Vec<Labelled>> {
    let starts = tally(stretches.iter().map(|stretch| stretch.start));
    let ways: FxHashSet<_> = stretches.iter().map(|it| (it.start, it.label)).collect();
    let ways_to =
        tally(ways.iter().filter(|(start, _)| starts[start] > 1).map(|(_, label)| *label));
    let mut heads = UnionFind::default();
    let mut label_of_start = FxHashMap::default();
    for (index, &Labelled { start, label, .. }) in stretches.iter().enumerate() {
        heads.join(label, *label_of_start.entry(start).or_insert(label));
        if index > 0 && starts[&start] > 1 && ways_to[&label] > 1 {
            heads.join(label, stretches[index - 1].label);
        }
    }
    let mut families = FxHashMap::<_, Vec<_>>::default();
    for stretch in stretches {
        families.entry(heads.of(stretch.label)).or_default().push(*stretch);
    }
    families.into_values().collect()
}

/// The most frequent sync of a family, unless that is one of each layer inside another's steps.
fn ending_sync(family: &[Labelled], calls: &[Call], catalog: &Catalog) -> Option<Site> {
    let counts = tally(family.iter().map(|stretch| stretch.label));
    let first_end = |label| family.iter().find(|stretch| stretch.label == label).map(|it| it.end);
    let mut labels: Vec<_> = counts.keys().copied().collect();
    labels.sort_by_cached_key(|&label| Reverse((counts[&label], first_end(label))));
    let (&inner, others) = labels.split_first()?;
    let sites = LazyCell::new(|| tally(calls.iter().filter(|it| it.is_launch()).map(|it| it.site)));
    let launched_beside =
        |label| sites.values().filter(|n| n.abs_diff(counts[&label]) <= 1).count();
    let depth = |site: Site| catalog.stack(site.stack).count();
    let is_outer = |&outer: &Site| {
        repeats_within(family, inner, outer)
            && depth(inner) >= depth(outer)
            && 2 * (launched_beside(outer) + 1) >= launched_beside(inner)
    };
    Some(others.iter().copied().take(3).find(is_outer).unwrap_or(inner))
}

/// Whether `inner` comes the same number of times, and more than once, between any two of `outer`.
fn repeats_within(family: &[Labelled], inner: Site, outer: Site) -> bool {
    let intervals = family.split(|stretch| stretch.label == outer);
    let mut times: Vec<_> =
        intervals.map(|it| it.iter().filter(|it| it.label == inner).count()).collect();
    // The first and the last interval can be parts.
    times.pop();
    let whole = times.get(1..).unwrap_or_default();
    whole.first().is_some_and(|&first| first > 1 && whole.iter().all(|&other| other == first))
}

/// The launch with which each pass starts, if `calls` are nothing but passes over a model.
///
/// The layers of one pass repeat too. But an embedding comes before them, and they have no layers.
fn start_of_passes(calls: &[Call]) -> Option<Site> {
    if calls.len() < LEAST_PASSES * LEAST_IN_A_PASS {
        return None;
    }
    let launches: Vec<_> = calls.iter().filter(|it| it.is_launch()).map(|it| it.site).collect();
    let (&anchor, rest) = launches.split_first()?;
    let passes: Vec<_> = rest.split(|&site| site == anchor).collect();
    let [.., usual, last] = passes[..] else { return None };
    let has_layers = || tally(usual.iter()).values().any(|&count| count > 1);
    let is_loop = passes.len() >= LEAST_PASSES
        && usual.len() >= LEAST_IN_A_PASS
        && last.len() <= usual.len() + MOST_BESIDE_PASSES;
    (is_loop && has_layers()).then_some(anchor)
}

/// The indices of the launch that recurs least often, among those that recur for most of the time.
fn unsynced_starts(calls: &[Call]) -> Vec<usize> {
    let launches = || calls.iter().enumerate().filter(|(_, call)| call.is_launch());
    let mut seen = FxHashMap::<Site, (usize, usize, usize)>::default();
    for (index, call) in launches() {
        let (count, _, last) = seen.entry(call.site).or_insert((0, index, index));
        (*count, *last) = (*count + 1, index);
    }
    let lasting = seen
        .iter()
        .filter(|&(_, &(count, first, last))| count > 2 && 2 * (last - first) >= calls.len());
    // The first and the last step can be parts, so counts that differ by one are equal.
    let least = lasting.clone().map(|(_, &(count, ..))| count).min().unwrap_or(0);
    let rarest = lasting.filter(|&(_, &(count, ..))| count <= least + 1);
    let anchor = rarest.min_by_key(|&(_, &(_, first, _))| first).map(|(&site, _)| site);
    launches().filter(|(_, call)| Some(call.site) == anchor).map(|(index, _)| index).collect()
}

/// A union-find of labels, in which each set is named by its least label.
#[derive(Default)]
struct UnionFind(FxHashMap<Site, Site>);

impl UnionFind {
    fn of(&mut self, label: Site) -> Site {
        let head = std::iter::successors(Some(label), |it| self.0.get(it).copied()).last();
        let head = head.unwrap_or(label);
        if head != label {
            self.0.insert(label, head);
        }
        head
    }

    fn join(&mut self, one: Site, other: Site) {
        let (one, other) = (self.of(one), self.of(other));
        if one != other {
            self.0.insert(one.max(other), one.min(other));
        }
    }
}
