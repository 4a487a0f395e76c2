//! Moves a process's watchpoints from one recurring pinned buffer to the next.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use npusan_activity::{Kind, ProcessId};
use npusan_common::stack::Config;
use npusan_trace::target::Process;
use npusan_trace::watchpoints::{ProgramThreads, Watchpoint, Word};

use crate::live::prices::Prices;
use crate::live::tracer::Tracer;

/// The usual length of a turn. With the allowance of each watchpoint, it bounds how many hits a
/// thread takes in a second.
const TURN: Duration = Duration::from_millis(250);
/// A turn may end this soon for a download that has just begun to recur.
const SHORT_TURN: Duration = Duration::from_millis(50);

/// Watchpoints may take this share of the time, and may save up that share of this long.
const SHARE: f64 = 0.015;
const SAVINGS: Duration = Duration::from_secs(10);

pub struct Rotation {
    threads: ProgramThreads,
    /// The threads of this turn, and how many of their context switches and hits are paid for.
    watched: (Vec<u32>, u64),
    watchpoints: Vec<Watchpoint>,
    began: Option<Instant>,
    credit: Credit,
    has_reported_failure: bool,
}

/// A thread's debug registers are loaded at each of its context switches. On a virtual machine that
/// traps to the hypervisor as a hit does, so there the watchpoints must rest between turns.
struct Credit {
    /// What a hit or a context switch costs, in seconds.
    price: f64,
    /// When all that has been spent will have been earned.
    paid_at: Instant,
}

impl Credit {
    fn spend(&mut self, traps: u64, now: Instant) {
        let to_earn = Duration::from_secs_f64(traps as f64 * self.price / SHARE);
        self.paid_at = self.paid_at.max(now) + to_earn.min(SAVINGS);
    }

    fn is_used_up(&self, now: Instant) -> bool {
        self.paid_at > now + SAVINGS
    }
}

impl Rotation {
    pub fn new(prices: Option<Prices>) -> Self {
        let price = prices.map_or(0.0, |prices| prices.of(1, 1));
        Self {
            threads: ProgramThreads::default(),
            watched: (Vec::new(), 0),
            watchpoints: Vec::new(),
            began: None,
            credit: Credit { price, paid_at: Instant::now() },
            has_reported_failure: false,
        }
    }

    /// Begins the next turn if it is due. Call it with the ring read to its end.
    pub fn advance(
        &mut self,
        tracer: &mut Tracer,
        id: ProcessId,
        process: &Process,
        stacks: &Config,
    ) {
        let turn = if tracer.decoder().has_new_download(id) { SHORT_TURN } else { TURN };
        if self.began.is_some_and(|began| began.elapsed() < turn) {
            return;
        }
        self.charge(process);
        let rests =
            self.credit.is_used_up(Instant::now()) && !tracer.decoder().has_new_host_buffer(id);
        if !rests && tracer.decoder().needs_longer_turn(id) {
            self.began = Some(Instant::now());
            return;
        }
        self.stop(tracer, id, process);
        let words = if rests { Vec::new() } else { tracer.decoder().choose_watched_words(id) };
        if !words.is_empty() {
            match self.set(tracer, process, stacks, &words) {
                Ok(()) => tracer.decoder().begin_watchpoint_turn(id),
                Err(_) if self.has_reported_failure || !process.alive() => {}
                Err(why) => {
                    self.has_reported_failure = true;
                    tracer.decoder().announce(id, Kind::NoWatchpoints(why.into()));
                }
            }
        }
        self.began = Some(Instant::now());
    }

    pub fn stop(&mut self, tracer: &mut Tracer, id: ProcessId, process: &Process) {
        if self.began.take().is_some() {
            tracer.decoder().end_watchpoint_turn(id);
            self.charge(process);
            self.watched = (Vec::new(), 0);
            self.watchpoints.clear();
        }
    }

    /// Spends what the turn's traps have cost since the last call.
    fn charge(&mut self, process: &Process) {
        let (threads, charged) = &mut self.watched;
        let hits: u64 = self.watchpoints.iter().filter_map(|it| it.hits().ok()).sum();
        let traps = ProgramThreads::context_switches(process, threads) + hits;
        self.credit.spend(traps.saturating_sub(std::mem::replace(charged, traps)), Instant::now());
    }

    /// Each thread gets all of the words or none, since a read is judged by the words that it hits.
    fn set(
        &mut self,
        tracer: &mut Tracer,
        process: &Process,
        stacks: &Config,
        words: &[Word],
    ) -> Result<(), String> {
        if *stacks == Config::default() {
            return Err("watchpoints need stacks".into());
        }
        let watchpoints = tracer.watchpoints()?;
        let mut failure = None;
        let threads = self.threads.list(process, stacks);
        self.watched = (threads.clone(), ProgramThreads::context_switches(process, &threads));
        for thread in threads {
            match words
                .iter()
                .map(|&word| watchpoints.set(thread, word))
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(set) => self.watchpoints.extend(set),
                // The thread has exited.
                Err(error) if error.raw_os_error() == Some(Errno::ESRCH as i32) => {}
                Err(error) => failure = Some(format!("the kernel refuses a watchpoint: {error}")),
            }
        }
        failure.filter(|_| self.watchpoints.is_empty()).map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the turns in ten minutes that have watchpoints, if each costs `cost` of its time.
    fn duty(cost: f64) -> f64 {
        let start = Instant::now();
        let mut credit = Credit { price: cost * TURN.as_secs_f64(), paid_at: start };
        let takes_turn = |&turn: &u32| {
            let rests = credit.is_used_up(start + TURN * turn);
            credit.spend((!rests).into(), start + TURN * (turn + 1));
            !rests
        };
        (0..2400).filter(takes_turn).count() as f64 / 2400.0
    }

    #[test]
    fn watchpoints_rest_only_as_far_as_their_share_needs() {
        assert_eq!(duty(0.01), 1.0);
        assert!((0.25..0.26).contains(&duty(0.06)), "{}", duty(0.06));
    }
}
