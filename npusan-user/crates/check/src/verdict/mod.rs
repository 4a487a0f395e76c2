//! From a missing ordering to a finding, a warning, or a suspect that must wait to be either.
//!
//! A finding is never taken back, so it waits while something yet to come could excuse it: a signal
//! that an unseen wait may be waiting for, or the end of a capture whose beginning was missed.

mod describe;
mod excuses;

pub use describe::Scene;
pub use excuses::Excuses;
use excuses::{Judgement, Questions};
use npusan_activity::limit;

use crate::case::Case;
use crate::clock::{Cause, Epoch, Lane, UnseenWait, View};
use crate::finding::{Finding, FindingKind, Uncertainty};
use crate::findings::Key;
use crate::limits::size;
use crate::order::{Callbacks, Lanes, Signalled};
use crate::results::Results;

limit!(SUSPECTS = "undecided conflicts": 4096, "different pairs of stacks in a process",
    Refuses("Further ones are warnings"));
/// A suspect whose questions stay open for this long is settled on the evidence so far.
const PATIENCE_NS: u64 = 30_000_000_000;

/// Why no more evidence will come.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exit,
    /// Watching stops, though nothing was lost.
    Pause,
    Loss,
}

struct Suspect {
    key: Key,
    finding: Finding,
    questions: Questions,
    last_activity: u64,
    /// Another hit of the same bug has been seen.
    recurs: bool,
}

impl Suspect {
    fn publish(self, uncertainty: Option<Uncertainty>, results: &mut Results) {
        // Once one hit is proved, the others need no proof.
        let uncertainty = uncertainty.filter(|_| !results.findings.has(self.key));
        let (process, hits) = (self.finding.processes[0], Some(self.finding.count));
        results.add(self.key.with_uncertainty(uncertainty), process, hits, || self.finding);
    }

    /// What keeps it from being a finding if its questions are never answered.
    fn remaining_uncertainty(&self, lanes: &Lanes) -> Option<Uncertainty> {
        let Questions { waits, lanes: unknown, callback } = &self.questions;
        // A stream that is given the same conflicting work again and again is taken to be running,
        // rather than to be in a wait of which there is no sign.
        let is_dismissed =
            |(_, wait): &(_, UnseenWait)| wait.cause == Cause::BeforeCut && self.recurs;
        if !unknown.iter().all(|&lane| lanes.is_known_not_capturing(lane)) {
            Some(Uncertainty::MayBeCaptured)
        } else {
            (callback.is_some() || !waits.iter().all(is_dismissed))
                .then_some(Uncertainty::UnseenOrdering)
        }
    }
}

/// The conflicts that await a verdict. Two hits of each bug are kept: the oldest, which will be
/// decided first, and the newest, which is the least likely to be excused.
#[derive(Default)]
pub struct Suspects(Vec<Suspect>);

impl Suspects {
    pub fn report(
        &mut self,
        case: &Case,
        scene: Scene,
        excuses: &Excuses,
        callbacks: &Callbacks,
        results: &mut Results,
    ) {
        if self.add_reuse(case, scene, results) {
            return;
        }
        let other = case.other().map(|other| other.source.site());
        let key = Key::new(case.kind, None, case.used.source.site(), other);
        let judgement = match case.uncertainty {
            Some(Uncertainty::OwnerIdle) | None if results.findings.has(key) => Judgement::Proved,
            Some(uncertainty) => Judgement::Unprovable(uncertainty),
            None => excuses.weigh(case, scene.lanes, callbacks, &results.lines),
        };
        let uncertainty = match judgement {
            Judgement::Harmless => return,
            Judgement::Proved => None,
            Judgement::Unprovable(uncertainty) => Some(uncertainty),
            Judgement::Pending(questions) => {
                if self.hold(key, questions, case, scene, results.findings.activity()) {
                    return;
                }
                Some(Uncertainty::UnseenOrdering)
            }
        };
        results.add(key.with_uncertainty(uncertainty), scene.process, case.hits, || {
            describe::describe(case, scene)
        });
    }

    /// Returns false if there is no room.
    fn hold(
        &mut self,
        key: Key,
        questions: Questions,
        case: &Case,
        scene: Scene,
        activity: u64,
    ) -> bool {
        let mut alike: Vec<_> = self.0.iter_mut().filter(|suspect| suspect.key == key).collect();
        if case.hits.is_none() && alike.iter().any(|suspect| suspect.last_activity == activity) {
            return true;
        }
        let recurs = !alike.is_empty() || case.hits > Some(1);
        alike.iter_mut().for_each(|suspect| suspect.recurs = true);
        if let [_, newest] = &mut alike[..] {
            newest.finding.count += case.hits.unwrap_or(1);
            (newest.questions, newest.last_activity) = (questions, activity);
            return true;
        }
        let has_room = self.0.len() < 2 * size(&SUSPECTS);
        if has_room {
            let finding = describe::describe(case, scene);
            self.0.push(Suspect { key, finding, questions, last_activity: activity, recurs });
        }
        has_room
    }

