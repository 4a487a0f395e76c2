//! The checker against the brute-force oracle, on seeded random programs.

use std::collections::BTreeSet;

use super::oracle::{Conflict, Features, Generator, Truth};
use super::program::*;

/// An optimised build has time for more.
const PROGRAMS: u64 = if cfg!(debug_assertions) { 400 } else { 30_000 };
const ALL: Features = Features { flags: true, frees: true, graphs: true };

/// Calls `check` on each program, and makes sure that both clean and buggy ones came up.
fn for_programs(features: Features, check: impl Fn(u64, &Generator, &Truth)) {
    let mut verdicts = [0; 2];
    for seed in 0..PROGRAMS {
        if let Some((generated, truth)) = Generator::generate(seed, features) {
            check(seed, &generated, &truth);
            verdicts[usize::from(truth.is_clean())] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > PROGRAMS / 20), "{verdicts:?}");
}

/// The program's findings, each of which must be true, and of which a buggy program must have one.
fn confirmed(seed: u64, generated: &Generator, truth: &Truth) -> Vec<Finding> {
    let findings = generated.program.findings();
    for finding in &findings {
        assert!(
            finding.uncertainty.is_none() && truth.confirms(finding),
            "seed {seed}: {finding:#?}"
        );
    }
    assert_eq!(findings.is_empty(), truth.is_clean(), "seed {seed}: {:?}", truth.conflicts);
    findings
}

fn is_reported(conflict: &Conflict, findings: &[Finding]) -> bool {
    findings.iter().any(|found| found.kind == conflict.kind && lines(found) == conflict.stacks)
}

#[test]
fn every_race_is_reported_or_is_fixed_by_fixing_one_that_is() {
    for flags in [false, true] {
        for_programs(Features { flags, ..Features::default() }, |seed, generated, truth| {
            let findings = confirmed(seed, generated, truth);
            let reported: Vec<_> =
                truth.conflicts.iter().filter(|own| is_reported(own, &findings)).collect();
            for conflict in &truth.conflicts {
                // One access is the same, and the other is the same or a later access.
                let [a, b] = conflict.vertices;
                let stands_for = |[x, y]: [usize; 2]| {
                    (y == b && truth.precedes(a, x)) || (y == a && truth.precedes(b, x))
                };
                let covered = reported.iter().any(|Conflict { vertices: [x, y], .. }| {
                    stands_for([*x, *y]) || stands_for([*y, *x])
                });
                assert!(covered, "seed {seed}: {conflict:?}");
            }
        });
    }
}

#[test]
fn missing_record_streams_are_exactly_the_oracles() {
    for_programs(Features { frees: true, ..Features::default() }, |seed, generated, truth| {
        let findings = confirmed(seed, generated, truth);
        let missing = findings.iter().filter(|found| found.kind == MissingRecordStream);
        let last_uses: BTreeSet<_> = missing.map(|found| lines(found)[0]).collect();
        assert_eq!(last_uses, truth.last_unrecorded, "seed {seed}");
        for conflict in &truth.conflicts {
            let mut rivals =
                truth.conflicts.iter().filter(|own| own.stacks[1] == conflict.stacks[1]);
            let heard = rivals.any(|own| own.follows_missing_record || is_reported(own, &findings));
            let twice = conflict.follows_missing_record && is_reported(conflict, &findings);
            assert!(heard && !twice, "seed {seed}: {conflict:?}");
        }
    });
}

#[test]
fn verdicts_hold_with_graphs_flags_and_frees_together() {
    for features in [Features { graphs: true, ..Features::default() }, ALL] {
        for_programs(features, |seed, generated, truth| _ = confirmed(seed, generated, truth));
    }
}

#[test]
fn losing_any_stretch_invents_nothing() {
    for features in [Features { flags: false, ..ALL }, ALL] {
        for_programs(features, |seed, generated, truth| {
            let mut rng = fastrand::Rng::with_seed(seed);
            for _ in 0..8 {
                let mut program = generated.program.clone();
                let from = rng.usize(generated.prelude..program.activities.len());
                let to = rng.usize(from..=program.activities.len().min(from + 12));
                let cut = Activity { kind: Kind::Cut(Cut::Loss(1)), ..program.activities[from] };
                program.activities.splice(from..to, [cut]);
                for finding in program.findings().iter().filter(|own| own.uncertainty.is_none()) {
                    assert!(truth.confirms(finding), "seed {seed}, {from}..{to}: {finding:#?}");
                }
            }
        });
    }
}
