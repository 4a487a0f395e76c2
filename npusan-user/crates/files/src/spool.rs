//! Writing in the background. Each output has a queue and a thread of its own, so a paused terminal,
//! a pipe that nobody reads or a slow disk holds up nothing but that output.
//!
//! A write only adds to the queue. A failure shows at a later write or flush, or else in
//! [`finish_all`], which is the one place where npusan waits for its readers.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use npusan_activity::limit;

limit!(BACKLOG = "output backlog": 128 << 20, "bytes that wait for one output's reader",
    Refuses("That output ends there, and npusan exits with 1"));

/// After a signal, an output that takes nothing for this long is abandoned.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
/// A longer write is split, so that a slow reader is seen to make progress.
const CHUNK: usize = 64 << 10;

static SPOOLS: Mutex<Vec<Spool>> = Mutex::new(Vec::new());
static MAY_WAIT: AtomicBool = AtomicBool::new(true);
static HURRY: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a full queue fails its output. Until this is called the writer waits for room, which
/// suits a replay, since that has no records to lose.
pub fn never_wait() {
    MAY_WAIT.store(false, Ordering::Relaxed);
}

/// The flag that a signal sets to make [`finish_all`] give up on outputs that are blocked.
pub fn hurry_flag() -> Arc<AtomicBool> {
    Arc::clone(&HURRY)
}

/// Waits until everything has been written, and gives the failures that no writer has been told of.
pub fn finish_all() -> Vec<String> {
    static HURRIED_AT: OnceLock<Instant> = OnceLock::new();
    let out_of_time =
        || HURRY.load(Ordering::Relaxed) && HURRIED_AT.get_or_init(Instant::now).elapsed() > GRACE;
    let spools = lock(&SPOOLS).clone();
    let finish = |spool: &Spool| {
        spool.drain(out_of_time);
        let name = spool.state().name.clone()?;
        let is_news = !spool.state().failure_told;
        // A reader that has had enough, such as `head`, is no failure of npusan's.
        let error =
            spool.check().err().filter(|it| is_news && it.kind() != ErrorKind::BrokenPipe)?;
        Some(format!("cannot write {name}: {error}"))
    };
    spools.iter().filter_map(finish).collect()
}

type Job = Box<dyn FnOnce() -> io::Result<()> + Send>;

#[derive(Clone)]
pub struct Spool(Arc<(Mutex<State>, Condvar)>);

struct State {
    /// The output's name in messages. Without one, a failure is not worth a message.
    name: Option<String>,
    jobs: VecDeque<(usize, Job)>,
    /// The bytes of those jobs and of the one that is running.
    backlog: usize,
    last_progress: Instant,
    failure: Option<(ErrorKind, String)>,
    failure_told: bool,
}

impl Spool {
    pub fn start(name: Option<String>) -> io::Result<Self> {
        let state = State {
            name,
            jobs: VecDeque::new(),
            backlog: 0,
            last_progress: Instant::now(),
            failure: None,
            failure_told: false,
        };
        let spool = Self(Arc::new((Mutex::new(state), Condvar::new())));
        // The thread inherits this mask. Signals are for the main thread, except the one that the
        // kernel sends to a thread whose file has grown too large.
        let mut signals = SigSet::all();
        signals.remove(Signal::SIGXFSZ);
        let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let worker = spool.clone();
        let started = thread::Builder::new().name("output".into()).spawn(move || worker.work());
        mask.thread_set_mask()?;
        started?;
        lock(&SPOOLS).push(spool.clone());
        Ok(spool)
    }

    /// Queues a job that holds `bytes` of memory, unless this output has failed.
    pub fn submit(
        &self,
        bytes: usize,
        job: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.make_room()?;
        self.push(bytes, Box::new(job));
        Ok(())
    }

    /// Gives the failure that has ended this output, if there is one. The caller must report it.
    pub fn check(&self) -> io::Result<()> {
        let mut state = self.state();
        state.failure_told = state.failure.is_some();
        state.failure.clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }

    /// Waits for what is queued, for as long as that makes progress.
    pub fn settle(&self) {
        let state = self.state();
        drop(self.wait_while(state, |it| it.backlog > 0 && it.last_progress.elapsed() < GRACE));
    }

    pub(crate) fn rename(&self, name: &str) {
        self.state().name = Some(name.to_owned());
    }

