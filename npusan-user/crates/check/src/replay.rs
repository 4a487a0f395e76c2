//! A replay: the graph's plan, given to the lanes of the stream that replays it.

use std::rc::Rc;

use npusan_activity::{Accesses, CallbackRun, Gap, Replay};

use crate::clock::{Cause, Epoch, HiddenOrder, Lane};
use crate::finding::Node;
use crate::graph::{Graph, OpaqueGraphs, PlanStep};
use crate::interval::{Handling, Interval, Task};
use crate::launch::is_remembered;
use crate::memory::Run;
use crate::order::Signalled;
use crate::results::Results;
use crate::usage::Source;

/// Issues the replay of a graph whose capture was not wholly seen, and gives the point where it ends.
pub fn opaque(
    replay: &Replay,
    source: Source,
    graphs: &mut OpaqueGraphs,
    interval: &mut Interval,
    results: &mut Results,
) -> Epoch {
    results.coverage.count_replay(true);
    let lane = interval.lane(replay.stream);
    // It may hold records and waits of flags, as well as work.
    let ends_old_wait =
        interval.events().0.uses_signals() && !interval.syncs().has_replayed(replay.graph);
    interval.append(
        lane,
        Task::Signal(Signalled { ends_old_wait, ..Signalled::default() }),
        results,
    );
    interval.schedule().wait_unseen(lane, Cause::InOpaqueGraph);
    interval.schedule().distrust_signals();
    let memory = interval.memory_mut();
    let part = graphs.part(replay.graph, |access| memory.footprint(access, results.overflows()));
    interval.append(lane, Task::RunOpaque(source, part), results);
    let end = finish(replay, lane, interval);
    interval.host().uploads().distrust_until(end);
    end
}

/// Issues the replay of a known graph, and gives the point where it ends.
pub fn known(
    graph: &Rc<Graph>,
    replay: &Replay,
    source: Source,
    interval: &mut Interval,
    results: &mut Results,
) -> Epoch {
    let lane = interval.lane(replay.stream);
    let writes_host_unseen = count(graph, interval, results);
    follow_plan(graph, replay, source, lane, interval, results);
    if graph.is_forked() {
        interval.append(lane, Task::Recheck(graph.clone()), results);
    }
    let end = finish(replay, lane, interval);
    if writes_host_unseen {
        interval.host().uploads().distrust_until(end);
    }
    end
}

fn finish(replay: &Replay, lane: Lane, interval: &mut Interval) -> Epoch {
    let now = interval.now();
    let end = interval.schedule().mark(lane, now);
    let at = end.at;
    if let Some(earlier) = interval.syncs().note_replay(replay.graph, end) {
        interval.lanes_mut().recycle(earlier);
    }
    at
}

/// Counts the graph's nodes. Returns whether they may write host memory that they do not name.
fn count(graph: &Graph, interval: &mut Interval, results: &mut Results) -> bool {
    let (coverage, mut writes_host_unseen, mut is_opaque) = (&mut results.coverage, false, false);
    for part in graph.parts() {
        part.count(interval.checks_races(), coverage);
        for (name, _) in part.gaps().filter(|(_, gap)| *gap == Gap::UnknownCall) {
            coverage.count_unordered(name);
        }
        part.filled().for_each(|span| interval.host().uploads().overwrite(span));
        writes_host_unseen |= part.writes_host_unseen();
        is_opaque |= part.is_unseen();
    }
    coverage.count_replay(is_opaque);
    writes_host_unseen
}

