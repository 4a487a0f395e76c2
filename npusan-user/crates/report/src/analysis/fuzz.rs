//! Seeded damage to a recording. `NPUSAN_FUZZ_ROUNDS` makes the run longer.

use npusan_activity::{Activity, Kind, Timing};
use npusan_observe::values::Values;
use npusan_testing::every_variant;
use npusan_testing::recording::{around, decode, encode, first_block};

use super::{Destinations, Settings};
use crate::fixture::{Buffer, Program};

/// Damage inside a block whose checksums are then made right, as an attacker would.
#[test]
fn no_mutation_panics_the_reader_or_the_analysis() {
    let rounds = std::env::var("NPUSAN_FUZZ_ROUNDS").map_or(400, |text| text.parse().unwrap());
    let mut seed = Program::tour("").activities;
    seed.retain(|a| !matches!(a.kind, Kind::Timing(Timing { duration_ns: 3100..38_000, .. })));
    let variants = every_variant::activities();
    let mut analysed = 0;
    for round in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(round);
        let mut activities = seed.clone();
        for _ in 0..rng.usize(..12) {
            let at = rng.usize(..activities.len());
            let other = match rng.bool() {
                true => activities.remove(at),
                false => Activity {
                    kind: rng.choice(&variants).unwrap().1.kind.clone(),
                    ..activities[at]
                },
            };
            activities.insert(rng.usize(..=activities.len()), other);
        }
        let mut program = Program::default();
        for activity in activities {
            program.activities.extend(match rng.u8(..24) {
                0 => decode(&around(&mutated(&activity, &mut rng))).0,
                _ => vec![activity],
            });
        }
        analysed += program.activities.len();
        let sink = |format| (format, Buffer::default().output().unwrap());
        let to: Destinations = crate::outputs::Format::all().into_iter().map(sink).collect();
        let values = Some(Values::new(None));
        let settings = Settings { check_live: rng.bool(), values, ..Settings::default() };
        program.analyse(settings, to).0.finish().unwrap();
    }
    assert!(analysed as u64 > rounds * 100, "the mutants must reach the analysis");
}

fn mutated(activity: &Activity, rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = first_block(&encode([std::slice::from_ref(activity)]));
    let at = rng.usize(..bytes.len());
    // Numbers are variable in length, so one can be swapped for the largest of its type.
    let end = at + bytes[at..].iter().take_while(|&&byte| byte >= 0x80).count() + 1;
    let number = at..end.min(bytes.len());
    match rng.u8(..5) {
        0 => _ = bytes.splice(number, [0xff; 9].into_iter().chain([1])),
        1 => _ = bytes.splice(number, [0xff; 4].into_iter().chain([0xf])),
        2 => _ = bytes.splice(number, [rng.u8(..4)]),
        3 => bytes[at] ^= 1 << rng.u8(..8),
        _ => bytes[at] = rng.u8(..),
    }
    bytes
}
