//! A replay: the graph's plan, given to the lanes of the stream that replays it.

use std::rc::Rc;

use npusan_activity::{Accesses, NameId, Replay, StreamId};

use super::capture::Step;
use super::part::Part;
use super::runs::Run;
use super::store::Graph;
use crate::clock::{Gates, Lane, Opener, Seq, Stamp};
use crate::coverage::OPAQUE;
use crate::ledger::Ledger;
use crate::process::Process;
use crate::schedule::Op;
use crate::verdict::{Against, Case};
use crate::{FindingKind, Place};

/// Of one run's touches that conflict with something, how many are reported.
const MAX_CONFLICTS: usize = 64;

/// One replay of a graph that is known.
pub struct Launched {
    graph: Rc<Graph>,
    stream: StreamId,
    place: Place,
    issued: Seq,
}

impl Launched {
    /// The part is the slot's present one: an update can overtake a replay that is held.
    fn run(&self, at: Stamp, slot: usize, gates: Gates) -> Run {
        let part = self.graph.slots[slot].part.borrow().clone();
        Run { part, at, stream: self.stream, replay: self.place, gates }
    }
}

impl Process {
    pub(crate) fn replay(&mut self, replay: &Replay, out: &mut Ledger) {
        // A graph within a graph.
        if self.captures.diverts(replay.stream) {
            return self.captures.spoil(replay.stream);
        }
        let lane = self.lane(replay.stream, out);
        let start = self.stamp(lane);
        self.submit(start, Op::Launch, out);
        let writes_host_unseen = match self.graphs.get(replay.graph) {
            Some(graph) => self.replay_known(graph, replay, start, out),
            None => {
                out.coverage.count_gap(OPAQUE, 1);
                out.coverage.opaque_replays += 1;
                self.replayed_opaque = true;
                // It may hold records and waits of flags, as well as work.
                self.append(lane, Op::Announce, out);
                self.append(lane, Op::Gate(Opener::Signal), out);
                true
            }
        };
        let end = self.mark(lane, out);
        if writes_host_unseen {
            self.uploads.distrust_until(end.at);
        }
        self.recent.push(end.at, self.source(NameId::NONE, Some(replay.stream)), None);
        if let Some(earlier) = self.replay_ends.note(replay.graph, end) {
            self.order.recycle(earlier);
        }
    }

    /// Returns whether the graph may write host memory that its nodes do not name.
    fn replay_known(
        &mut self,
        graph: Rc<Graph>,
        replay: &Replay,
        start: Stamp,
        out: &mut Ledger,
    ) -> bool {
        let mut writes_host_unseen = false;
        for part in graph.parts() {
            self.count_part(&part, out);
            part.filled.iter().for_each(|span| self.uploads.overwrite(*span));
            writes_host_unseen |= part.writes_host_unseen || part.content.nodes.is_empty();
        }
        let (stream, place) = (replay.stream, self.now);
        let launched = Rc::new(Launched { graph: graph.clone(), stream, place, issued: start.seq });
        let located = |(call, (id, _)): (usize, &(u64, _))| Some((*graph.callbacks.get(id)?, call));
        let mut calls: Vec<_> = replay.callbacks.iter().enumerate().filter_map(located).collect();
        calls.sort_unstable();

        let (mut forks, mut marks) = (Vec::new(), Vec::new());
        for (number, &(branch, step)) in graph.plan.iter().enumerate() {
            let lane = if branch == 0 { start.lane } else { self.fork(stream, branch, &mut forks) };
            match step {
                Step::Run(slot) => {
                    let at = self.stamp(lane);
                    self.submit(at, Op::Run { replay: launched.clone(), slot }, out);
                    let first = calls.partition_point(|((own, _), _)| *own < slot);
                    for &((_, node), call) in
                        calls[first..].iter().take_while(|own| own.0.0 == slot)
                    {
                        let run = launched.run(at, slot, Gates::default());
                        self.call_back(&run, node, &replay.callbacks[call], out);
                    }
                }
                Step::Mark => marks.push((number, self.mark(lane, out))),
                Step::After(step) => {
                    if let Ok(found) = marks.binary_search_by_key(&step, |(number, _)| *number) {
                        let mark = marks[found].1.clone();
                        self.append(lane, Op::After { mark, place: None }, out);
                    }
                }
                Step::External(ordering) => self.order_lane(lane, ordering, out),
            }
        }
        for fork in forks {
            let mark = self.mark(fork, out);
            self.append(start.lane, Op::After { mark, place: None }, out);
        }
        marks.into_iter().for_each(|(_, mark)| self.order.recycle(mark));
        if graph.forked {
            self.append(start.lane, Op::Recheck(graph), out);
        }
        writes_host_unseen
    }

    fn count_part(&self, part: &Part, out: &mut Ledger) {
        out.coverage.count_whole(part.whole, !self.races_off);
        part.gaps.iter().for_each(|(&what, &nodes)| out.coverage.count_gap(what, nodes));
        if part.content.nodes.is_empty() {
            out.coverage.count_gap(OPAQUE, 1);
        }
    }