fn follow_plan(
    graph: &Rc<Graph>,
    replay: &Replay,
    source: Source,
    trunk: Lane,
    interval: &mut Interval,
    results: &mut Results,
) {
    let (now, issued) = (interval.now(), interval.tick());
    let copies = CallbackCopies::of(graph, replay);
    let (mut forks, mut marks) = (Vec::new(), Vec::new());
    for (number, &(branch, step)) in graph.plan().iter().enumerate() {
        let lane = if branch == 0 { trunk } else { fork(replay, branch, &mut forks, interval) };
        match step {
            PlanStep::Run(slot) => {
                if graph.part(slot).gaps().any(|(_, gap)| gap == Gap::UnknownCall) {
                    interval.order_unseen(lane);
                }
                let task = Task::Run { graph: graph.clone(), slot, source, issued };
                let at = interval.append(lane, task, results);
                for copies in CallbackCopies::in_slot(&copies, slot) {
                    let (part, hidden_order) = (graph.part(slot), HiddenOrder::default());
                    let run = Run { part, at, stream: replay.stream, replay: now, hidden_order };
                    issue_copies(&run, copies, interval, results);
                }
            }
            PlanStep::Mark => marks.push((number, interval.schedule().mark(lane, now))),
            PlanStep::After(step) => {
                if let Ok(found) = marks.binary_search_by_key(&step, |(number, _)| *number) {
                    interval.schedule().wait_for(lane, marks[found].1.clone(), None);
                }
            }
            PlanStep::External(call) => {
                let (graph, graph_number) = graph.name();
                let node = Node { graph, graph_number, index: 0, replay: Some(now) };
                interval.order(lane, call, Some(node), results);
            }
            PlanStep::Callback { launch, blocks } => {
                interval.queue_callback(CallbackRun { launch, replay: replay.id }, lane, blocks);
            }
        }
    }
    let schedule = interval.schedule();
    for fork in forks {
        let end = schedule.mark(fork, now);
        schedule.wait_for(trunk, end, None);
    }
    marks.into_iter().for_each(|(_, mark)| schedule.lanes_mut().recycle(mark));
}

/// The lane of one of a replay's other branches, which is added to `forks`.
fn fork(replay: &Replay, branch: u32, forks: &mut Vec<Lane>, interval: &mut Interval) -> Lane {
    let lanes = interval.lanes_mut();
    let lane =
        lanes.find(replay.stream, branch).unwrap_or_else(|| lanes.open(replay.stream, branch));
    if !forks.contains(&lane) {
        forks.push(lane);
    }
    lane
}

/// The copies that one callback node has made in one replay.
struct CallbackCopies<'a> {
    /// The slot of the node's part, and the node's index in that part.
    slot: usize,
    node: usize,
    launch: u64,
    accesses: &'a Accesses,
}

impl<'a> CallbackCopies<'a> {
    /// Those of all nodes, in the order of the graph.
    fn of(graph: &Graph, replay: &'a Replay) -> Vec<Self> {
        let place = |(launch, accesses): &'a (u64, Accesses)| {
            let (slot, node) = graph.callback(*launch)?;
            Some(Self { slot, node, launch: *launch, accesses })
        };
        let mut all: Vec<_> = replay.callbacks.iter().filter_map(place).collect();
        all.sort_by_key(|copies| (copies.slot, copies.node));
        all
    }

    fn in_slot(all: &[Self], slot: usize) -> &[Self] {
        &all[all.partition_point(|it| it.slot < slot)..all.partition_point(|it| it.slot <= slot)]
    }
}

/// The copies that a callback made in this replay are ordinary uses, at its node's place.
fn issue_copies(
    run: &Run,
    copies: &CallbackCopies,
    interval: &mut Interval,
    results: &mut Results,
) {
    let CallbackCopies { node, launch, accesses, .. } = *copies;
    let Some(kind) = run.part.node(node).filter(|own| own.id == launch).map(|own| own.kind) else {
        return;
    };
    for access in accesses {
        if let Some(footprint) = interval.memory_mut().footprint(access, results.overflows()) {
            let remembered = is_remembered(kind, footprint.start, interval);
            interval.issue(
                run.use_by(node, footprint),
                Handling { remembered, may_be_input: false },
                results,
            );
        }
    }
}
