//! The host callbacks that have been launched and have not yet run.
//!
//! A callback holds its place in program order open until it has run, so that the copies which it
//! makes can be put there. It also acts as two queries of its stream, which begin at its launch.

use std::collections::{BTreeMap, VecDeque};

use npusan_activity::limit::Overflows;
use npusan_activity::{
    Accesses, CallbackRun, GraphId, Kind, Launch, Replay, Scope, StreamId, limit,
};
use rustc_hash::FxHashMap;

use crate::output::{Output, Provenance, Ticket};

limit!(FUNCTIONS = "callback functions": 64, "distinct host callbacks of a process",
    Hides("Further ones are not probed, and their launch counts as a sync of the stream"));
limit!(HELD = "pending callbacks": 1024, "launches and replays that wait for their callbacks",
    Hides("The launch of a further callback counts as a sync of its stream"));
limit!(AWAITED = "awaited callbacks": 1 << 17, "runs of callbacks that are still to come",
    Hides("The launch of a further callback counts as a sync of its stream"));
limit!(CAPTURED = "captured callbacks": 16384, "callbacks in one graph",
    Refuses("The copies of further ones can give only warnings"));
limit!(GRAPHS = "graphs with callbacks": 4096, "graphs that hold callbacks",
    Refuses("The copies of their callbacks can give only warnings"));

/// How long all that follows a callback waits for it to start.
const START_NS: u64 = 10_000_000_000;

/// A function and its argument, which is all that shows when a callback starts.
pub type Call = (u64, u64);

#[derive(Clone, Copy)]
pub struct Callback {
    pub call: Call,
    /// Its `Launch::id`.
    pub launch: u64,
}

/// A launch or a replay whose place stays open until its callbacks have run.
struct Held {
    ticket: Ticket,
    stream: StreamId,
    provenance: Provenance,
    unfinished: usize,
    /// Whether each `Query` is open.
    asked: [bool; 2],
}

/// What the host learns from a callback that is not in a graph.
#[derive(Clone, Copy)]
enum Query {
    /// It has started, so the work before it is done.
    Started,
    /// It has made a copy, so that is done too.
    Copied,
}

/// The runs of one call that are to come, in the order launched.
#[derive(Default)]
struct Awaited {
    runs: VecDeque<CallbackRun>,
    /// They are on several streams, or one may have started unseen, so the next may be any.
    ambiguous: bool,
    /// The last of them was launched before its function was probed.
    unprobed: bool,
}

/// What one thread has to do with callbacks.
#[derive(Default)]
pub struct CallbackThread {
    /// It has been seen to start one, and has not yet gone back to the program.
    runs_callbacks: bool,
    running: Option<CallbackRun>,
}

impl CallbackThread {
    pub fn runs_callbacks(&self) -> bool {
        self.runs_callbacks
    }

    /// The thread goes back to the program. Tells whether it had run a callback.
    pub fn leave(&mut self) -> bool {
        std::mem::take(&mut self.runs_callbacks)
    }
}

#[derive(Default)]
pub struct Callbacks {
    /// When each function's probe went live.
    functions: FxHashMap<u64, Option<u64>>,
    /// The functions for which no probe has been asked yet.
    new: Vec<u64>,
    /// A thread that names a new function is stopped until that is probed.
    can_hold: bool,
    /// By the id of the launch or the replay.
    held: BTreeMap<u64, Held>,
    awaited: FxHashMap<Call, Awaited>,
    /// The sum over all that are held.
    unfinished: usize,
    /// The callbacks of the open captures, each with the origin of its capture.
    capturing: Vec<(StreamId, Callback)>,
    graphs: FxHashMap<GraphId, Vec<Callback>>,
}

impl Callbacks {
    pub fn new(can_hold: bool) -> Self {
        Self { can_hold, ..Self::default() }
    }

    pub fn name_function(&mut self, function: u64, overflows: &mut Overflows) {
        if !self.functions.contains_key(&function)
            && overflows.admit(&FUNCTIONS, self.functions.len())
        {
            self.functions.insert(function, None);
            self.new.push(function);
        }
    }

