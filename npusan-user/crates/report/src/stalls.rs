//! The threads that have been inside one call for too long, with all that can explain it.

use std::collections::VecDeque;
use std::sync::Arc;

use npusan_activity::{self as activity, Activity, Kind, ProcessId, StackId, limit};
use npusan_check::{Checker, Place};
use npusan_observe::ranks::{self, Position, Ranks, State};
use npusan_observe::units::duration;
use serde::Serialize;

use crate::describe::{Definitions, Describer};
use crate::site::{Frame, Process, Site, Stream};
use crate::suspects::{Suspect, suspects};

limit!(STALLS = "stalls": 64, "stalls in a report",
    Detail("The oldest that has ended makes room. If none has, further ones are left out"));

/// Its details are those of the moment at which it was found.
#[derive(Clone, Debug, Serialize)]
pub struct Stall {
    pub pid: u32,
    pub process: Process,
    pub call: String,
    /// The stream that the call is about.
    pub on: Option<Stream>,
    #[serde(flatten)]
    pub site: Site,
    pub waited_ns: u64,
    /// The call's start was not seen, so it has lasted longer than `waited_ns`.
    pub began_unseen: bool,
    /// The thread was still waiting when the report was made.
    pub ongoing: bool,
    /// The work that was not yet known to be done.
    pub pending: Vec<Suspect>,
    pub pending_omitted: u64,
    pub unmet_waits: Vec<UnmetWait>,
    /// The ranks of its job on this node. There are none if it is alone.
    pub ranks: Arc<[Rank]>,
    pub threads: Arc<[Thread]>,
}

