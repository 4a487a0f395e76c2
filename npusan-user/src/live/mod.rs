//! Watching running processes: the loop that ties `target`, `capture` and `ascend` to a sink.

mod attachment;
mod budget;
mod libraries;
mod session;
mod source;
mod watched;

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

pub use self::libraries::Libraries;
use self::session::Session;
use self::source::Source;
pub use self::source::no_cann;
use crate::activity::{Needs, Sink};
use crate::ascend::operators::Operators;
use crate::capture::{self, Reaper, Sizes};

const TICK: Duration = Duration::from_millis(100);
/// How long the ring is left to fill when it has run dry.
const NAP: Duration = Duration::from_millis(4);

pub enum Selection {
    Pids { pids: Vec<u32>, children: bool },
    Command { words: Vec<OsString>, environment: Vec<(OsString, OsString)> },
    Node { cgroup: Option<PathBuf> },
}

pub struct Options {
    pub needs: Needs,
    pub operators: Operators,
    pub duration: Option<Duration>,
    /// The share of a target's time that the probes may take.
    pub max_overhead: Option<f64>,
    pub ring_bytes: Option<u32>,
    pub multi_attach: bool,
    pub empty_probes: bool,
}

/// Recording has stopped. Dropping this waits until the probes are gone, which can take a while
/// on an old kernel, so the report should come first.
pub struct Ending {
    pub command_status: Option<u8>,
    reaper: Reaper,
}

impl Drop for Ending {
    fn drop(&mut self) {
        let left = self.reaper.waiting();
        if left > 30 {
            notice(format_args!("removing {left} probes, which this kernel does one at a time"));
        }
    }
}

/// A line for the user, which a closed standard error does not turn into a panic.
pub fn notice(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "npusan: {text}");
}

/// Feeds `sink` until the duration is up, a signal comes, the targets exit or the sink has enough.
pub fn observe(selection: Selection, options: Options, sink: &mut dyn Sink) -> Result<Ending> {
    Source::validate(&selection)?;
    capture::check_privileges()?;
    capture::check_kernel()?;
    let single = matches!(&selection, Selection::Pids { pids, children: false } if pids.len() == 1);
    let ring_bytes = options.ring_bytes.unwrap_or(if single { 32 << 20 } else { 64 << 20 });
    let sizes = Sizes { ring_bytes, threads: if single { 256 } else { 1024 } };
    let duration = options.duration;
    // A command is held at its first instruction until its first change is let go.
    let mut source = Source::open(&selection)?;
    let mut session = match Session::new(options, sizes, &selection) {
        Ok(session) => session,
        Err(error) => {
            source.signal(Signal::SIGKILL);
            return Err(error);
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(drive(&mut source, &mut session, duration, sink))?;
    Ok(Ending { command_status: source.status(), reaper: session.close(sink) })
}

async fn drive(
    source: &mut Source,
    session: &mut Session,
    duration: Option<Duration>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let changes = source
        .fd()
        .map(|fd| AsyncFd::with_interest(fd.as_raw_fd(), Interest::READABLE))
        .transpose()?;

    source.start(session, sink)?;
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut next_tick = Instant::now();
    loop {
        source.serve(session, sink);
        let more = session.read(sink);
        let now = Instant::now();
        if now >= next_tick {
            next_tick = now + TICK;
            source.poll(session, sink);
            session.tick(sink);
            if sink.tick().is_break() {
                return Ok(());
            }
        }
        if deadline.is_some_and(|deadline| now >= deadline) && !source.outlast(session, sink)
            || source.finished()
        {
            return Ok(());
        }
        let changed = async {
            match &changes {
                Some(changes) => {
                    drop(changes.readable().await.map(|mut ready| ready.clear_ready()))
                }
                None => std::future::pending().await,
            }
        };
        let rested = async {
            if more { tokio::task::yield_now().await } else { tokio::time::sleep(NAP).await }
        };
        let received = tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
            _ = hang_up.recv() => Signal::SIGHUP,
            () = changed => continue,
            () = rested => continue,
        };
        if !source.pass_on(received) {
            return Ok(());
        }
    }
}
