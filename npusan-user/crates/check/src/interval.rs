//! All that is known of a process between two cuts, and the checking of its work in turn.
//!
//! A cut replaces this value. Work is issued here in program order, and each piece is checked when
//! the schedule says that its turn has come: at once, unless its stream waits for a later record.

use std::rc::Rc;

use npusan_activity::{
    Asker, CallbackRun, EventId, Limit, NameId, ProcessId, Scope, Span, StreamId,
};

use crate::case::{Against, Case};
use crate::clock::{Cause, Epoch, Lane, Seq};
use crate::event_races::{self, FlagHistory, Updates};
use crate::finding::{EventRace, FindingKind, Node, Place};
use crate::frees::CoveredFrees;
use crate::graph::Graph;
use crate::host::HostBuffers;
use crate::memory::{Memory, Run};
use crate::order::{
    Callbacks, Events, FlagChange, HELD, Lanes, OrderingCall, PendingSync, Schedule, Signalled,
    Syncs,
};
use crate::part::Part;
use crate::results::Results;
use crate::static_inputs::StaticInputs;
use crate::unseen_work::{Unseen, UnseenWork};
use crate::usage::{InGraph, Source, Use};
use crate::verdict::{Ending, Excuses, Scene, Suspects};

/// Work that is checked when its lane reaches it.
pub enum Task {
    /// Starts a launch. Its uses follow, at the same epoch.
    Launch(Source, Option<Unseen>),
    Use(Box<Use>, Handling),
    /// Runs the part that is in this slot by then: an update can overtake a replay that is held.
    Run {
        graph: Rc<Graph>,
        slot: usize,
        source: Source,
        issued: u64,
    },
    /// Runs an opaque graph. The part stands for its pool, if that is known.
    RunOpaque(Source, Option<Rc<Part>>),
    /// Checks an updated graph against itself again.
    Recheck(Rc<Graph>),
    /// Comes just before the step that changes the flag, which the use stands for.
    ChangeFlag(FlagChange, Box<Use>),
    Signal(Signalled),
    BeginCollective,
    EndCollective,
}

/// What becomes of a use once it has been checked.
#[derive(Clone, Copy, Default)]
pub struct Handling {
    /// Later work is checked against it.
    pub remembered: bool,
    /// It writes a tensor that is old enough to be an opaque graph's input.
    pub may_be_input: bool,
}

pub struct Lifetimes<'a> {
    pub memory: &'a mut Memory,
    pub lanes: &'a mut Lanes,
    pub covered: &'a mut CoveredFrees,
}

pub struct HostScene<'a> {
    pub host: &'a mut HostBuffers,
    pub memory: &'a mut Memory,
    pub schedule: &'a mut Schedule<Task>,
}

pub struct Interval {
    process: ProcessId,
    /// Where the activity in hand happened.
    now: Place,
    races_off: bool,
    schedule: Schedule<Task>,
    events: Events,
    syncs: Syncs,
    callbacks: Callbacks,
    memory: Memory,
    host: HostBuffers,
    covered_frees: CoveredFrees,
    flag_history: FlagHistory,
    updates: Updates,
    unseen_work: UnseenWork,
    static_inputs: StaticInputs,
    excuses: Excuses,
    suspects: Suspects,
    /// What the checks have detected and `report` has not yet weighed.
    cases: Vec<Case>,
}