    /// Returns whether the case is only the reuse of a block whose missing `record_stream` has been
    /// reported. It is then shown as part of that finding.
    fn add_reuse(&mut self, case: &Case, scene: Scene, results: &mut Results) -> bool {
        let (FindingKind::UseAfterFree, Some(site), Some(reuse)) =
            (case.kind, case.used.blamed_site(), case.other())
        else {
            return false;
        };
        let key = Key::new(FindingKind::MissingRecordStream, None, site, None);
        let waiting = self.0.iter_mut().find(|suspect| suspect.key == key);
        let finding = results.findings.get_mut(key).or(waiting.map(|suspect| &mut suspect.finding));
        if let Some(finding) = finding.filter(|_| reuse.footprint.uncertainty().is_none()) {
            describe::add_reuse(finding, site, &case.used, reuse, scene);
        }
        true
    }

    /// A signal was given after all that `view` covers.
    pub fn note_signal(&mut self, signal: Signalled, view: View, results: &mut Results) {
        let ends_it = |&(work, wait): &(Epoch, UnseenWait)| {
            (wait.cause != Cause::BeforeCut || signal.ends_old_wait)
                && (work.lane == Lane::HOST || view.covers(work))
                && !view.covers(wait.at)
        };
        for excused in self.0.extract_if(.., |suspect| suspect.questions.waits.iter().any(ends_it))
        {
            excused.publish(Some(Uncertainty::UnseenOrdering), results);
        }
        if let Some(event) = signal.awaited_event {
            let is_open = |(_, wait): &(_, UnseenWait)| wait.cause != Cause::Event(event);
            self.answer(|questions| questions.waits.retain(is_open), results);
        }
    }

    /// A sync by `thread` has succeeded.
    pub fn note_sync(&mut self, thread: u32, lanes: &Lanes, results: &mut Results) {
        let is_awaited = |(own, work)| own == thread && lanes.host().covers(work);
        self.0.retain(|suspect| !suspect.questions.callback.is_some_and(is_awaited));
        let answer = |questions: &mut Questions| {
            questions.waits.retain(|(_, wait)| !lanes.host().covers(wait.at));
            questions.lanes.retain(|&lane| lanes.unknown_until(lane).is_some());
        };
        self.answer(answer, results);
    }

    /// The callback that `thread` ran has returned.
    pub fn note_callback_end(&mut self, thread: u32, results: &mut Results) {
        self.answer(|questions| _ = questions.callback.take_if(|(own, _)| *own == thread), results);
    }

    /// Publishes the suspects that have no question left after `answer`.
    fn answer(&mut self, mut answer: impl FnMut(&mut Questions), results: &mut Results) {
        let is_proved = |suspect: &mut Suspect| {
            answer(&mut suspect.questions);
            suspect.questions.is_empty()
        };
        self.0.extract_if(.., is_proved).for_each(|suspect| suspect.publish(None, results));
    }

    /// Settles the suspects that have waited too long.
    #[inline]
    pub fn expire(&mut self, now: u64, lanes: &Lanes, results: &mut Results) {
        let is_overdue = |suspect: &Suspect| now.saturating_sub(suspect.finding.time) > PATIENCE_NS;
        if self.0.first().is_some_and(is_overdue) {
            let overdue = self.0.extract_if(.., |suspect| is_overdue(suspect)).collect();
            settle(overdue, |suspect| suspect.remaining_uncertainty(lanes), results);
        }
    }

    /// Settles the suspects that cannot be nodes of the capture or update that ends on `ended`, and
    /// drops the others.
    pub fn retract(&mut self, ended: Lane, lanes: &Lanes, results: &mut Results) {
        let may_be_in_it = |&lane: &Lane| {
            let leads_to_it = |until| lane == ended || lanes.view(ended).covers(until);
            !lanes.is_known_not_capturing(lane)
                || lanes.unknown_until(lane).is_some_and(leads_to_it)
        };
        self.0.retain(|suspect| !suspect.questions.lanes.iter().any(may_be_in_it));
        self.close(Ending::Pause, lanes, results);
    }

    pub fn close(&mut self, ending: Ending, lanes: &Lanes, results: &mut Results) {
        let uncertainty = |suspect: &Suspect| match ending {
            Ending::Exit => None,
            Ending::Pause => suspect.remaining_uncertainty(lanes),
            Ending::Loss => Some(Uncertainty::UnseenOrdering),
        };
        settle(std::mem::take(&mut self.0), uncertainty, results);
    }
}

/// Findings go first, so that a bug with one proved hit gets no warning as well.
fn settle(
    mut suspects: Vec<Suspect>,
    uncertainty: impl Fn(&Suspect) -> Option<Uncertainty>,
    results: &mut Results,
) {
    suspects.sort_by_key(|suspect| uncertainty(suspect).is_some());
    for suspect in suspects {
        let uncertainty = uncertainty(&suspect);
        suspect.publish(uncertainty, results);
    }
}
