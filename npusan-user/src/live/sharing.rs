//! Probes that are attached once for a file, and not once for each worker.
//!
//! Without multi-attach, removing every worker's probes would take minutes. A file's probes trap in
//! every process that maps it, though, so they are shared only while all of those are watched.

use std::time::{Duration, Instant};

use npusan_activity::limit;
use npusan_trace::capture::{Reaper, Removals};
use npusan_trace::target::{self, FileId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachment::Attachment;

/// The least time between searches for outsiders.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// A search reads every process's mappings, so on a crowded node they are this many times as far
/// apart as they are long.
const SEARCH_SPACING: u32 = 100;

limit!(FILES = "shared files": 4096, "files whose probes may be shared",
    Detail("Further ones are probed in each process apart"));

pub struct Sharing {
    attachment: Attachment,
    /// No process may have probes of its own until these are gone, or every hit would count twice.
    removals: Removals,
    /// The watched processes; `None` if nothing is shared any more.
    insiders: Option<FxHashSet<u32>>,
    shared: FxHashMap<FileId, bool>,
    /// The outsiders that the last search found.
    outsiders: FxHashSet<u32>,
    next_search: Instant,
}

impl Sharing {
    pub fn new(allowed: bool) -> Self {
        Self {
            attachment: Attachment::default(),
            removals: Removals::default(),
            insiders: allowed.then(FxHashSet::default),
            shared: FxHashMap::default(),
            outsiders: FxHashSet::default(),
            next_search: Instant::now(),
        }
    }

    pub fn attachment(&mut self) -> &mut Attachment {
        &mut self.attachment
    }

    /// Whether shared probes are still on their way out.
    pub fn is_removing(&self) -> bool {
        self.removals.pending() > 0
    }

    pub fn join(&mut self, pid: u32) {
        self.insiders.iter_mut().for_each(|insiders| _ = insiders.insert(pid));
    }

    pub fn leave(&mut self, pid: u32) {
        self.insiders.iter_mut().for_each(|insiders| _ = insiders.remove(&pid));
    }

    /// Whether this file's probes serve all processes. The first answer stands.
    pub fn shares(&mut self, file: FileId) -> bool {
        let Some(insiders) = &self.insiders else { return false };
        if !FILES.has_room_for(&self.shared, &file) {
            return false;
        }
        let has_twin = self.shared.keys().any(|other| other.is_twin_of(file));
        *self.shared.entry(file).or_insert_with(|| {
            let mappers = target::mappers(&[file]);
            let inside = |(pid, id): &(u32, FileId)| insiders.contains(pid) && *id == file;
            !has_twin && mappers.len() > 1 && mappers.iter().all(inside)
        })
    }

    /// Whether shared probes may fire in this file too, under its other name.
    pub fn has_twin_of(&self, file: FileId) -> bool {
        self.shared.iter().any(|(other, shared)| *shared && other.is_twin_of(file))
    }

    /// A process that is not watched, and has mapped a shared file for two searches in a row. A
    /// worker that had only just started is an insider by the second.
    pub fn find_outsider(&mut self) -> Option<u32> {
        let start = Instant::now();
        let insiders = self.insiders.as_ref().filter(|_| start >= self.next_search)?;
        let files: Vec<_> =
            self.shared.iter().filter_map(|(file, shared)| shared.then_some(*file)).collect();
        if files.is_empty() {
            return None;
        }
        let mappers = target::mappers(&files).into_iter().map(|(pid, _)| pid);
        let outsiders: FxHashSet<u32> = mappers.filter(|pid| !insiders.contains(pid)).collect();
        self.next_search = Instant::now() + SEARCH_INTERVAL.max(start.elapsed() * SEARCH_SPACING);
        let stayed = outsiders.intersection(&self.outsiders).min().copied();
        self.outsiders = outsiders;
        stayed
    }

    /// Shares nothing from now on, and removes the shared probes, busiest first.
    pub fn stop(&mut self, reaper: &Reaper, fired: impl Fn(u16) -> u64) {
        self.insiders = None;
        self.shared.clear();
        reaper.remove(self.attachment.take_all(fired), &self.removals);
    }
}
