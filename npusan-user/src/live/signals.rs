//! The signals that would kill npusan, which it catches so that its outputs are still written.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use npusan_files::spool;
use npusan_trace::target::was_ignored;
use tokio::signal::unix::{self, SignalKind};

/// These are caught even if they were ignored at the start. A shell starts a background job with
/// SIGINT and SIGQUIT ignored, but `kill -INT` must still stop npusan.
const ALWAYS_CAUGHT: [i32; 5] = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXFSZ];
/// These stay ignored if they were, as `nohup` has SIGHUP be. So do the real-time signals.
const CAUGHT: [i32; 9] = [
    SIGHUP,
    SIGUSR2,
    SIGXCPU,
    libc::SIGALRM,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGPWR,
    libc::SIGSTKFLT,
    libc::SIGVTALRM,
];

pub enum Request {
    ReportSoFar,
    /// npusan has reached a limit of its own, which is no concern of a command that it runs.
    StopWatching,
    /// The run is to end, with this signal.
    End(i32),
}

pub struct Signals(Vec<(i32, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let others = CAUGHT.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let mut caught = Vec::new();
        for signal in ALWAYS_CAUGHT.into_iter().chain(others.filter(|it| !was_ignored(*it))) {
            match unix::signal(SignalKind::from_raw(signal)) {
                Ok(stream) => caught.push((signal, stream)),
                // An emulator keeps some real-time signals to itself.
                Err(_) if signal >= libc::SIGRTMIN() => continue,
                Err(error) => return Err(error),
            }
            // Ctrl-C asks for the report, and whoever typed it may be slow to read that.
            if ![SIGINT, SIGUSR1].contains(&signal) {
                signal_hook::flag::register(signal, spool::hurry_flag())?;
            }
        }
        Ok(Self(caught))
    }

    pub async fn next(&mut self) -> Request {
        let received = poll_fn(|context| {
            let mut all = self.0.iter_mut();
            all.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        });
        match received.await {
            SIGUSR1 => Request::ReportSoFar,
            SIGXFSZ | SIGXCPU => Request::StopWatching,
            signal => Request::End(signal),
        }
    }
}

impl Drop for Signals {
    /// Only the outputs are left, so Ctrl-C now means that they are not to be waited for.
    fn drop(&mut self) {
        let _ = signal_hook::flag::register(SIGINT, spool::hurry_flag());
    }
}