    pub(crate) fn has_room(&self) -> bool {
        !BACKLOG.is_reached(self.state().backlog)
    }

    pub(crate) fn has_lost_its_reader(&self) -> bool {
        matches!(self.state().failure, Some((ErrorKind::BrokenPipe, _)))
    }

    pub(crate) fn push_write(&self, file: &Arc<File>, bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK) {
            let (file, chunk) = (Arc::clone(file), chunk.to_vec());
            self.push(chunk.len(), Box::new(move || write_all(&file, &chunk)));
        }
    }

    fn make_room(&self) -> io::Result<()> {
        let is_full = |state: &State| BACKLOG.is_reached(state.backlog);
        let may_wait = MAY_WAIT.load(Ordering::Relaxed);
        let mut state = self.wait_while(self.state(), |state| may_wait && is_full(state));
        if is_full(&state) {
            let behind = format!("its reader is {} MiB behind", BACKLOG.size >> 20);
            state.failure.get_or_insert((ErrorKind::TimedOut, behind));
        }
        drop(state);
        self.check()
    }

    fn push(&self, bytes: usize, job: Job) {
        let bytes = bytes + size_of::<(usize, Job)>();
        let mut state = self.state();
        if state.backlog == 0 {
            state.last_progress = Instant::now();
        }
        state.backlog += bytes;
        state.jobs.push_back((bytes, job));
        self.0.1.notify_all();
    }

    fn drain(&self, out_of_time: impl Fn() -> bool) {
        let abandoned = |state: &State| out_of_time() && state.last_progress.elapsed() > GRACE;
        let mut state = self.wait_while(self.state(), |it| it.backlog > 0 && !abandoned(it));
        if state.backlog > 0 {
            state.failure.get_or_insert((ErrorKind::TimedOut, "it is not being read".into()));
        }
    }

    fn work(&self) {
        loop {
            let idle = self.0.1.wait_while(self.state(), |state| state.jobs.is_empty());
            let next = idle.unwrap_or_else(PoisonError::into_inner).jobs.pop_front();
            let Some((bytes, job)) = next else { continue };
            let outcome = job();
            let mut state = self.state();
            (state.backlog, state.last_progress) = (state.backlog - bytes, Instant::now());
            if let Err(error) = outcome {
                // What follows would leave a hole in the output.
                state.jobs.clear();
                state.backlog = 0;
                state.failure.get_or_insert((error.kind(), error.to_string()));
            }
            self.0.1.notify_all();
        }
    }

    /// `waits` may also depend on the clock and on signals.
    fn wait_while<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        waits: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        while waits(&state) {
            state = self.0.1.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.0)
    }
}

/// A file that is written through a spool. `flush` does not wait; it only asks for a failure.
#[derive(Clone)]
pub struct SpooledFile {
    pub(crate) spool: Spool,
    pub(crate) file: Arc<File>,
}

impl SpooledFile {
    pub fn new(name: String, file: File) -> io::Result<Self> {
        Ok(Self { spool: Spool::start(Some(name))?, file: Arc::new(file) })
    }
}

impl Write for SpooledFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spool.make_room()?;
        self.spool.push_write(&self.file, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.spool.check()
    }
}

/// Another process that shares the descriptor may have made it non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(POLL);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    fn pipe() -> (io::PipeReader, SpooledFile) {
        let (reader, writer) = io::pipe().unwrap();
        (reader, SpooledFile::new("a pipe".into(), OwnedFd::from(writer).into()).unwrap())
    }

    #[test]
    fn an_unread_output_keeps_its_backlog_and_then_fails() {
        never_wait();
        let (mut reader, mut output) = pipe();
        let block: Vec<u8> = (0..=u8::MAX).collect::<Vec<_>>().repeat(4096);
        let taken = (0..1000).take_while(|_| output.write_all(&block).is_ok()).count();
        assert!(taken.abs_diff(BACKLOG.size / block.len()) <= 1, "{taken}");
        assert_eq!(output.flush().unwrap_err().to_string(), "its reader is 128 MiB behind");
        drop(output);
        let mut read = Vec::new();
        reader.read_to_end(&mut read).unwrap();
        assert!(read == block.repeat(taken));
    }

    #[test]
    fn a_failure_shows_at_a_later_flush() {
        let (reader, mut output) = pipe();
        drop(reader);
        output.write_all(b"unheard").unwrap();
        output.spool.settle();
        assert_eq!(output.flush().unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}