impl Interval {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            now: Place::default(),
            races_off: false,
            schedule: Schedule::new(Lanes::default()),
            events: Events::default(),
            syncs: Syncs::default(),
            callbacks: Callbacks::default(),
            memory: Memory::default(),
            host: HostBuffers::default(),
            covered_frees: CoveredFrees::default(),
            flag_history: FlagHistory::default(),
            updates: Updates::default(),
            unseen_work: UnseenWork::default(),
            static_inputs: StaticInputs::default(),
            excuses: Excuses::default(),
            suspects: Suspects::default(),
            cases: Vec::new(),
        }
    }

    /// Starts the next interval, which keeps only what a cut cannot make untrue.
    pub fn cut(&mut self) {
        let old = std::mem::replace(self, Self::new(self.process));
        (self.now, self.races_off, self.covered_frees) =
            (old.now, old.races_off, old.covered_frees);
        self.schedule = Schedule::new(old.schedule.into_lanes().after_cut());
        (self.events, self.memory) = (old.events.after_cut(), old.memory.after_cut());
        self.host = old.host.after_cut();
    }

    #[inline]
    pub fn begin_activity(&mut self, now: Place, results: &mut Results) {
        self.now = now;
        self.suspects.expire(now.time, self.schedule.lanes(), results);
    }

    /// Checks the held work that the activity has released. Names a limit that it has passed, which
    /// calls for a cut, since what does not fit may be an ordering.
    #[inline]
    pub fn end_activity(&mut self, results: &mut Results) -> Option<&'static Limit> {
        self.run_ready(results);
        let events = self.events.make_room(self.schedule.lanes().finished());
        events.or_else(|| self.schedule.passed_limit()).or_else(|| self.syncs.passed_limit())
    }

    pub fn now(&self) -> Place {
        self.now
    }

    pub fn switch_races_off(&mut self) {
        self.races_off = true;
    }

    pub fn checks_races(&self) -> bool {
        !self.races_off
    }

    pub fn lanes(&self) -> &Lanes {
        self.schedule.lanes()
    }

    pub fn lanes_mut(&mut self) -> &mut Lanes {
        self.schedule.lanes_mut()
    }

    pub fn lane(&mut self, stream: StreamId) -> Lane {
        self.schedule.lane(stream)
    }

    /// Gives the next place in program order.
    pub fn tick(&mut self) -> Seq {
        self.schedule.lanes_mut().tick()
    }

    pub fn unmet_waits(&self) -> Vec<(StreamId, Place)> {
        self.schedule.unmet_waits().collect()
    }

    pub fn schedule(&mut self) -> &mut Schedule<Task> {
        &mut self.schedule
    }

    pub fn events(&mut self) -> (&mut Events, &mut Schedule<Task>) {
        (&mut self.events, &mut self.schedule)
    }

    pub fn syncs(&mut self) -> &mut Syncs {
        &mut self.syncs
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// The memory, with the clocks and the record of covered frees that its rules need.
    pub fn lifetimes(&mut self) -> Lifetimes<'_> {
        let lanes = self.schedule.lanes_mut();
        Lifetimes { memory: &mut self.memory, lanes, covered: &mut self.covered_frees }
    }

    /// The host's buffers, with the history and the order that their rules need.
    pub fn host_scene(&mut self) -> HostScene<'_> {
        HostScene { host: &mut self.host, memory: &mut self.memory, schedule: &mut self.schedule }
    }

    pub fn host(&mut self) -> &mut HostBuffers {
        &mut self.host
    }

    /// The work at `download` writes `to`, where the host may poll it.
    pub fn note_download(&mut self, download: Epoch, to: Span) {
        if self.host.touches().note_download(
            download,
            to,
            self.schedule.lanes().view(download.lane),
        ) {
            self.excuses.note_pollable(download);
        }
    }

    /// Something other than the host's stores and value writes changes `span`, or it changes hands.
    pub fn overwrite(&mut self, span: Span) {
        self.host.uploads().overwrite(span);
        self.schedule.overwrite(span);
    }

    /// Gives `task` to the lane at `at`.
    #[inline]
    pub fn submit(&mut self, at: Epoch, task: Task, results: &mut Results) {
        if let Some(task) = self.schedule.offer(at, task) {
            self.execute(at, task, results);
        }
    }

    /// Gives `task` to the lane as its next step.
    pub fn append(&mut self, lane: Lane, task: Task, results: &mut Results) -> Epoch {
        let at = self.schedule.lanes_mut().next_epoch(lane);
        self.submit(at, task, results);
        at
    }

    /// Checks at once for a use of freed device memory. The race check runs when the lane reaches the
    /// use, which is later if the lane is held.
    #[inline]
    pub fn issue(&mut self, new: Use, handling: Handling, results: &mut Results) {
        if let Some(case) = self.memory.use_of_freed(&new) {
            return self.report([case], results);
        }
        if new.footprint.writes() {
            self.host.uploads().overwrite(new.footprint.hull);
        }
        if self.lanes().is_held(new.epoch.lane) {
            self.submit(new.epoch, Task::Use(Box::new(new), handling), results);
        } else {
            self.access(new, handling, results);
            self.weigh_cases(results);
        }
    }

    /// The host touches memory at once, which is work that unseen work could conflict with.
    pub fn begin_host_access(&mut self, at: Epoch, source: Source, results: &mut Results) {
        let view = self.schedule.lanes().view(Lane::HOST);
        self.unseen_work.note(at, source.site(), None, view, &mut results.coverage);
    }

    /// A call of which nothing is known may make its lane wait for anything, or the host for the lane.
    pub fn order_unseen(&mut self, lane: Lane) {
        let before = self.lanes().view(lane).own.clone();
        self.lanes_mut().add_maybe(Lane::HOST, &before);
        self.schedule.wait_unseen(lane, Cause::Anything);
    }

    /// `node` names the graph and its replay, if the call is a step of one.
    pub fn order(
        &mut self,
        lane: Lane,
        call: OrderingCall,
        node: Option<Node>,
        results: &mut Results,
    ) {
        if let Some(change) = self.events.flag_change(call, &mut self.schedule)
            && let Some(word) = self.memory.word(results.overflows())
        {
            let at = self.schedule.lanes_mut().next_epoch(lane);
            let stream = Some(self.lanes().stream(lane));
            let source = Source { op: NameId::NONE, stream, at: self.now, range: NameId::NONE };
            let graph = node.map(|node| Rc::new(InGraph { node, private: None }));
            let step = Box::new(Use { graph, ..Use::new(at, word, source) });
            self.submit(at, Task::ChangeFlag(change, step), results);
        }
        if let Some(signal) = self.events.apply(lane, call, self.now, &mut self.schedule) {
            self.append(lane, Task::Signal(signal), results);
        }
        self.run_ready(results);
    }

    /// `stream` has replaced the part `old`. That must not reach a replay that may still run `old`,
    /// and must come before any that is to run `new`.
    pub fn check_update(
        &mut self,
        stream: StreamId,
        old: &Part,
        new: &Part,
        results: &mut Results,
    ) {
        let lane = self.schedule.lane(stream);
        let Some(word) = self.memory.word(results.overflows()) else { return };
        let Some(node) = new.node(0).filter(|_| !old.is_unseen() && !self.lanes().is_held(lane))
        else {
            return;
        };
        let mut update =
            Use::new(self.schedule.lanes_mut().next_epoch(lane), word.clone(), node.source);
        update.hidden_order = self.schedule.lanes_mut().hidden_order(lane);
        let view = self.schedule.lanes().view(lane);
        for run in self.memory.history().runs_of(old).iter().filter(|run| !view.covers(run.at)) {
            let replay = run.use_by(0, word.clone());
            self.cases.push(event_races::case(
                EventRace::UpdateBeforeReplay,
                replay,
                update.clone(),
            ));
        }
        self.updates.note([old, new], update, view.finished, results.overflows());
        self.weigh_cases(results);
    }

    pub fn begin_sync(&mut self, scope: Scope) {
        self.syncs.begin(scope, self.now, &self.events, &mut self.schedule);
    }

    pub fn end_sync(&mut self, done: bool, results: &mut Results) {
        if let Some(sync) = self.syncs.end(self.now.thread).filter(|_| done) {
            self.complete(sync, results);
        }
    }

    pub fn note_framework_query(&mut self, event: EventId, asker: Asker, results: &mut Results) {
        let query = PendingSync::of_event(event, self.now, &self.events, &mut self.schedule);
        // If blocks change hands unseen, the reuse that this allows would look like a race.
        if !self.memory.checks_lifetimes() {
            return self.complete(query, results);
        }
        self.run_work_before(&query, results);
        query.complete_into(self.memory.queried_mut().by(asker));
    }

    /// Checks the held work that `sync` has seen finish.
    fn run_work_before(&mut self, sync: &PendingSync, results: &mut Results) {
        while sync.give_up_wait(&mut self.schedule) {
            self.run_ready(results);
        }
    }

    fn complete(&mut self, sync: PendingSync, results: &mut Results) {
        self.run_work_before(&sync, results);
        let of_context = sync.is_of_context();
        sync.complete(&mut self.schedule);
        if of_context {
            self.schedule.lanes_mut().add_maybe(Lane::HOST, self.callbacks.launched());
        }
        self.memory.history_mut().drop_finished_runs(self.schedule.lanes().finished());
        self.suspects.note_sync(self.now.thread, self.schedule.lanes(), results);
    }

    pub fn queue_callback(&mut self, run: CallbackRun, lane: Lane, blocks: bool) {
        self.host.touches().note_callback(self.schedule.lanes().view(lane));
        self.callbacks.queue(run, lane, blocks, self.now, &mut self.schedule);
    }

    pub fn begin_callback(&mut self, run: Option<CallbackRun>, results: &mut Results) {
        self.end_callback(results);
        if let Some(before) = self.callbacks.begin(self.now.thread, run) {
            self.complete(PendingSync::of_mark(before, self.now), results);
        }
    }

    pub fn end_callback(&mut self, results: &mut Results) {
        self.suspects.note_callback_end(self.now.thread, results);
        self.callbacks.end(self.now.thread);
    }

    /// Held work needs the frees that came after it, so it is checked before one is forgotten.
    pub fn make_room_for_free(&mut self, results: &mut Results) {
        while let Some(held) = self.schedule.oldest_held_task()
            && self.memory.blocks().expiring_free().is_some_and(|expiring| held <= expiring)
            && self.schedule.give_up_oldest()
        {
            results.overflows().count(&HELD, 1);
            self.run_ready(results);
        }
    }

    /// No record will be seen for the waits that are open, so the work behind them is checked now.
    pub fn give_up_waits(&mut self, results: &mut Results) {
        while self.schedule.give_up_oldest() {
            self.run_ready(results);
        }
    }

    pub fn close_suspects(&mut self, ending: Ending, results: &mut Results) {
        self.suspects.close(ending, self.schedule.lanes(), results);
    }

    /// A capture or an update ends on `stream`, and its beginning was missed. Some of what passed for
    /// work never ran, so only the conflicts that are known to lie elsewhere are reported.
    pub fn retract(&mut self, stream: StreamId, results: &mut Results) {
        let lane = self.schedule.lane(stream);
        self.suspects.retract(lane, self.schedule.lanes(), results);
    }

    #[inline]
    fn run_ready(&mut self, results: &mut Results) {
        while let Some((at, task)) = self.schedule.next_ready(results.overflows()) {
            self.execute(at, task, results);
        }
    }

    #[inline]
    fn execute(&mut self, at: Epoch, task: Task, results: &mut Results) {
        match task {
            Task::Launch(source, unseen) => {
                self.callbacks.note_launch(source.at.thread, at);
                self.begin_work(at, source, unseen, results);
            }
            Task::Use(new, handling) => self.access(*new, handling, results),
            Task::Run { graph, slot, source, issued } => {
                self.run_known(graph.part(slot), at, source, issued, results);
            }
            Task::RunOpaque(source, part) => self.run_opaque(part, at, source, results),
            Task::Recheck(graph) => graph.check_within(&mut self.cases, &mut results.coverage),
            Task::ChangeFlag(change, step) => self.change_flag(change, *step, results),
            Task::Signal(signal) => {
                let view = self.schedule.lanes().view(at.lane);
                self.excuses.note_signal(signal, view);
                self.suspects.note_signal(signal, view, results);
            }
            Task::BeginCollective => {
                self.excuses.begin_collective(self.schedule.lanes().view(at.lane))
            }
            Task::EndCollective => self.excuses.end_collective(at.lane, self.schedule.lanes_mut()),
        }
        self.weigh_cases(results);
    }

    /// The stream works again, so it is too late for it to wait for the uses of blocks that it freed.
    #[inline]
    fn begin_work(
        &mut self,
        at: Epoch,
        source: Source,
        unseen: Option<Unseen>,
        results: &mut Results,
    ) {
        self.schedule.lanes_mut().note_launch(at);
        let view = self.schedule.lanes().view(at.lane);
        self.unseen_work.note(at, source.site(), unseen, view, &mut results.coverage);
        let Some(stream) = source.stream else { return };
        for free in self.memory.pending_frees().take_before(stream, at.seq) {
            // A fork and join stays whole when the program moves to another main stream, as it does
            // after a warm-up: it syncs the old one, and the owner's next fork is from the new one.
            let is_forked_anew = view.host.covers(free.used.epoch)
                && self.schedule.lanes().last_wait(at.lane) > free.freed
                && self.covered_frees.is_forked_for(&free, &results.lines);
            if !self.covered_frees.judge(&free, view.own, &results.lines) && !is_forked_anew {
                self.cases.push(free.into_case(at));
            }
        }
    }

    /// Checks a use whose turn has come.
    #[inline]
    fn access(&mut self, mut new: Use, handling: Handling, results: &mut Results) {
        new.hidden_order = self.schedule.lanes_mut().hidden_order(new.epoch.lane);
        if new.footprint.writes() {
            self.schedule.overwrite(new.footprint.hull);
        }
        let (lanes, cases, overflows) =
            (self.schedule.lanes(), &mut self.cases, results.overflows());
        let belongs = !self.memory.blocks().freed_since(new.epoch.seq)
            || self.memory.catch_up_with_free(&mut new, lanes, cases, overflows);
        let view = lanes.view(new.epoch.lane);
        if handling.may_be_input {
            self.static_inputs.note_write(&new, view, cases);
        }
        if handling.remembered && belongs {
            self.memory.history_mut().record(&new, view, cases, overflows);
        } else {
            let mut found = Vec::new();
            self.memory.history().check(&new, view, &mut found, overflows);
            // A guarded use is over before its block's next owner begins, however late it is checked.
            let is_with_next_owner = |case: &Case| {
                case.kind == FindingKind::UseAfterFree && case.used.epoch == new.epoch
            };
            cases.extend(found.into_iter().filter(|case| belongs || !is_with_next_owner(case)));
        }
    }

    fn change_flag(&mut self, change: FlagChange, mut step: Use, results: &mut Results) {
        step.hidden_order = self.schedule.lanes_mut().hidden_order(step.epoch.lane);
        let view = self.schedule.lanes().view(step.epoch.lane);
        self.cases.extend(self.flag_history.note(change, step, view, results.overflows()));
    }

    fn start_run(&mut self, part: Rc<Part>, at: Epoch, source: Source) -> Run {
        let hidden_order = self.schedule.lanes_mut().hidden_order(at.lane);
        Run { part, at, stream: source.stream.unwrap_or_default(), replay: source.at, hidden_order }
    }

    fn run_known(
        &mut self,
        part: Rc<Part>,
        at: Epoch,
        source: Source,
        issued: u64,
        results: &mut Results,
    ) {
        let unseen = part.gaps().find_map(|(name, gap)| Unseen::of(name, gap));
        self.begin_work(at, source, unseen.or(part.is_unseen().then_some(Unseen::Graph)), results);
        self.note_fills(&part, at);
        let run = self.start_run(part, at, source);
        self.cases.extend(self.updates.check(&run, self.schedule.lanes().view(at.lane)));
        self.check_freed_blocks(&run, issued, results);
        let view = self.schedule.lanes().view(at.lane);
        self.memory.history_mut().run(run, view, &mut self.cases, results.overflows());
    }

    fn note_fills(&mut self, part: &Part, at: Epoch) {
        for span in part.filled() {
            self.schedule.overwrite(span);
            if self.host.touches().is_captured_download(span) {
                self.note_download(at, span);
            }
        }
    }

    /// Checks a run's accesses to memory that has been freed. Its replay was `issued` at that point.
    fn check_freed_blocks(&mut self, run: &Run, issued: u64, results: &mut Results) {
        let freed_while_held = |index: &usize| run.part.freed_at(*index) > Some(issued);
        let (overtaken, dangling): (Vec<_>, Vec<_>) =
            run.part.dangling().into_iter().partition(|(index, _)| freed_while_held(index));
        for (index, block) in dangling {
            let used = run.use_at(index);
            self.cases.push(Case::new(FindingKind::UseAfterFree, used, Against::Freed(block)));
        }
        // Memory that was freed while the replay was held is judged as any other held use's is.
        if !overtaken.is_empty() {
            let handling = Handling { remembered: true, may_be_input: false };
            for index in (0..run.part.access_count()).filter(freed_while_held) {
                self.access(run.use_at(index), handling, results);
            }
        }
        self.cases.extend(self.memory.replay_of_freed(run));
    }

    fn run_opaque(
        &mut self,
        part: Option<Rc<Part>>,
        at: Epoch,
        source: Source,
        results: &mut Results,
    ) {
        self.begin_work(at, source, Some(Unseen::Graph), results);
        let run = part.map(|part| self.start_run(part, at, source));
        let view = self.schedule.lanes().view(at.lane);
        self.static_inputs.note_replay(at, source, view, &mut self.cases);
        if let Some(run) = run {
            self.memory.history_mut().run(run, view, &mut self.cases, results.overflows());
        }
    }

    /// Makes findings, warnings or suspects of `cases`.
    pub fn report(&mut self, cases: impl IntoIterator<Item = Case>, results: &mut Results) {
        self.cases.extend(cases);
        self.weigh_cases(results);
    }

    #[inline]
    fn weigh_cases(&mut self, results: &mut Results) {
        if self.cases.is_empty() {
            return;
        }
        let (lanes, waits, blocks) =
            (self.schedule.lanes(), self.schedule.waits(), self.memory.blocks());
        let scene = Scene { process: self.process, now: self.now, lanes, waits, blocks };
        for case in self.cases.drain(..).filter(|_| !self.races_off) {
            self.suspects.report(&case, scene, &self.excuses, &self.callbacks, results);
        }
    }
}
