//! Whether something that npusan cannot see could have supplied a missing ordering.

use rustc_hash::FxHashMap;

use crate::case::{Against, Case};
use crate::clock::{Cause, Clock, Epoch, HiddenOrder, Lane, Seq, UnseenWait, View};
use crate::finding::{Place, Uncertainty};
use crate::lines::Lines;
use crate::order::{CallbackThread, Callbacks, Lanes, Signalled};
use crate::usage::Use;

/// What is still to be seen before a case can be called a finding.
#[derive(Default, PartialEq)]
pub struct Questions {
    /// Work, and a wait that may still be open. A signal after the work could be what ends the wait.
    pub waits: Vec<(Epoch, UnseenWait)>,
    /// The lanes that may be in a capture that began before the last cut.
    pub lanes: Vec<Lane>,
    /// A callback's thread, and work that it launched. If it waits for that work before it returns,
    /// the work comes before all that the callback holds up.
    pub callback: Option<(u32, Epoch)>,
}

impl Questions {
    pub fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.lanes.is_empty() && self.callback.is_none()
    }
}

pub enum Judgement {
    Proved,
    Pending(Questions),
    Unprovable(Uncertainty),
    Harmless,
}

/// What has been seen of the things that can order work without leaving a whole trace.
#[derive(Default)]
pub struct Excuses {
    /// Covers the work that comes before some signal.
    signalled: Clock,
    /// Covers the work that comes before a signal that could end a wait from before the last cut.
    before_first_signals: Clock,
    /// For each event from before the cut that was awaited and then recorded: `signalled`, as it
    /// was at that record.
    recorded: FxHashMap<Seq, Clock>,
    /// Covers the work that comes before some collective, which other ranks may thus know of.
    before_collectives: Clock,
    /// Covers each lane's latest download of a single word, which the host may poll.
    pollable: Clock,
}

impl Excuses {
    pub fn note_signal(&mut self, signal: Signalled, view: View) {
        self.signalled.join_seen(view.own);
        if signal.ends_old_wait {
            self.before_first_signals.join_seen(view.own);
        }
        if let Some(event) = signal.awaited_event {
            self.recorded.insert(event, self.signalled.clone());
        }
    }

    pub fn begin_collective(&mut self, view: View) {
        self.before_collectives.join_seen(view.own);
    }

    /// Another rank may enter this collective only after it has left an earlier one.
    pub fn end_collective(&self, lane: Lane, lanes: &mut Lanes) {
        lanes.add_maybe(lane, &self.before_collectives);
    }

    pub fn note_pollable(&mut self, download: Epoch) {
        self.pollable.advance(download);
    }

    /// Judges whether something unseen could have ordered the case, or may yet turn out to have.
    pub fn weigh(
        &self,
        case: &Case,
        lanes: &Lanes,
        callbacks: &Callbacks,
        lines: &Lines,
    ) -> Judgement {
        let (used, mut questions) = (&case.used, Questions::default());
        let mut could_precede = |work: &Use, later: &HiddenOrder| {
            self.could_precede(work, later, lanes, &mut questions)
        };
        let (excused, other_lane) = match &case.against {
            Against::Use(other) => {
                // In an event race the reverse order is the very harm, and no excuse.
                let either = could_precede(used, &other.hidden_order)
                    || case.event_race.is_none() && could_precede(other, &used.hidden_order);
                (either || may_be_its_callback(used, other, callbacks, lines), other.epoch.lane)
            }
            Against::HostAction(other) => {
                (could_precede(used, &lanes.host().hidden), other.epoch.lane)
            }
            // A capture has weighed its own frees.
            Against::Free { .. } if used.is_captured() => (false, Lane::HOST),
            Against::Free { at, .. }
                if at.lane == Lane::HOST && self.pollable.covers(used.epoch) =>
            {
                return Judgement::Unprovable(Uncertainty::MayBePolled);
            }
            Against::Free { at, .. } => {
                (could_precede(used, &lanes.peek_hidden_order(at.lane)), at.lane)
            }
            Against::Freed(_) => (false, Lane::HOST),
        };
        if excused || !used.is_captured() && is_of_unplaced_callback(case, callbacks) {
            return Judgement::Unprovable(Uncertainty::UnseenOrdering);
        }
        if !used.is_captured() {
            questions.lanes = unknown_lanes([used.epoch.lane, other_lane], lanes);
            questions.callback = callback_question(case, callbacks);
        }
        match questions.callback {
            // The host has finished its access, and the callback that made it has not returned.
            Some((_, Epoch { lane: Lane::HOST, .. })) => Judgement::Harmless,
            _ if questions.is_empty() => Judgement::Proved,
            _ => Judgement::Pending(questions),
        }
    }