    pub fn take_new(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.new)
    }

    pub fn probed(&mut self, function: u64, time: u64) {
        self.functions.insert(function, Some(time));
    }

    pub fn all_probed(&self) -> bool {
        !FUNCTIONS.is_reached(self.functions.len()) && self.functions.values().all(Option::is_some)
    }

    pub fn capture(&mut self, origin: StreamId, callback: Callback) {
        if !CAPTURED.is_reached(self.capturing.len()) {
            self.capturing.push((origin, callback));
        }
    }

    /// A capture has ended, and has given `graph` unless it failed.
    pub fn end_capture(&mut self, origin: StreamId, graph: Option<GraphId>) {
        let own = self.capturing.extract_if(.., |(capture, _)| *capture == origin);
        let callbacks: Vec<_> = own.map(|(_, callback)| callback).collect();
        let Some(graph) = graph else { return };
        self.graphs.remove(&graph);
        if !callbacks.is_empty() {
            GRAPHS.insert(&mut self.graphs, graph, callbacks);
        }
    }

    pub fn forget_graph(&mut self, graph: GraphId) {
        self.graphs.remove(&graph);
    }

    /// Whether one more launch can be held. If not, that launch is counted.
    pub fn has_room(&self, overflows: &mut Overflows) -> bool {
        overflows.admit(&HELD, self.held.len()) && overflows.admit(&AWAITED, self.unfinished)
    }

    /// Emits the launch of a callback between the starts of its two queries.
    pub fn launch(&mut self, launch: Launch, call: Call, provenance: Provenance, out: &mut Output) {
        let (id, stream, ticket) = (launch.id, launch.stream, out.reserve());
        let begin = || Kind::SyncBegin(Scope::Stream(stream));
        out.add_at(ticket, query_provenance(provenance, id, Query::Started), begin());
        out.add_at(ticket, provenance, Kind::Launch(launch));
        out.add_at(ticket, query_provenance(provenance, id, Query::Copied), begin());
        let held = Held { ticket, stream, provenance, unfinished: 1, asked: [true; 2] };
        self.hold(id, held, &[Callback { call, launch: id }]);
        if !self.is_probed(call.0, provenance.time) {
            self.answer(id, Query::Started, true, out);
        }
    }

    /// Emits a replay, at a place that stays open until the graph's callbacks have run.
    pub fn replay(&mut self, replay: Replay, provenance: Provenance, out: &mut Output) {
        let fits = |callbacks: &&Vec<Callback>| {
            !HELD.is_reached(self.held.len())
                && !AWAITED.is_passed((self.unfinished + callbacks.len()) as u64)
        };
        let Some(callbacks) = self.graphs.get(&replay.graph).filter(fits).cloned() else {
            return out.push(provenance, Kind::Replay(replay));
        };
        let (id, stream, ticket) = (replay.id, replay.stream, out.reserve());
        out.add_at(ticket, provenance, Kind::Replay(replay));
        let unfinished = callbacks.len();
        self.hold(
            id,
            Held { ticket, stream, provenance, unfinished, asked: [false; 2] },
            &callbacks,
        );
    }

    /// `thread` enters a callback's function. Gives the run that this is, if that can be told.
    pub fn start(
        &mut self,
        call: Call,
        thread: &mut CallbackThread,
        out: &mut Output,
    ) -> Option<CallbackRun> {
        self.end_run(thread, out);
        thread.runs_callbacks = true;
        let awaited = self.awaited.get_mut(&call)?;
        let ambiguous = awaited.ambiguous;
        let candidates: Vec<_> =
            awaited.runs.iter().take(if ambiguous { HELD.size } else { 1 }).copied().collect();
        thread.running = awaited.runs.pop_front();
        if awaited.runs.is_empty() {
            self.awaited.remove(&call);
        }
        for run in candidates {
            self.answer(run.replay, Query::Started, true, out);
        }
        if ambiguous {
            self.end_run(thread, out);
        }
        thread.running
    }

    pub fn end_run(&mut self, thread: &mut CallbackThread, out: &mut Output) {
        let Some(ended) = thread.running.take() else { return };
        let Some(held) = self.held.get_mut(&ended.replay) else { return };
        held.unfinished -= 1;
        self.unfinished -= 1;
        if held.unfinished == 0 {
            self.close(ended.replay, out);
        }
    }

    /// The run that `thread` is in, if its place is still open.
    pub fn run_on(&self, thread: &CallbackThread, out: &mut Output) -> Option<CallbackRun> {
        let run = thread.running.or_else(|| self.only_unprobed())?;
        out.activities_at(self.held.get(&run.replay)?.ticket).map(|_| run)
    }

    /// Adds a blocking copy to the launch or the replay of `run`.
    pub fn add_copy(
        &mut self,
        run: CallbackRun,
        accesses: Accesses,
        download: Option<(Provenance, Kind)>,
        out: &mut Output,
    ) {
        let Some(&Held { ticket, .. }) = self.held.get(&run.replay) else { return };
        let mut kinds = out.activities_at(ticket).into_iter().flatten().map(|it| &mut it.kind);
        match kinds.find(|kind| matches!(kind, Kind::Launch(_) | Kind::Replay(_))) {
            Some(Kind::Launch(launch)) => launch.accesses.extend(accesses),
            Some(Kind::Replay(replay)) => match replay.callbacks.last_mut() {
                Some((node, known)) if *node == run.launch => known.extend(accesses),
                _ => replay.callbacks.push((run.launch, accesses)),
            },
            _ => {}
        }

        if let Some((provenance, download)) = download {
            out.add_at(ticket, provenance, download);
        }
        self.answer(run.replay, Query::Copied, true, out);
    }

    /// A sync that began at `time` has succeeded, so the callbacks before it have run.
    pub fn synced(&mut self, scope: Scope, time: u64, out: &mut Output) {
        let covered = |held: &Held| match scope {
            Scope::Stream(stream) => held.stream == stream,
            Scope::Context(_) => true,
            Scope::Event(_) | Scope::Graph(_) => false,
        };
        self.release(|held| held.provenance.time < time && covered(held), out);
    }

    /// Stops waiting for the callbacks that should have started by `now`.
    pub fn expire(&mut self, now: u64, out: &mut Output) {
        self.release(|held| now.saturating_sub(held.provenance.time) > START_NS, out);
    }

    pub fn release_all(&mut self, out: &mut Output) {
        self.release(|_| true, out);
    }

    /// Whether a start of `function` after `time` will be seen.
    fn is_probed(&self, function: u64, time: u64) -> bool {
        match self.functions.get(&function) {
            Some(Some(live)) => *live <= time,
            _ => self.can_hold && self.new.contains(&function),
        }
    }

    /// The one callback that is to come, if its start cannot be seen.
    fn only_unprobed(&self) -> Option<CallbackRun> {
        let ((function, _), awaited) =
            self.awaited.iter().next().filter(|_| self.unfinished == 1)?;
        let in_no_file = self.functions.get(function).is_none_or(Option::is_none);
        awaited.runs.front().copied().filter(|_| awaited.unprobed || in_no_file)
    }

    fn hold(&mut self, id: u64, held: Held, callbacks: &[Callback]) {
        for &Callback { call, launch } in callbacks {
            let unprobed = !self.is_probed(call.0, held.provenance.time);
            let awaited = self.awaited.entry(call).or_default();
            let last = awaited.runs.back().and_then(|last| self.held.get(&last.replay));
            awaited.ambiguous |=
                awaited.unprobed || last.is_some_and(|last| last.stream != held.stream);
            awaited.unprobed = unprobed;
            awaited.runs.push_back(CallbackRun { launch, replay: id });
        }
        self.unfinished += held.unfinished;
        self.held.insert(id, held);
    }

    fn answer(&mut self, id: u64, query: Query, done: bool, out: &mut Output) {
        if let Some(held) = self.held.get_mut(&id)
            && std::mem::take(&mut held.asked[query as usize])
        {
            out.push(query_provenance(held.provenance, id, query), Kind::SyncEnd { done });
        }
    }

    fn release(&mut self, ended: impl Fn(&Held) -> bool, out: &mut Output) {
        let ids: Vec<u64> =
            self.held.iter().filter(|(_, held)| ended(held)).map(|(id, _)| *id).collect();
        if ids.is_empty() {
            return;
        }
        ids.into_iter().for_each(|id| self.close(id, out));
        self.awaited.retain(|_, awaited| {
            awaited.runs.retain(|run| self.held.contains_key(&run.replay));
            !awaited.runs.is_empty()
        });
    }

    /// A callback that has not been seen to start may do so at any moment from now on.
    fn close(&mut self, id: u64, out: &mut Output) {
        self.answer(id, Query::Started, true, out);
        self.answer(id, Query::Copied, false, out);
        if let Some(held) = self.held.remove(&id) {
            self.unfinished -= held.unfinished;
            out.close(held.ticket);
        }
    }
}

/// The checker pairs `SyncBegin` with `SyncEnd` by thread. Many of these queries are open at once, so
/// each gets a made-up thread id with bit 31 set, which no real thread has.
fn query_provenance(launched: Provenance, id: u64, query: Query) -> Provenance {
    Provenance { thread: 1 << 31 | (id as u32) << 1 | query as u32, ..launched }
}
