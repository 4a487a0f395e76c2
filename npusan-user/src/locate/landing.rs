//! Where near a function's entry a probe is cheapest.
//!
//! The kernel emulates a few kinds of instruction and single-steps the rest, which takes a second
//! trap. A later instruction serves as well as the first when it runs exactly once for each call
//! and the arguments, and what they point at, are still as the caller left them.

use super::Elf;
use super::instruction::{Flow, Registers};

/// How many instructions a probe may move.
const MAX_STEPS: usize = 16;

impl Elf {
    /// The file offset at which to probe the function, or call, at the file offset `entry`. Every
    /// argument register is as at `entry`; the stack pointer and frame pointer may not be.
    pub fn landing(&self, entry: u64) -> u64 {
        self.later_landing(entry, self.arch().convention().arguments).unwrap_or(entry)
    }

    /// As `landing`, with the stack pointer and the return address also as at `entry`, which
    /// stack arguments and return probes need.
    pub fn landing_with_frame(&self, entry: u64) -> u64 {
        let convention = self.arch().convention();
        self.later_landing(entry, convention.arguments | convention.frame).unwrap_or(entry)
    }

    fn later_landing(&self, entry: u64, keep: Registers) -> Option<u64> {
        let entry = self.address_of(entry)?;
        let first = self.effect(entry).filter(|first| !first.emulated)?;
        let past_marker = first.marker.then_some(entry + first.length);
        let mut choices =
            self.first_emulated(entry, keep).into_iter().chain(past_marker).peekable();
        choices.peek()?;

        let end = self.piece(entry).ok()?.end;
        let transfers = self.body(entry).ok()?.listing.transfers;
        let runs_once = |&landing: &u64| {
            transfers.iter().all(|transfer| match transfer.flow {
                Flow::Jump(target) | Flow::Branch(target) => target <= entry || target > landing,
                // A case can be anywhere, but not ahead of the instruction that makes the frame.
                Flow::Switch => {
                    self.makes_frame(entry + u64::from(first.marker) * first.length, landing)
                }
                _ => true,
            })
        };
        self.offset_of(choices.filter(|&landing| landing < end).find(runs_once)?)
    }

    /// The first emulated instruction of the straight run from `entry` that leaves `keep` alone.
    fn first_emulated(&self, entry: u64, keep: Registers) -> Option<u64> {
        let mut address = entry;
        for _ in 0..MAX_STEPS {
            let effect = self.effect(address)?;
            if effect.emulated {
                return Some(address);
            }
            if effect.flow != Flow::Next || effect.writes & keep != 0 || effect.stores {
                break;
            }
            address += effect.length;
        }
        None
    }

    /// Whether `landing` is the function's first real instruction, and moves the stack pointer.
    fn makes_frame(&self, first: u64, landing: u64) -> bool {
        let frame = self.arch().convention().frame;
        let grows = |effect: super::instruction::Effect| {
            effect.flow == Flow::Next && effect.writes & frame != 0
        };
        landing == first && self.effect(landing).is_some_and(grows)
    }
}
