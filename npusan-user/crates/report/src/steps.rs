//! What the figures of steps mean, in words.

use npusan_observe::steps::Bound;
pub use npusan_observe::steps::Row as Step;
use npusan_observe::units::{duration, percent};

use crate::site::label;

/// One row for each kind of step. Where several processes take the same kind, the straggler speaks
/// for all, or else the first.
pub fn representatives(steps: &[Step]) -> Vec<&Step> {
    let mut representatives: Vec<&Step> = Vec::new();
    for step in steps {
        match representatives.iter_mut().find(|other| other.name == step.name) {
            Some(speaker) if step.straggler => *speaker = step,
            Some(_) => {}
            None => representatives.push(step),
        }
    }
    representatives
}

/// One sentence on what sets the pace of each kind of step, and one on each straggler.
pub(crate) fn sentences(steps: &[Step]) -> Vec<String> {
    let is_alone = steps.iter().all(|step| step.process == steps[0].process);
    let bounds = representatives(steps).into_iter().map(|step| {
        let place = if is_alone { String::new() } else { format!(" in {}", process(step)) };
        format!("`{}`{place} is {}", step.name, explanation(step))
    });
    bounds.chain(steps.iter().filter(|step| step.straggler).map(straggler)).collect()
}

pub fn process(step: &Step) -> String {
    label(step.pid, &step.title, step.rank)
}

pub fn bound_name(bound: Bound) -> &'static str {
    match bound {
        Bound::Host => "host",
        Bound::Device => "device",
    }
}

fn explanation(step: &Step) -> String {
    let share = |part| percent(part, step.total_ns);
    let mut text = match step.bound {
        Bound::Host => format!(
            "host-bound: Python takes {} of its time, and launching {}",
            share(step.python_ns),
            share(step.launching_ns)
        ),
        Bound::Device => {
            format!("device-bound: the host is blocked for {} of its time", share(step.blocked_ns))
        }
    };
    let blockers =
        step.blocked_by.iter().filter(|it| it.total_ns >= step.total_ns / 100).map(|it| {
            let line = it.line.as_ref().map(|line| format!(" at {line}")).unwrap_or_default();
            format!("{}{line} ({})", it.call, share(it.total_ns))
        });
    if let blockers @ [_, ..] = &blockers.collect::<Vec<_>>()[..] {
        text += &format!("; it blocks in {}", blockers.join(", "));
    }
    if let Some(own) = step.npusan_ns {
        let host_ns = step.python_ns.saturating_add(step.launching_ns);
        text += &format!("; about {} of the host's time is npusan's own", percent(own, host_ns));
    }
    text
}

fn straggler(step: &Step) -> String {
    let working = duration(step.total_ns.saturating_sub(step.blocked_ns) / step.count.max(1));
    format!(
        "{} is the straggler in `{}`: its host works for {working} of a step that takes {}",
        process(step),
        step.name,
        duration(step.total_ns / step.count.max(1))
    )
}
