//! Moves a process's watchpoints from one recurring pinned buffer to the next.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use npusan_activity::{Kind, ProcessId};
use npusan_common::stack::Config;
use npusan_trace::target::Process;
use npusan_trace::watchpoints::{ProgramThreads, Watchpoint, Word};

use crate::live::tracer::Tracer;

/// With the allowance of each watchpoint, this bounds how many hits a thread takes in a second.
const TURN: Duration = Duration::from_millis(250);
/// A turn may end this soon for a download that has just begun to recur.
const SHORT_TURN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Rotation {
    threads: ProgramThreads,
    watchpoints: Vec<Watchpoint>,
    began: Option<Instant>,
    has_reported_failure: bool,
}

impl Rotation {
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
        self.stop(tracer, id);
        let words = tracer.decoder().choose_watched_words(id);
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

    pub fn stop(&mut self, tracer: &mut Tracer, id: ProcessId) {
        if self.began.take().is_some() {
            tracer.decoder().end_watchpoint_turn(id);
            self.watchpoints.clear();
        }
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
        for thread in self.threads.list(process, stacks) {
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