    /// Whether `work` may come before a point whose hidden order is `later`.
    fn could_precede(
        &self,
        work: &Use,
        later: &HiddenOrder,
        lanes: &Lanes,
        questions: &mut Questions,
    ) -> bool {
        let could_wait_for_it = |wait: UnseenWait| {
            let before_signals = match wait.cause {
                Cause::Anything => return true,
                Cause::Callback => return false,
                Cause::Event(event) if self.recorded.contains_key(&event) => {
                    return self.recorded[&event].covers(work.epoch);
                }
                // The graph may give the signal itself, after it has made its access.
                Cause::Event(_) | Cause::Signal if work.is_of_opaque_graph() => return true,
                Cause::Event(_) | Cause::Signal | Cause::InOpaqueGraph => &self.signalled,
                Cause::BeforeCut => &self.before_first_signals,
            };
            if wait.at.lane != Lane::HOST && !lanes.host().covers(wait.at) {
                questions.waits.push((work.epoch, wait));
            }
            before_signals.covers(work.epoch)
        };
        later.may_follow(work.epoch) || later.beyond(&work.hidden_order).any(could_wait_for_it)
    }
}

/// An opaque graph may hold a host callback, which another thread runs in the middle of the replay.
/// A thread of the program's own is suspected only where callbacks are seen, since one may wake it.
fn may_be_its_callback(replay: &Use, later: &Use, callbacks: &Callbacks, lines: &Lines) -> bool {
    let Place { thread, stack, .. } = later.source.at;
    replay.is_of_opaque_graph()
        && replay.source.at.thread != thread
        && (callbacks.are_in_use() || !lines.is_of_python_thread(stack))
}

/// The lanes that may still be in a capture from before the last cut, and that either lane in `own`
/// has waited for. Waiting for a capturing stream joins its capture.
fn unknown_lanes(own: [Lane; 2], lanes: &Lanes) -> Vec<Lane> {
    let leads_here = |until: Epoch| own.iter().any(|&lane| lanes.view(lane).covers(until));
    lanes.all().filter(|&lane| lanes.unknown_until(lane).is_some_and(leads_here)).collect()
}

/// Each eager use of the case, with the other use.
fn eager_uses(case: &Case) -> impl Iterator<Item = (&Use, Option<&Use>)> {
    let pairs = [(Some(&case.used), case.other()), (case.other(), Some(&case.used))];
    pairs.into_iter().filter_map(|(own, other)| Some((own.filter(|it| it.graph.is_none())?, other)))
}

/// Whether one of the uses comes from a callback whose place in its stream is not known.
fn is_of_unplaced_callback(case: &Case, callbacks: &Callbacks) -> bool {
    let mut threads = eager_uses(case).map(|(own, _)| callbacks.on_thread(own.source.at.thread));
    threads.any(|thread| matches!(thread, Some(CallbackThread::Unplaced)))
}

fn callback_question(case: &Case, callbacks: &Callbacks) -> Option<(u32, Epoch)> {
    eager_uses(case).find_map(|(own, other)| {
        let thread = own.source.at.thread;
        let CallbackThread::Blocking(wait) = callbacks.on_thread(thread)? else { return None };
        other?.hidden_order.follows(wait).then_some((thread, own.epoch))
    })
}
