//! Tries watchpoints on a child thread of npusan's own, before any target gets one.
//!
//! An aarch64 watchpoint traps before the access, and the kernel has to step over that. Until
//! Linux 6.6 and its backports it did not for a watchpoint with a BPF program, so the thread trapped
//! again and again. Some virtual machines accept a watchpoint and never fire it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use super::{ALLOWANCE, SLOTS, Trigger, Watchpoint, Watchpoints, Word};

pub(super) fn run(watchpoints: &Watchpoints) -> Result<()> {
    // A thread that traps again and again uses up its allowance, and so goes on by itself.
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || child(watchpoints)).map(|it| it.join())
    })?
    .map_err(|_| anyhow!("the trial of a watchpoint failed"))?
}

fn child(watchpoints: &Watchpoints) -> Result<()> {
    // They lie apart, so that no access is near two of them.
    let words = [const { [const { AtomicU64::new(0) }; 16] }; SLOTS];
    let watch = |[word, ..]: &[AtomicU64; 16]| {
        let word = Word { address: word.as_ptr() as u64, len: 8, trigger: Trigger::Store };
        watchpoints.set(nix::unistd::gettid().as_raw() as u32, word)
    };
    let set: Result<Vec<Watchpoint>, _> = words.iter().map(watch).collect();
    let set = set.context("the kernel refuses a watchpoint")?;
    for ([word, ..], watchpoint) in words.iter().zip(&set) {
        std::hint::black_box(word).store(1, Relaxed);
        let hits = watchpoint.hits()?;
        ensure!(hits > 0, "watchpoints do not fire on this machine");
        ensure!(hits == 1, "this kernel does not step over an access that hits a watchpoint");
    }
    // The kernel turns it off from an interrupt, which a few more hits may overtake.
    for value in 0..4 * ALLOWANCE {
        std::hint::black_box(&words[0][0]).store(value.into(), Relaxed);
    }
    let is_bounded = set[0].hits()? < u64::from(2 * ALLOWANCE);
    ensure!(is_bounded, "this kernel does not turn off a watchpoint that has used its allowance");
    Ok(())
}