/// A stream waits for an event or a value that nothing has recorded.
#[derive(Clone, Debug, Serialize)]
pub struct UnmetWait {
    #[serde(flatten)]
    pub stream: Stream,
    #[serde(flatten)]
    pub site: Site,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    pub pid: u32,
    pub title: String,
    pub rank: Option<u32>,
    pub state: &'static str,
    /// Where it stands.
    pub line: Option<Frame>,
    /// There is no count unless npusan saw the collectives of all ranks from the same point on.
    pub collectives: Option<u64>,
    pub last_collective: Option<Collective>,
    pub differs: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Collective {
    pub name: String,
    pub bytes: u64,
    pub line: Option<Frame>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Thread {
    pub thread: u32,
    pub name: String,
    /// The call in which it waits for the device.
    pub call: Option<String>,
    pub python_stack: Vec<Frame>,
    pub native_stack: Vec<Frame>,
}

#[derive(Default)]
pub struct Stalls {
    ranks: Ranks,
    /// Each is kept with its process and the time at which its call began.
    seen: VecDeque<(ProcessId, u64, Stall)>,
}

impl Stalls {
    /// Gives the stall that `activity` announces, if it does.
    #[inline]
    pub fn observe(
        &mut self,
        activity: &Activity,
        definitions: &Definitions,
        checker: &Checker,
    ) -> Option<&Stall> {
        self.ranks.observe(activity, &definitions.catalog);
        match activity.kind {
            Kind::Stall(stall) => return self.begin(activity, stall, definitions, checker),
            Kind::StallEnd => self.update(activity, Some(activity.thread), false),
            Kind::End { exited } => self.update(activity, None, !exited),
            _ => {}
        }
        None
    }

    fn begin(
        &mut self,
        &Activity { time, process: id, thread, stack, .. }: &Activity,
        activity::Stall { call, stream, waited_ns, began_unseen }: activity::Stall,
        definitions: &Definitions,
        checker: &Checker,
    ) -> Option<&Stall> {
        if STALLS.is_reached(self.seen.len()) {
            let ended = self.seen.iter().position(|(.., stall)| !stall.ongoing)?;
            self.seen.remove(ended);
        }
        let describer = Describer { definitions, process: id };
        let (pending, pending_omitted) = suspects(checker.pending(id), stream, &describer);
        let unmet = |(stream, place)| UnmetWait {
            stream: describer.stream(Some(stream)),
            site: describer.site(place),
        };
        let positions = self.ranks.positions(id, &definitions.catalog);
        let (process, began) =
            (Process::new(id, &definitions.catalog), time.saturating_sub(waited_ns));
        let stall = Stall {
            pid: process.pid,
            process,
            call: describer.operator(call),
            on: stream.map(|stream| describer.stream(Some(stream))),
            site: describer.site(Place { time: began, thread, stack }),
            waited_ns,
            began_unseen,
            ongoing: true,
            pending,
            pending_omitted,
            unmet_waits: checker.unmet_waits(id).into_iter().map(unmet).collect(),
            ranks: positions.iter().map(|position| Rank::new(position, &describer)).collect(),
            threads: self.ranks.threads(id).iter().map(|it| Thread::new(it, &describer)).collect(),
        };
        self.seen.push_back((id, began, stall));
        self.seen.back().map(|(.., stall)| stall)
    }

    /// Brings the stalls of one thread, or of all, up to the time of `activity`.
    fn update(&mut self, activity: &Activity, thread: Option<u32>, ongoing: bool) {
        for (process, began, stall) in &mut self.seen {
            let is_its_thread = thread.is_none_or(|thread| thread == stall.site.thread);
            if *process == activity.process && is_its_thread && stall.ongoing {
                stall.waited_ns = stall.waited_ns.max(activity.time.saturating_sub(*began));
                stall.ongoing = ongoing;
            }
        }
    }

    pub fn list(&self) -> Vec<Stall> {
        self.seen.iter().map(|(.., stall)| stall.clone()).collect()
    }

    /// Whether an earlier stall is going on in the same call and line as the latest one.
    pub fn latest_has_a_twin(&self) -> bool {
        let mut stalls = self.seen.iter().rev().map(|(.., stall)| stall);
        stalls.next().is_some_and(|latest| stalls.any(|it| it.ongoing && it.is_twin_of(latest)))
    }
}

impl Stall {
    pub fn headline(&self) -> String {
        let on = self.on.as_ref().map(|stream| format!(" on {stream}")).unwrap_or_default();
        let verb = if self.ongoing { "has waited" } else { "waited" };
        let at_least = if self.began_unseen { "at least " } else { "" };
        let (who, waited) = (self.process.label(), duration(self.waited_ns));
        format!("pid {who} {verb} in {}{on} for {at_least}{waited}", self.call)
    }

    /// The headline, with the line.
    pub fn brief(&self) -> String {
        self.headline() + &self.site.brief().map(|line| format!(" at {line}")).unwrap_or_default()
    }

    pub(crate) fn is_twin_of(&self, other: &Self) -> bool {
        self.call == other.call && self.site.frame() == other.site.frame()
    }

    /// Names the ranks that differ from the others, if any do.
    pub(crate) fn odd_ranks(&self) -> Option<String> {
        let odd = self.ranks.iter().filter(|rank| rank.differs);
        let odd: Vec<_> = odd.map(|it| crate::site::label(it.pid, &it.title, it.rank)).collect();
        let verb = if odd.len() == 1 { "differs" } else { "differ" };
        (!odd.is_empty()).then(|| format!("{} {verb} from the others", odd.join(" and ")))
    }
}

impl UnmetWait {
    pub(crate) fn label(&self) -> String {
        format!("{} waits here for a record that has not come", self.stream)
    }
}

impl Rank {
    fn new(position: &Position, describer: &Describer) -> Self {
        let catalog = &describer.definitions.catalog;
        let Process { pid, title, rank, .. } = Process::new(position.process, catalog);
        let line = |stack: StackId| catalog.culprit(stack).map(Frame::new);
        Self {
            pid,
            title,
            rank,
            state: match position.state {
                State::Exited => "exited",
                State::Busy => "busy",
                State::Idle => "idle",
                State::Waiting => "waiting",
            },
            line: line(position.stack),
            collectives: position.collectives,
            last_collective: position.last.map(|last| Collective {
                name: describer.operator(last.name),
                bytes: last.bytes,
                line: line(last.stack),
            }),
            differs: position.differs,
        }
    }
}

impl Thread {
    fn new(thread: &ranks::Thread, describer: &Describer) -> Self {
        let frames = |stack| describer.definitions.catalog.stack(stack).map(Frame::new).collect();
        Self {
            thread: thread.id,
            name: describer.name(thread.name).unwrap_or_default(),
            call: describer.name(thread.call),
            python_stack: frames(thread.python),
            native_stack: frames(thread.native),
        }
    }

    pub(crate) fn heading(&self) -> String {
        let call = self.call.as_ref().map(|call| format!(", waiting in {call}"));
        format!("thread {} ({}){}", self.thread, self.name, call.unwrap_or_default())
    }
}
