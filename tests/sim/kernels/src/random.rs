//! Random fills. They follow the seed and offset, but are not CANN's sequences.

use std::f64::consts::TAU;
use std::iter::repeat_with;

use abi::number::Number::Int;

use crate::call::Call;

/// Numbers in [0, 1), by SplitMix64, from the seed and offset that are the last two inputs.
fn source(call: &Call) -> Option<impl FnMut() -> f64> {
    let seed = call.inputs.len().checked_sub(2)?;
    let mut state = (call.int(seed)? ^ call.int(seed + 1)?.rotate_left(32)) as u64;
    Some(move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1u64 << 53) as f64
    })
}

pub fn uniform(call: &Call, whole: bool) -> Option<()> {
    let (low, high, mut next) = (call.real(1)?, call.real(2)?, source(call)?);
    let values = repeat_with(|| low + (high - low) * next());
    call.out(0)?.write_reals(values.map(|value| if whole { value.floor() } else { value }));
    Some(())
}

pub fn normal(call: &Call) -> Option<()> {
    let (mean, deviation, mut next) = (call.real(1)?, call.real(2)?, source(call)?);
    let standard = || (-2.0 * (1.0 - next()).ln()).sqrt() * (TAU * next()).cos();
    call.out(0)?.write_reals(repeat_with(standard).map(|value| mean + deviation * value));
    Some(())
}

pub fn multinomial(call: &Call) -> Option<()> {
    let (input, draws, replaces) = (call.tensor(0)?, call.int(1)?, call.int(2)? != 0);
    let (mut next, mut picks) = (source(call)?, Vec::new());
    for weights in input.reals().chunks_mut(input.dims.last()?.size.max(1)) {
        for _ in 0..draws {
            let mut left = next() * weights.iter().sum::<f64>();
            let passes = |weight: &f64| {
                left -= weight;
                left < 0.0
            };
            let pick = weights.iter().position(passes).unwrap_or(0);
            weights[pick] *= f64::from(u8::from(replaces));
            picks.push(Int(pick as i64));
        }
    }
    call.out(0)?.write(picks);
    Some(())
}

pub fn permutation(call: &Call) -> Option<()> {
    let (mut numbers, mut next) = ((0..call.int(0)?).collect::<Vec<_>>(), source(call)?);
    numbers.sort_by_cached_key(|_| next().to_bits());
    call.out(0)?.write(numbers.into_iter().map(Int));
    Some(())
}
