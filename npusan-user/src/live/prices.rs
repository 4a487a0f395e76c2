//! What a probe's hit costs on this machine, timed on npusan's own code.

use std::time::Instant;

use anyhow::{Context, Result};
use npusan_trace::capture::{Probes, Reaper, Removals, program};
use npusan_trace::target::Process;

/// What the probe's own work, and the caches that it disturbs, add to its trap.
const PROGRAM_COST: f64 = 2e-6;
const CALLS: u32 = 200;

/// In seconds.
#[derive(Clone, Copy)]
pub struct Prices {
    /// At an instruction that the kernel emulates.
    pub hit: f64,
    /// What single-stepping adds to that.
    pub step: f64,
}

impl Prices {
    /// `single_steps` are those of the hits that were single-stepped.
    pub fn of(self, hits: u64, single_steps: u64) -> f64 {
        hits as f64 * self.hit + single_steps as f64 * self.step
    }
}

// SAFETY: it keeps to the calling convention: it changes only a scratch register.
#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rax", "pop rax", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("adr x0, .", "ret");
}

// SAFETY: as above.
#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov eax, 1", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x0, 1", "ret");
}

pub fn measure(probes: &mut Probes, reaper: &Reaper) -> Result<Prices> {
    let trap = time(probes, reaper, emulated)?;
    let step = (time(probes, reaper, stepped)? - trap).max(0.0);
    Ok(Prices { hit: trap + PROGRAM_COST, step })
}

fn time(probes: &mut Probes, reaper: &Reaper, function: extern "C" fn()) -> Result<f64> {
    let own = Process::open(std::process::id())?;
    let address = function as *const () as u64;
    let modules = own.modules()?;
    let found = modules.iter().find_map(|module| Some((module, module.offset_of(address)?)));
    let (module, offset) = found.context("npusan cannot find its own code")?;
    let file = own.open_module(module)?;
    let link = probes.attach(program::LEAVE_AT_RET, &file, &[offset], Some(own.pid()))?;
    let batch = || {
        let start = Instant::now();
        (0..CALLS).for_each(|_| function());
        start.elapsed().as_secs_f64() / f64::from(CALLS)
    };
    let best = (0..5).map(|_| batch()).fold(f64::MAX, f64::min);
    reaper.remove([link], &Removals::default());
    Ok(best)
}
