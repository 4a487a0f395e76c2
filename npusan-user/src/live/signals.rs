//! The signals that end a run, so that its outputs are still written.

use std::future::poll_fn;
use std::task::Poll;
use std::{io, mem, ptr};

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // nohup ignores SIGHUP on purpose. A script's `&` ignores SIGINT, yet `kill -INT` is meant.
        let hang_up = Some(Signal::SIGHUP).filter(|signal| !is_ignored(*signal));
        let wanted = [Signal::SIGINT, Signal::SIGTERM].into_iter().chain(hang_up);
        let catch = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        wanted.map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut all = self.0.iter_mut();
            all.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
