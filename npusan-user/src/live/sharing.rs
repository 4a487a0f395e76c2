//! Probes that are attached once for a file, and not once for each worker.
//!
//! At each hit the kernel goes through every probe on that instruction, and to remove a probe it goes
//! through every process. So probes for each worker make a hit dearer, and their removal can take
//! minutes. A file's probes trap in every process that maps it, though, so they are shared only
//! while all of those are watched.

use std::task::Poll;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use npusan_activity::limit;
use npusan_trace::capture::Link;
use npusan_trace::target::background::{self, Outcome};
use npusan_trace::target::{self, FileId, Task};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachment::Attachment;

/// The least time between searches for outsiders.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// A search reads every process's mappings, so on a crowded node they are this many times as far
/// apart as they are long.
const SEARCH_SPACING: u32 = 100;
/// Any process can make a read of its mappings block, so a search has a thread of its own.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);

/// The processes that map one of the files, and how much CPU time it took to find them.
type Search = Task<(Vec<(u32, FileId)>, nix::Result<Duration>)>;

limit!(FILES = "shared files": 4096, "files whose probes may be shared",
    Detail("Further ones are probed in each process apart"));

pub struct Sharing {
    attachment: Attachment,
    /// A file's probes are shared if this many processes map it.
    least_workers: usize,
    /// The watched processes; `None` if nothing is shared any more.
    insiders: Option<FxHashSet<u32>>,
    shared: FxHashMap<FileId, bool>,
    /// The outsiders that the last search found.
    outsiders: FxHashSet<u32>,
    /// The search that is under way began at `next_search`.
    search: Option<Search>,
    next_search: Instant,
}

impl Sharing {
    /// Without multi-attach each probe is slow to remove, so sharing pays with fewer workers.
    pub fn new(allowed: bool, multi_attach: bool) -> Self {
        Self {
            attachment: Attachment::default(),
            least_workers: if multi_attach { 8 } else { 2 },
            insiders: allowed.then(FxHashSet::default),
            shared: FxHashMap::default(),
            outsiders: FxHashSet::default(),
            search: None,
            next_search: Instant::now(),
        }
    }

    pub fn attachment(&mut self) -> &mut Attachment {
        &mut self.attachment
    }

    pub fn join(&mut self, pid: u32) {
        self.insiders.iter_mut().for_each(|insiders| _ = insiders.insert(pid));
    }

    pub fn leave(&mut self, pid: u32) {
        self.insiders.iter_mut().for_each(|insiders| _ = insiders.remove(&pid));
    }

    /// Decides for each new one of `files` whether its probes are to be shared. That takes a search of
    /// the whole node, during which `meanwhile` is called again and again.
    pub fn decide(&mut self, files: impl Iterator<Item = FileId>, meanwhile: &mut dyn FnMut()) {
        let Some(insiders) = self.insiders.as_ref().filter(|it| it.len() >= self.least_workers)
        else {
            return;
        };
        let new: FxHashSet<_> = files.filter(|file| !self.shared.contains_key(file)).collect();
        if new.is_empty() {
            return;
        }
        let wanted = Vec::from_iter(new.iter().copied());
        let Ok(Outcome::Done(all)) = background::run(move || target::mappers(&wanted), meanwhile)
        else {
            self.least_workers = usize::MAX;
            return;
        };
        for file in new {
            let has_twin = self.shared.keys().any(|other| other.is_twin_of(file))
                || all.iter().any(|(_, id)| id.is_twin_of(file));
            let mappers = || all.iter().filter(|(_, id)| *id == file).map(|(pid, _)| pid);
            let is_shared = !has_twin
                && mappers().count() >= self.least_workers
                && mappers().all(|pid| insiders.contains(pid));
            FILES.insert(&mut self.shared, file, is_shared);
        }
    }

    /// Whether one set of probes on this file serves all processes. The first answer holds until
    /// sharing stops, so a file that has not been decided on is never shared.
    pub fn shares(&mut self, file: FileId) -> bool {
        self.insiders.is_some()
            && FILES.has_room_for(&self.shared, &file)
            && *self.shared.entry(file).or_insert(false)
    }

    /// Whether shared probes may fire in this file too, under its other name.
    pub fn has_twin_of(&self, file: FileId) -> bool {
        self.shared.iter().any(|(other, shared)| *shared && other.is_twin_of(file))
    }

    /// Gives the reason to stop sharing, if a process that is not watched has mapped a shared file for
    /// two searches in a row. A worker that had only just started is an insider by the second.
    pub fn find_outsider(&mut self) -> Option<String> {
        let now = Instant::now();
        let insiders = self.insiders.as_ref().filter(|_| now >= self.next_search)?;
        let Some(search) = &self.search else {
            self.search = self.start_search();
            return None;
        };
        let Poll::Ready(found) = search.wait(Duration::ZERO) else {
            let is_stuck = now.saturating_duration_since(self.next_search) > LONGEST_SEARCH;
            return is_stuck.then(|| "the search for their other users does not end".into());
        };
        self.search = None;
        let (mappers, took) = found?;
        let pids = mappers.into_iter().map(|(pid, _)| pid);
        let outsiders: FxHashSet<u32> = pids.filter(|pid| !insiders.contains(pid)).collect();
        self.next_search = now + SEARCH_INTERVAL.max(took.unwrap_or_default() * SEARCH_SPACING);
        let stayed = outsiders.intersection(&self.outsiders).min().copied();
        self.outsiders = outsiders;
        stayed.map(|pid| format!("process {pid}, which is not watched, has loaded them"))
    }

    fn start_search(&mut self) -> Option<Search> {
        self.next_search = Instant::now();
        let files: Vec<_> =
            self.shared.iter().filter_map(|(file, shared)| shared.then_some(*file)).collect();
        if files.is_empty() {
            return None;
        }
        let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let search = move || (target::mappers(&files), cpu_time());
        Task::spawn(search).ok()
    }

    /// Shares nothing from now on, and gives the shared probes, busiest first.
    pub fn stop(&mut self, fired: impl Fn(u16) -> u64) -> Vec<Link> {
        self.insiders = None;
        self.shared.clear();
        self.attachment.take_all(fired)
    }
}
