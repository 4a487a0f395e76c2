//! The words of a finding: its headline, why it is one, the lines to show, and the fix.

mod excerpts;
mod fix;
mod pytest;
mod python;
mod streams;
mod variables;

pub use excerpts::{Excerpt, excerpts, label, notes};
use npusan_check::{EventRace, FindingKind};
pub use pytest::running_test;

use super::finding::{Access, Allocation, Finding, Mode, SyncMistake};
use super::site::Site;

pub fn fill_in(finding: &mut Finding) {
    let Some(story) = Story::of(finding) else { return };
    let headline = headline(story, finding);
    let why = why(story, finding);
    let fix = fix::suggest(story, finding);
    (finding.headline, finding.why, finding.fix) = (headline, why, fix);
}

/// The ways in which a program goes wrong. Each has its own wording and its own fix.
#[derive(Clone, Copy)]
enum Story<'a> {
    Race(&'a Access, &'a Access),
    /// A block goes back to its pool while another stream may be using it.
    Unrecorded(&'a Access),
    /// The second access is to the block's next owner.
    Reuse(&'a Access, &'a Access),
    UsesFreed(&'a Access),
    FreedWhilePending(&'a Access),
    /// The upload that may be pending.
    Refilled(&'a Access),
    /// The copy that may be pending, and the host's own load or store.
    Touched(&'a Access, &'a Access),
    /// The pinned pool hands out a block that this copy may still be using.
    Recycled(&'a Access),
    /// The second step may take effect before the first.
    Overtakes(EventRace, &'a Access, &'a Access),
}

impl<'a> Story<'a> {
    fn is_race(self) -> bool {
        matches!(self, Self::Race(..) | Self::Refilled(_) | Self::Touched(..))
    }

    fn of(finding: &'a Finding) -> Option<Self> {
        let (first, rest) = finding.accesses.split_first()?;
        Some(match (finding.kind, rest.first()) {
            (FindingKind::DataRace, second) => Self::Race(first, second?),
            (FindingKind::EventRace, second) => {
                Self::Overtakes(finding.event_race?, first, second?)
            }
            (FindingKind::MissingRecordStream, _) => Self::Unrecorded(first),
            (FindingKind::HostBufferRace, Some(second)) if second.stream.is_host() => {
                Self::Touched(first, second)
            }
            (FindingKind::HostBufferRace, _) => Self::Refilled(first),
            // Only pinned blocks are reused with no stream that owns them.
            (FindingKind::UseAfterFree, Some(second))
                if second.stream.is_host()
                    && block(finding).is_some_and(|it| it.owner.is_none()) =>
            {
                Self::Recycled(first)
            }
            (FindingKind::UseAfterFree, Some(second)) => Self::Reuse(first, second),
            (FindingKind::UseAfterFree, None) => match freed(finding) {
                // The finding was made at the later of the free and the use.
                Some(free) if free.time_ns >= finding.first_seen_ns => {
                    Self::FreedWhilePending(first)
                }
                _ => Self::UsesFreed(first),
            },
        })
    }
}

/// The allocation that the first access belongs to.
fn block(finding: &Finding) -> Option<&Allocation> {
    finding.allocations.first()
}

fn freed(finding: &Finding) -> Option<&Site> {
    block(finding)?.freed.as_ref()
}

fn owner(finding: &Finding) -> &str {
    block(finding).and_then(|block| block.owner.as_ref()).map_or("its own stream", |s| &s.name)
}

/// `aclnnAdd on stream 1`, with its graph if it has one.
fn actor(access: &Access) -> String {
    match &access.graph {
        Some(node) => format!("{} in graph {} on {}", access.op, node.number, access.stream),
        None => format!("{} on {}", access.op, access.stream),
    }
}

fn verb(access: &Access) -> &'static str {
    match access.mode {
        Mode::Read => "reads",
        Mode::Write => "writes",
        Mode::Unknown => "uses",
    }
}

fn participle(access: &Access) -> &'static str {
    match access.mode {
        Mode::Read => "reading",
        Mode::Write => "writing",
        Mode::Unknown => "using",
    }
}

fn headline(story: Story, finding: &Finding) -> String {
    let pending = |access| format!("{} may still be {}", actor(access), participle(access));
    match story {
        Story::Race(first, second) => {
            format!("{} {} memory that {}", actor(second), verb(second), pending(first))
        }
        Story::Unrecorded(access) if freed(finding).is_none() => {
            format!("{} {} a tensor of {} unrecorded", actor(access), verb(access), owner(finding))
        }
        Story::Unrecorded(access) => format!("a tensor is freed while {} it", pending(access)),
        Story::Reuse(first, second) => {
            format!("{} {} reused memory that {}", actor(second), verb(second), pending(first))
        }
        Story::UsesFreed(access) => format!("{} {} freed memory", actor(access), verb(access)),
        Story::FreedWhilePending(access) => format!("memory is freed while {} it", pending(access)),
        Story::Refilled(upload) => {
            format!("a pinned buffer is changed while {} it", pending(upload))
        }
        Story::Touched(copy, touch) => {
            // A watchpoint for loads fires for stores too.
            let verb = if touch.mode == Mode::Write { "writes" } else { "uses" };
            format!("the host {verb} a pinned buffer that {}", pending(copy))
        }
        Story::Recycled(copy) => format!("a pinned block is reused while {} it", pending(copy)),
        Story::Overtakes(EventRace::UpdateBeforeReplay, replay, update) => {
            format!(
                "an update on {} may reach an earlier replay of {}",
                update.stream,
                actor(replay)
            )
        }
        Story::Overtakes(EventRace::ReplayBeforeUpdate, update, replay) => {
            format!("a replay of {} may overtake its update on {}", actor(replay), update.stream)
        }
        Story::Overtakes(_, first, second) => {
            format!("{} may overtake {}", actor(second), actor(first))
        }
    }
}

fn why(story: Story, finding: &Finding) -> String {
    let cause = match story {
        Story::Race(first, second) => unordered(first, second, finding),
        Story::Unrecorded(access) => format!(
            "once the block is freed, the allocator may hand it out again on {} at once, as it was \
             not told that {} uses it{}",
            owner(finding),
            access.stream,
            if finding.accesses.len() > 1 { ". It did, and (2) conflicts with (1)" } else { "" }
        ),
        Story::Reuse(first, second) => format!(
            "the block was freed and allocated again before (1) was known to have finished, and {}",
            unordered(first, second, finding)
        ),
        Story::UsesFreed(access) if access.graph.is_some() => {
            "a graph keeps the addresses that it captured, but does not keep their tensors alive"
                .to_owned()
        }
        Story::UsesFreed(_) => "the memory was freed before (1) was issued".to_owned(),
        Story::FreedWhilePending(access) => format!(
            "this free takes effect at once, and the host had not waited for {} since (1)",
            access.stream
        ),
        Story::Refilled(_) => "an asynchronous upload reads its source when the stream gets to \
            it. The source held other bytes at (2), and the host had not waited for (1)"
            .to_owned(),
        Story::Touched(copy, _) => format!(
            "an asynchronous {} when the stream gets to it, and the host had not waited for {} \
             between (1) and (2)",
            if copy.mode == Mode::Read { "upload reads its source" } else { "download lands" },
            copy.stream
        ),
        Story::Recycled(copy) => format!(
            "the pinned pool holds a freed block back only for the copies that the framework makes \
             from its tensor. It was not told of (1), and the host had not waited for {} since",
            copy.stream
        ),
        Story::Overtakes(race, first, second) => {
            let harm = match race {
                EventRace::RecordBeforeReset => {
                    "If the record comes first, the reset clears it, and the next wait never ends"
                }
                EventRace::ResetBeforeRecord => {
                    "If the reset comes first, the event stays set, and the next wait ends too early"
                }
                EventRace::UpdateBeforeReplay => {
                    "If the update comes first, that replay runs with the next step's arguments"
                }
                EventRace::ReplayBeforeUpdate => {
                    "If the replay comes first, it runs with the last step's arguments"
                }
            };
            format!("{}. {harm}", unordered(first, second, finding))
        }
    };
    match &finding.mistake {
        Some(mistake) => format!("{cause}. {}", lesson(mistake)),
        None => cause,
    }
}

fn unordered(first: &Access, second: &Access, finding: &Finding) -> String {
    let mut why = match (&first.graph, &second.graph) {
        (Some(a), Some(b)) if a.number == b.number && b.replay.is_none() => {
            format!(
                "in graph {}, no dependency leads from node {} to node {}",
                a.number, a.node, b.node
            )
        }
        _ if second.stream.is_host() && crate::ascend::is_transfer_engine(&second.op) => format!(
            "a transfer engine waits for no stream, and the host had not waited for {} since (1)",
            first.stream
        ),
        _ if second.stream.is_host() => {
            // torch_npu syncs before it copies.
            let in_python = second.site.frame().is_some_and(|frame| !frame.native);
            let awaited = if in_python { "the current stream only" } else { "no stream" };
            format!(
                "a blocking copy waits for {awaited}, and the host had not waited for {} since (1)",
                first.stream
            )
        }
        _ => {
            format!("nothing makes {} wait for {} between (1) and (2)", second.stream, first.stream)
        }
    };
    let recorded = finding.allocations.iter().any(|block| !block.record_streams.is_empty());
    if recorded && finding.kind == FindingKind::DataRace {
        why += "; record_stream delays the block's reuse, and orders nothing";
    }
    why
}

fn lesson(mistake: &SyncMistake) -> String {
    match mistake {
        SyncMistake::WaitsForItself { wait } => {
            let source = wait.waited.frame().and_then(|frame| frame.source.as_deref());
            let trap = match source {
                Some(line) if line.contains("current_stream(") => {
                    ": after a switch of stream, current_stream() is the new one"
                }
                _ => "",
            };
            format!("A stream that waits for itself orders nothing{trap}")
        }
        SyncMistake::WaitReversed { wait } => format!(
            "The wait is the wrong way round: it holds back {}, not {}",
            wait.waiter, wait.recorder
        ),
        SyncMistake::RecordedTooEarly { .. } => {
            "A wait covers only the work issued before its event was recorded".to_owned()
        }
        SyncMistake::RecordStreamOnOwner { .. } => {
            "record_stream must name the stream that uses the tensor, not the one that owns it"
                .to_owned()
        }
    }
}
