//! Where near a function's entry a probe is cheapest.
//!
//! The kernel emulates a few kinds of instruction and single-steps the rest, which takes a second
//! trap. A later instruction serves as well as the first when it runs exactly once for each call
//! and the arguments, and what they point at, are still as the caller left them.

use npusan_activity::limit;

use super::Elf;
use super::instruction::{Flow, Registers, Store};

limit!(STEPS = "landing distance": 16, "instructions by which an entry probe may move",
    Detail("The probe stays at the entry, where it costs more"));

/// What the instructions that a probe moves past must leave alone.
#[derive(Clone, Copy)]
struct Keep {
    registers: Registers,
    /// The most that they may write to memory.
    store: Store,
}

impl Elf {
    /// The file offset at which to probe the function, or call, at the file offset `entry`. Every
    /// argument register is as at `entry`; the stack pointer and frame pointer may not be.
    pub fn landing(&self, entry: u64) -> u64 {
        let keep = Keep { registers: self.arch().convention().arguments, store: Store::Stack };
        self.later_landing(entry, keep).unwrap_or(entry)
    }

    /// As `landing`, with the stack and the return address also as at `entry`, which stack
    /// arguments need, and by which a return is paired with its call.
    pub fn landing_with_frame(&self, entry: u64) -> u64 {
        let convention = self.arch().convention();
        let registers = convention.arguments | convention.frame;
        self.later_landing(entry, Keep { registers, store: Store::Nothing }).unwrap_or(entry)
    }

    /// Whether a probe at this file offset costs only one trap.
    pub fn is_emulated(&self, offset: u64) -> bool {
        let effect = self.address_of(offset).and_then(|address| self.effect(address));
        effect.is_some_and(|effect| effect.emulated)
    }

    fn later_landing(&self, entry: u64, keep: Keep) -> Option<u64> {
        let entry = self.address_of(entry)?;
        let first = self.effect(entry).filter(|first| !first.emulated)?;
        let past_marker = first.marker.then_some(entry + first.length);
        let choices = [self.first_emulated(entry, keep), past_marker];
        if choices == [None, None] {
            return None;
        }
        let function = self.piece(entry).ok()?;
        let transfers = self.body(entry).ok()?.listing.transfers;
        let runs_once = |landing: u64| {
            transfers.iter().all(|transfer| match transfer.flow {
                Flow::Jump(target) | Flow::Branch(target) => target <= entry || target > landing,
                // These can lead anywhere, but not back to where the frame is first made.
                Flow::Switch | Flow::Indirect => {
                    Some(landing) == past_marker && self.makes_frame(landing)
                }
                _ => true,
            })
        };
        let mut choices = choices.into_iter().flatten();
        self.offset_of(choices.find(|&landing| function.contains(landing) && runs_once(landing))?)
    }

    /// The first emulated instruction of the straight run from `entry` that respects `keep`.
    fn first_emulated(&self, entry: u64, keep: Keep) -> Option<u64> {
        let mut address = entry;
        for _ in 0..STEPS.size {
            let effect = self.effect(address)?;
            if effect.emulated {
                return Some(address);
            }
            let spoils = effect.writes & keep.registers != 0 || effect.store > keep.store;
            if spoils || effect.flow != Flow::Next {
                break;
            }
            address += effect.length;
        }
        None
    }

    fn makes_frame(&self, address: u64) -> bool {
        let frame = self.arch().convention().frame;
        self.effect(address)
            .is_some_and(|effect| effect.flow == Flow::Next && effect.writes & frame != 0)
    }
}
