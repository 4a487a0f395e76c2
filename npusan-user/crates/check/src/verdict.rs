//! From a missing ordering to a finding, a warning, or a suspect that must wait to be either.
//!
//! A finding is never taken back, so it waits while something yet to come could excuse it: a signal
//! that an unseen wait may be waiting for, or the end of a capture whose beginning was missed.

use super::clock::{Gates, Lane, Opener, Stamp, View};
use super::ledger::{Key, Ledger};
use super::process::Process;
use super::shape::intersection;
use super::usage::Use;
use super::waits::Missing;
use super::{Allocation, Doubt, Finding, FindingKind, Slip};

const MAX_SUSPECTS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub kind: FindingKind,
    pub doubt: Option<Doubt>,
    pub used: &'a Use,
    pub against: Against<'a>,
}

#[derive(Clone, Copy)]
pub enum Against<'a> {
    /// A later use. Either could have been put before the other.
    Use(&'a Use),
    /// A later upload, by whose issue the host should have waited.
    Refill(&'a Use),
    /// A free, which should have come after. Its lane is the owner's or the host's.
    Free { block: &'a Allocation, at: Stamp },
    /// A free that came before.
    Freed(&'a Allocation),
}

/// Why no more evidence will come.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exit,
    /// Watching stops, though nothing was lost.
    Pause,
    Loss,
}

/// The open questions about a case.
#[derive(Default, PartialEq)]
struct Questions {
    /// Work, and a gate still shut: a signal after the first could be what opens the second.
    gates: Vec<(Stamp, Stamp)>,
    /// Lanes that may be capturing.
    lanes: Vec<Lane>,
}

impl Questions {
    fn is_empty(&self) -> bool {
        self.gates.is_empty() && self.lanes.is_empty()
    }
}

struct Suspect {
    key: Key,
    finding: Finding,
    questions: Questions,
    last_activity: u64,
}

impl Suspect {
    fn excuse(&mut self) {
        self.key.doubt = self.key.doubt.or(Some(Doubt::UnseenOrdering));
    }

    fn publish(self, out: &mut Ledger) {
        out.add(self.key, self.finding.processes[0], self.finding.count, || self.finding);
    }
}

#[derive(Default)]
pub struct Suspects(Vec<Suspect>);

impl Suspects {
    /// A signal was given after all that `view` covers.
    pub fn note_signal(&mut self, view: View) {
        for suspect in &mut self.0 {
            let opens = |&(work, gate): &(Stamp, Stamp)| {
                (work.lane == Lane::HOST || view.covers(work)) && !view.covers(gate)
            };
            if suspect.questions.gates.iter().any(opens) {
                suspect.excuse();
                suspect.questions.gates.clear();
            }
        }
    }
}

impl Process {
    pub(super) fn report_conflict(&mut self, one: &Use, other: &Use, out: &mut Ledger) {
        let (first, second) =
            if one.position() <= other.position() { (one, other) } else { (other, one) };
        let reuse = first.ended != second.ended;
        if reuse && first.blamed.is_some() {
            return self.add_reuse(first, second, out);
        }
        let kind = if reuse { FindingKind::UseAfterFree } else { FindingKind::DataRace };
        let doubt = first.touch.doubt().or(second.touch.doubt());
        self.report(Case { kind, doubt, used: first, against: Against::Use(second) }, out);
    }

    /// Shows the harm that a missing `record_stream` did, as part of its finding.
    fn add_reuse(&mut self, used: &Use, reuse: &Use, out: &mut Ledger) {
        let Some(site) = used.blamed.filter(|_| reuse.touch.doubt().is_none()) else { return };
        let key = Key::new(FindingKind::MissingRecordStream, None, site, None);
        let waiting = self.suspects.0.iter_mut().find(|suspect| suspect.key == key);
        let finding = out.finding_mut(key).or(waiting.map(|suspect| &mut suspect.finding));
        let lacks_reuse =
            |own: &&mut Finding| own.accesses.len() == 1 && own.processes[0] == self.id;
        let Some(finding) = finding.filter(lacks_reuse) else { return };
        // The reuse may be that of a later hit, and the details must tell one story.
        let overlap = intersection(used.touch.hull, reuse.touch.hull);
        let Some(freed) = self.blocks.allocation(overlap.start, used.ended) else { return };
        if used.source.site() == site {
            finding.accesses[0] = used.party();
        } else if finding.allocations.first() != Some(&freed) {
            return;
        }
        finding.accesses.push(reuse.party());
        finding.overlap = overlap;
        finding.allocations = vec![freed];
        finding.allocations.extend(self.blocks.allocation(overlap.start, reuse.ended));
    }

    pub(super) fn report(&mut self, case: Case, out: &mut Ledger) {
        if self.races_off {
            return;
        }
        let mut questions = Questions::default();
        let doubt = case.doubt.or_else(|| self.question(case, &mut questions));
        let other = match case.against {
            Against::Use(other) | Against::Refill(other) => Some(other.source.site()),
            Against::Free { .. } | Against::Freed(_) => None,
        };
        let key = Key::new(case.kind, doubt, case.used.source.site(), other);
        if doubt.is_some() || questions.is_empty() {
            return out.hit(key, self.id, || self.describe(case));
        }
        let alike = |suspect: &&mut Suspect| suspect.key == key;
        if let Some(suspect) = self.suspects.0.iter_mut().rfind(alike) {
            if suspect.last_activity == out.activity() {
                return;
            }
            if suspect.questions == questions {
                suspect.last_activity = out.activity();
                suspect.finding.count += 1;
                return;
            }
        }
        let finding = self.describe(case);
        let mut suspect = Suspect { key, finding, questions, last_activity: out.activity() };
        if self.suspects.0.len() < MAX_SUSPECTS {
            self.suspects.0.push(suspect);
        } else {
            out.coverage.count_dropped("undecided conflicts", 1);
            suspect.excuse();
            suspect.publish(out);
        }
    }

    /// Returns the doubt if something unseen could have supplied the ordering; otherwise collects
    /// what is still to be seen.
    fn question(&mut self, case: Case, questions: &mut Questions) -> Option<Doubt> {
        let used = case.used;
        let (excused, other_lane) = match case.against {
            Against::Use(other) => {
                let either = self.could_precede(used, &other.gates, questions)
                    || self.could_precede(other, &used.gates, questions);
                (either, other.stamp.lane)
            }
            Against::Refill(other) => {
                (self.could_precede(used, &self.order.host.gates, questions), other.stamp.lane)
            }
            Against::Free { at, .. } => {
                let gates = self.order.gates(at.lane);
                (self.could_precede(used, &gates, questions), at.lane)
            }
            Against::Freed(_) => (false, Lane::HOST),
        };
        if self.probation_end.is_some() && !used.is_captured() {
            // A stream that waits for a capturing one is captured too.
            let leads_here = |lane: Lane| {
                let until = self.order.track(lane).unknown_until;
                [used.stamp.lane, other_lane]
                    .iter()
                    .any(|own| self.order.view(*own).known(lane) >= until)
            };
            let unknown = self.order.lanes().filter(|&lane| !self.order.is_known(lane));
            questions.lanes.extend(unknown.filter(|&lane| leads_here(lane)));
        }
        excused.then_some(Doubt::UnseenOrdering)
    }

    /// Whether one of `gates` could have waited for `work`.
    fn could_precede(&self, work: &Use, gates: &Gates, questions: &mut Questions) -> bool {
        gates.beyond(&work.gates).any(|gate| {
            if gate.opener == Opener::Anything || self.order.signalled.covers(work.stamp) {
                return true;
            }
            if gate.at.lane != Lane::HOST && !self.order.host.covers(gate.at) {
                questions.gates.push((work.stamp, gate.at));
            }
            false
        })
    }

    /// Publishes the suspects whose questions the host's clock has answered.
    pub(super) fn review_suspects(&mut self, out: &mut Ledger) {
        let answered = |suspect: &mut Suspect| {
            let Questions { gates, lanes } = &mut suspect.questions;
            gates.retain(|(_, gate)| !self.order.host.covers(*gate));
            lanes.retain(|&lane| self.probation_end.is_some() && !self.order.is_known(lane));
            suspect.questions.is_empty()
        };
        self.suspects.0.extract_if(.., answered).for_each(|suspect| suspect.publish(out));
    }

    pub(super) fn close_suspects(&mut self, ending: Ending, out: &mut Ledger) {
        for mut suspect in self.suspects.0.drain(..) {
            let signal_may_come = ending == Ending::Pause && !suspect.questions.gates.is_empty();
            if signal_may_come || ending == Ending::Loss {
                suspect.excuse();
            }
            suspect.publish(out);
        }
    }

    fn describe(&self, case: Case) -> Finding {
        let used = case.used;
        let mut accesses = vec![used.party()];
        let (overlap, allocations) = match case.against {
            Against::Use(other) | Against::Refill(other) => {
                accesses.push(other.party());
                let overlap = intersection(used.touch.hull, other.touch.hull);
                let of = |own: &Use| self.blocks.allocation(overlap.start, own.ended);
                let mut allocations: Vec<_> = [used, other].into_iter().filter_map(of).collect();
                allocations.dedup();
                (overlap, allocations)
            }
            Against::Free { block, .. } | Against::Freed(block) => {
                (intersection(used.touch.hull, block.span), vec![block.clone()])
            }
        };
        let missing = self.missing(case);
        let slip = slip_of_record_stream(case).or_else(|| self.waits.slip(missing?));
        Finding {
            kind: case.kind,
            doubt: case.doubt,
            count: 1,
            processes: vec![self.id],
            time: self.now.time,
            accesses,
            overlap,
            allocations,
            slip,
            waits: missing.map_or_else(Vec::new, |missing| self.waits.around(missing)),
        }
    }

    /// The wait that would have made the case right, if any would.
    fn missing(&self, case: Case) -> Option<Missing> {
        let (waiter, at) = match case.against {
            Against::Use(other) => (other.source.stream, other.stamp),
            Against::Refill(other) => (None, Stamp { lane: Lane::HOST, ..other.stamp }),
            Against::Free { block, at } => (block.owner, at),
            Against::Freed(_) => return None,
        };
        let captured = case.used.is_captured();
        let track = self.order.tracks.get(at.lane.index()).filter(|_| !captured);
        let launches = track.into_iter().flat_map(|track| track.launches);
        let last_launch = launches.filter(|&seq| seq < at.seq).max().unwrap_or(at.seq);
        let (recorder, work) = (case.used.source.stream, case.used.stamp.seq);
        Some(Missing { recorder, work, waiter, needed: at.seq, last_launch, captured })
    }
}

fn slip_of_record_stream(case: Case) -> Option<Slip> {
    let Against::Free { block, .. } = case.against else { return None };
    let (_, at) = block.record_streams.iter().find(|(stream, _)| *stream == block.owner)?;
    Some(Slip::RecordStreamOnOwner { at: *at })
}
