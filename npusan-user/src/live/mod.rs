//! Watching running processes: the loop that ties processes, probes and the decoder to a sink.

mod attachment;
mod debuggers;
mod descendants;
mod heartbeat;
mod leak_checker;
mod libraries;
mod prices;
mod sampling;
mod session;
mod sharing;
mod signals;
mod source;
mod tracer;
mod watched;

use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use npusan_activity::{Needs, Sink, relay};
use npusan_ascend::operators::Operators;
use npusan_files::spool;
use npusan_files::stdio::Messages;
use npusan_trace::capture::{self, Probes, Reaper, Sizes, program};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub use self::debuggers::debugger_warning;
pub use self::descendants::{no_cann, workers_below};
pub use self::heartbeat::Heartbeat;
pub use self::libraries::Libraries;
use self::session::Session;
use self::signals::{Request, Signals};
pub use self::source::Selection;
use self::source::Source;

/// The ring is mapped twice, so it counts double in npusan's resident memory.
const RING_BYTES: u32 = 32 << 20;
const TICK: Duration = Duration::from_millis(100);
/// How long the ring is left to fill when it has run dry.
const NAP: Duration = Duration::from_millis(4);

pub struct Options {
    /// The command of npusan's that is running, such as `attach`.
    pub command: &'static str,
    pub stall_after: Duration,
    pub stacks: bool,
    pub operators: Operators,
    pub duration: Option<Duration>,
    /// The share of a target's time that the probes may take.
    pub max_overhead: Option<f64>,
    pub ring_bytes: Option<u32>,
    pub multi_attach: bool,
    pub empty_probes: bool,
    pub no_host_checks: bool,
}

/// Recording has stopped. Dropping this waits until the probes are gone, which can take a while
/// on an old kernel, so the report should come first.
pub struct Ending {
    pub command_status: Option<u8>,
    reaper: Reaper,
    one_at_a_time: bool,
}

impl Drop for Ending {
    fn drop(&mut self) {
        let left = self.reaper.pending();
        if self.one_at_a_time && left > 30 {
            notice(format_args!("removing {left} probes, which this kernel does one at a time"));
        }
    }
}

/// A line for the user. It never waits for standard error, and never fails.
pub fn notice(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = Messages.write_all(format!("npusan: {text}\n").as_bytes());
}

/// Nothing stands in the way of watching, and nothing has been touched yet. A command is held at
/// its first instruction, and is killed if this is dropped.
pub struct Ready {
    source: Box<dyn Source>,
    probes: Probes,
    options: Options,
    heartbeat: Heartbeat,
}

/// Makes every check that can refuse the run. Call it before opening any output, since a refusal
/// must leave those as they were.
pub fn prepare(selection: &Selection, options: Options) -> Result<Ready> {
    selection.validate()?;
    capture::check_privileges()?;
    capture::check_kernel()?;
    let single = matches!(selection, Selection::Pids { pids, children: false } if pids.len() == 1);
    let ring_bytes = options.ring_bytes.unwrap_or(RING_BYTES);
    let sizes = Sizes { ring_bytes, threads: if single { 256 } else { 1024 } };
    // This forks, so it comes before the ring is mapped.
    let source = selection.open()?;
    let mut probes = Probes::load(sizes, options.multi_attach)?;
    probes.empty = options.empty_probes;
    for program in [program::ENTER, program::LEAVE_AT_RET] {
        probes.prepare(program)?;
    }
    Ok(Ready { source, probes, options, heartbeat: Heartbeat::default() })
}

impl Ready {
    pub fn heartbeat(&self) -> Heartbeat {
        self.heartbeat.clone()
    }

    /// Feeds `sink` until the duration is up, a signal comes, the targets exit or it has enough.
    pub fn observe(self, needs: Needs, sink: &mut dyn Sink) -> Result<Ending> {
        spool::never_wait();
        relay::run(sink, |sink| self.capture(needs, sink))?
    }

    fn capture(self, needs: Needs, sink: &mut dyn Sink) -> Result<Ending> {
        let Self { mut source, probes, options, heartbeat } = self;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut signals = runtime.block_on(async { Signals::catch() })?;
        let (duration, one_at_a_time) = (options.duration, !probes.multi_attach());
        let mut session = Session::new(probes, options, needs, source.mode(), heartbeat)?;
        runtime.block_on(drive(&mut *source, &mut session, &mut signals, duration, sink))?;
        let command_status = source.conclude(&mut session, sink);
        Ok(Ending { command_status, reaper: session.close(sink), one_at_a_time })
    }
}

async fn drive(
    source: &mut dyn Source,
    session: &mut Session,
    signals: &mut Signals,
    duration: Option<Duration>,
    sink: &mut dyn Sink,
) -> Result<()> {
    // SAFETY: `source` keeps the descriptor open for longer than this function runs.
    let register = |fd| unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
    let changes = source.fd().map(|fd| register(fd.as_raw_fd())).transpose()?;

    source.start(session, sink)?;
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut next_tick = Instant::now();
    loop {
        source.serve(session, sink);
        let more = session.read(sink);
        let now = Instant::now();
        let mut enough = deadline.is_some_and(|deadline| now >= deadline);
        if now >= next_tick {
            next_tick = now + TICK;
            source.poll(session, sink);
            session.tick(sink);
            enough |= sink.tick().is_break();
        }
        if enough && source.stop_watching(session, sink).is_break() || source.finished() {
            return Ok(());
        }
        let request = tokio::select! {
            request = signals.next() => request,
            () = readable(changes.as_ref()) => continue,
            () = rest(more) => continue,
        };
        if answer(request, source, session, sink).is_break() {
            return Ok(());
        }
    }
}

/// Waits until `fd` is readable, or for ever if there is none.
async fn readable(fd: Option<&AsyncFd<RawFd>>) {
    match fd {
        Some(fd) => drop(fd.readable().await.map(|mut ready| ready.clear_ready())),
        None => std::future::pending().await,
    }
}

/// Leaves the ring to fill, unless `more` records wait in it.
async fn rest(more: bool) {
    if more { tokio::task::yield_now().await } else { tokio::time::sleep(NAP).await }
}

fn answer(
    request: Request,
    source: &mut dyn Source,
    session: &mut Session,
    sink: &mut dyn Sink,
) -> ControlFlow<()> {
    match request {
        Request::ReportSoFar => {
            session.read_all(sink);
            sink.report_so_far();
            ControlFlow::Continue(())
        }
        Request::StopWatching => source.stop_watching(session, sink),
        Request::End(signal) => source.interrupt(signal),
    }
}
