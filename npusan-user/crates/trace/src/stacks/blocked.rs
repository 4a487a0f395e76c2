//! Unwinds a blocked thread, of whose registers only the stack pointer and the program counter are
//! known.
//!
//! Unwinding can also need the frame pointer, or on aarch64 the link register. Both are saved in a
//! frame record not far up the stack. So each place there is tried, and the first one that leads
//! on to the thread's outermost frames is taken.

use npusan_common::stack::{Cursor, MAX_NATIVE_FRAMES, Rule};

/// How far up the stack a frame record is looked for.
const SEARCHED_BYTES: u64 = 8 << 10;
/// Words that are no frame record do not lead through this many frames with unwinding rules.
const CONVINCING_FRAMES: usize = 8;

/// The addresses of the frames, innermost first. `bytes` is the stack from `stack` upwards.
pub fn frames(
    stack: u64,
    counter: u64,
    bytes: &[u8],
    rule_at: impl FnMut(u64) -> Rule,
) -> Vec<u64> {
    let mut unwinder = Unwinder { stack, bytes, rule_at };
    let limit = stack.saturating_add(bytes.len() as u64);
    let start = Cursor { address: counter.wrapping_sub(1), stack, limit, ..Cursor::default() };
    let Walk { mut frames, last, rule } = unwinder.walk(start);
    let mut records = (last.stack..limit.min(last.stack.saturating_add(SEARCHED_BYTES))).step_by(8);
    if rule.base == Rule::FRAME && last.frame == 0 {
        let rest = records.find_map(|frame| unwinder.verified(Cursor { frame, ..last }));
        frames.extend(rest.into_iter().flatten().skip(1));
    } else if frames.len() == 1 && rule.base != 0 && rule.return_address == 0 {
        // This leaf's caller is lost with the link register, but its record names the next one.
        let rest = records.find_map(|record| {
            let [frame, link] = [0, 8].map(|offset| unwinder.word(record.wrapping_add(offset)));
            let caller = Cursor { address: link.wrapping_sub(1), stack: frame, frame, ..last };
            (frame > record).then(|| unwinder.verified(caller))?
        });
        frames.extend(rest.into_iter().flatten());
    }
    frames.truncate(MAX_NATIVE_FRAMES);
    frames
}

struct Unwinder<'a, R> {
    stack: u64,
    bytes: &'a [u8],
    rule_at: R,
}

struct Walk {
    frames: Vec<u64>,
    /// The last of the frames, and its rule.
    last: Cursor,
    rule: Rule,
}

impl<R: FnMut(u64) -> Rule> Unwinder<'_, R> {
    fn walk(&mut self, mut last: Cursor) -> Walk {
        let mut frames = Vec::new();
        loop {
            frames.push(last.address);
            let (rule, mut caller) = ((self.rule_at)(last.address), last);
            if frames.len() == MAX_NATIVE_FRAMES || !caller.step(&rule, |at| self.word(at)) {
                return Walk { frames, last, rule };
            }
            last = caller;
        }
    }

    /// The frames from a guessed start, if they are many or reach a thread's first function.
    fn verified(&mut self, guess: Cursor) -> Option<Vec<u64>> {
        let Walk { frames, rule, .. } = self.walk(guess);
        let is_outermost = rule.base != 0 && rule.return_address == 0;
        (frames.len() >= CONVINCING_FRAMES || frames.len() > 2 && is_outermost).then_some(frames)
    }

    fn word(&self, address: u64) -> u64 {
        npusan_elf::u64_at(self.bytes, address.wrapping_sub(self.stack) as usize).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STACK: u64 = 0x7000;
    /// Each kind of function has its own range of addresses.
    const LEAF: u64 = 0x100;
    const WITH_FRAME_POINTER: u64 = 0x200;
    const WITH_RECORD_AT_BOTTOM: u64 = 0x300;
    const FIRST: u64 = 0x400;

    fn unwind(counter: u64, words: &[u64]) -> Vec<u64> {
        let rule_at = |address: u64| match address & !0xff {
            LEAF | FIRST => Rule { base: Rule::STACK, ..Rule::default() },
            WITH_FRAME_POINTER => {
                Rule { base: Rule::FRAME, top: 16, return_address: -8, saved_frame: -16 }
            }
            WITH_RECORD_AT_BOTTOM => {
                Rule { base: Rule::STACK, top: 16, return_address: -8, saved_frame: -16 }
            }
            _ => Rule::default(),
        };
        frames(STACK, counter, bytemuck::cast_slice(words), rule_at)
    }

    #[test]
    fn a_frame_pointer_is_found_past_a_stale_return_address() {
        let stale = [7, WITH_FRAME_POINTER + 9];
        let records = [STACK + 32, WITH_FRAME_POINTER + 3, 0, FIRST + 1];
        assert_eq!(
            unwind(WITH_FRAME_POINTER + 1, &[&stale[..], &records].concat()),
            [WITH_FRAME_POINTER, WITH_FRAME_POINTER + 2, FIRST]
        );
    }

    #[test]
    fn a_leaf_loses_only_its_own_caller() {
        let function = WITH_RECORD_AT_BOTTOM;
        let words = [STACK + 16, function + 1, STACK + 32, function + 2, 0, FIRST + 1];
        assert_eq!(unwind(LEAF + 1, &words), [LEAF, function, function + 1, FIRST]);
    }
}