    /// The lane of one of a replay's other branches, which is added to `forks`.
    fn fork(&mut self, stream: StreamId, branch: u32, forks: &mut Vec<Lane>) -> Lane {
        let info = self.stream(stream).info;
        let known = self.order.lane(stream, branch);
        let lane = known.unwrap_or_else(|| self.order.open(stream, branch, info));
        if !forks.contains(&lane) {
            forks.push(lane);
        }
        lane
    }

    /// The copies that a callback made in this replay are ordinary uses, at the node's place.
    fn call_back(&mut self, run: &Run, node: usize, call: &(u64, Accesses), out: &mut Ledger) {
        let (id, accesses) = call;
        let Some(node) = run.part.content.nodes.get(node).filter(|node| node.id == *id) else {
            return;
        };
        for access in accesses {
            if let Some(touch) = self.touch(access, out) {
                self.issue(run.use_by(node, touch, None), node.kind, out);
            }
        }
    }

    pub(crate) fn run(&mut self, at: Stamp, replay: &Launched, slot: usize, out: &mut Ledger) {
        let run = replay.run(at, slot, self.order.gates(at.lane));
        run.part.filled.iter().for_each(|span| self.signals.overwrite(*span));
        self.check_dangling(&run, replay.issued, out);
        self.check_mapped(&run, out);
        for index in self.conflicting_touches(&run, out) {
            self.check(&run.use_at(index), false, out);
        }
        self.runs.add(run, &mut out.coverage);
    }

    fn check_dangling(&mut self, run: &Run, issued: Seq, out: &mut Ledger) {
        let touches = run.part.touches();
        let dangling = run.part.dangling.borrow();
        let mut overtaken = false;
        for (index, block) in dangling.iter() {
            if touches[*index].freed.get() > issued {
                overtaken = true;
            } else {
                let (used, against) = (&run.use_at(*index), Against::Freed(block));
                let kind = FindingKind::UseAfterFree;
                self.report(Case { kind, doubt: None, used, against }, out);
            }
        }
        // Freed while the replay was held, which is no different from any other held use.
        if overtaken {
            for index in (0..touches.len()).filter(|&index| touches[index].freed.get() > issued) {
                self.access(run.use_at(index), true, out);
            }
        }
    }

    /// A pool's blocks outlive their frees for a graph, but not the release of the pool's memory.
    fn check_mapped(&mut self, run: &Run, out: &mut Ledger) {
        let part = &run.part;
        if part.mapped_at.get() >= self.blocks.last_return {
            return;
        }
        let mut gone = Vec::new();
        for returned in part.spans.iter().flat_map(|span| self.blocks.returned_within(*span)) {
            part.each_touch(returned, &mut |index| gone.push(index));
        }
        match gone.into_iter().min() {
            Some(first) => _ = self.uses_freed_memory(&run.use_at(first), out),
            None => part.mapped_at.set(self.blocks.last_return),
        }
    }

    /// The part's first touch in conflict with each use, and each graph, not ordered before it.
    fn conflicting_touches(&mut self, run: &Run, out: &mut Ledger) -> Vec<usize> {
        let (part, view) = (&run.part, self.order.view(run.at.lane));
        let mut found = Vec::new();
        self.runs.compare(run, view, &mut found, &mut out.coverage);
        // Start from whichever is less: the work that could conflict, or the part's own memory.
        let recent = self.order.unordered_spans(run.at.lane, part.spans.len());
        for span in recent.as_ref().unwrap_or(&part.spans) {
            for old in self.shadow.uses(*span).filter(|old| !old.hidden && !view.covers(old.stamp))
            {
                let (mut first, private) =
                    ([None; 2], old.graph.as_ref().and_then(|own| own.private));
                part.each_conflict(&old.touch, private, &mut out.coverage, |index| {
                    part.note_conflict(&mut first, index, &old.touch);
                });
                found.extend(first.into_iter().flatten());
            }
        }
        found.retain(|&index| part.touches()[index].freed.get() == 0);
        found.sort_unstable();
        found.dedup();
        found.truncate(MAX_CONFLICTS);
        found
    }

    /// Makes the touch at `index` of a run ordinary history, if it may still be running.
    pub(super) fn restore(&mut self, run: &Run, index: usize, out: &mut Ledger) {
        if !self.order.host.covers(run.at) && run.part.touches()[index].freed.get() == 0 {
            self.shadow.restore(&run.use_at(index), &self.order.host, &mut out.coverage);
            self.order.skip_log(run.at);
        }
    }

    pub(crate) fn restore_all_runs(&mut self, out: &mut Ledger) {
        for run in self.runs.take_all() {
            (0..run.part.touches().len()).for_each(|index| self.restore(&run, index, out));
        }
    }
}
