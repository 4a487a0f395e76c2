//! A racy program is never called clean, whichever parts of it are hidden.
//!
//! `NPUSAN_HIDDEN_PROGRAMS` says how many racy programs to try.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::oracle::{Features, Generator};
use super::program::*;
use crate::Blindspot;

/// Hides a capture, so that its graph is opaque.
fn hide_captures(activities: &mut Vec<Activity>, rng: &mut Rng) {
    let mut is_hidden = false;
    activities.retain(|activity| {
        is_hidden |= matches!(activity.kind, Kind::CaptureBegin { .. }) && rng.bool();
        let ends = matches!(activity.kind, Kind::CaptureEnd { .. });
        let is_kept = !is_hidden;
        is_hidden &= !ends;
        is_kept
    });
}

/// Makes some operators unknown: their writes pass for reads, or their tensors are not seen.
fn hide_operators(activities: &mut [Activity], rng: &mut Rng) {
    for activity in activities {
        let Kind::Launch(launch) = &mut activity.kind else { continue };
        match rng.u8(..6) {
            0 => {
                launch.gap = Some(Gap::UnknownOperator);
                launch.accesses.iter_mut().for_each(|access| access.mode = Mode::Read);
            }
            1 => (launch.gap, launch.accesses) = (Some(Gap::UnseenTensors), Accesses::new()),
            _ => {}
        }
    }
}

/// Drops a stretch, as an attach, a window or a loss does. Gives the index of the first activity
/// after it.
fn hide_stretch(activities: &mut Vec<Activity>, rng: &mut Rng) -> usize {
    // A cut inside a capture is left to the tests of cuts.
    let mut capturing = false;
    let mut is_outside = |activity: &Activity| {
        let was = capturing;
        capturing = matches!(activity.kind, Kind::CaptureBegin { .. })
            || capturing && !matches!(activity.kind, Kind::CaptureEnd { .. });
        !was
    };
    let places: Vec<_> =
        (0..activities.len() / 2).filter(|&at| is_outside(&activities[at])).collect();
    let [one, other] = [(); 2].map(|()| *rng.choice(&places).unwrap_or(&0));
    let (from, to) = (one.min(other), one.max(other));
    let (from, cut) = match rng.u8(..3) {
        0 => (0, Cut::Attach),
        1 => (from, Cut::Window { unobserved_ns: 1 }),
        _ => (from, Cut::Loss(1)),
    };
    let cut = Activity { kind: Kind::Cut(cut), ..activities[to] };
    activities.splice(from..to, [cut]);
    to
}

#[test]
fn a_race_after_the_last_cut_is_never_called_clean() {
    let wanted = std::env::var("NPUSAN_HIDDEN_PROGRAMS").map_or(900, |text| text.parse().unwrap());
    let (mut tried, mut only_doubted) = (0, BTreeSet::new());
    for seed in 0.. {
        let mut rng = Rng::with_seed(seed);
        let features = Features { flags: rng.bool(), frees: rng.bool(), graphs: rng.u8(..4) > 0 };
        let Some((generated, truth)) = Generator::generate(seed, features) else { continue };
        let mut program = generated.program;
        let after_cut =
            if rng.bool() { hide_stretch(&mut program.activities, &mut rng) } else { 0 };
        if !truth.conflicts.iter().any(|conflict| conflict.first_activity >= after_cut) {
            continue;
        }
        hide_captures(&mut program.activities, &mut rng);
        rng.bool().then(|| hide_operators(&mut program.activities, &mut rng));
        let ceiling = if rng.bool() { rng.usize(1..12) } else { usize::MAX };
        let checker = with_limits_of(ceiling, || program.ended(rng.bool()));
        if checker.findings().is_empty() {
            let blindspots = checker.coverage().blindspots();
            assert!(!blindspots.is_empty(), "seed {seed}: {:?}", truth.conflicts);
            only_doubted.extend((blindspots.len() == 1).then(|| blindspots[0].0));
        }
        tried += 1;
        if tried == wanted {
            break;
        }
    }
    for needed in [Blindspot::OpaqueGraph, Blindspot::UncheckedLaunch, Blindspot::Limit] {
        assert!(only_doubted.contains(&needed), "no program was saved by {needed:?} alone");
    }
}
