//! Follows running processes for `attach` and `watch`, by reading /proc and nothing else.
//!
//! Time is counted in polls, of which there are about ten a second. A look at a process reads two
//! short files, neither of which takes its memory lock. Its `maps`, which does, is left to the
//! caller, who is told when the amount of mapped code has changed.

use std::path::Path;

use npusan_activity::limit;
use npusan_activity::limit::{Overflow, Overflows};
use rustc_hash::FxHashMap;

use super::census::{Census, Family};
use super::process::WeakProcess;
use super::procfs::{self, Stat, Status};
use super::{Change, Error, Process};

limit!(FOLLOWED = "followed processes": 1 << 16, "processes that `attach --children` or `watch` follows",
    Hides("Further ones are not watched"));
/// With up to this many processes, each is looked at in every poll.
const FEW: usize = 64;
/// With more, a process rests for one poll for every so many in which it has not changed.
const QUIET_PER_REST: u64 = 8;
const LONGEST_REST: u64 = 50;
/// The census is spaced out so as to list this many processes a poll on average.
const LISTED_PER_POLL: usize = 1000;

pub struct Follower {
    census: Option<Census>,
    followed: FxHashMap<u32, Followed>,
    /// The processes named at the start, until the first poll announces them.
    named: Vec<Process>,
    now: u64,
    next_census: u64,
    overflows: Overflows,
}

impl Follower {
    /// Follows `pids` and, with `children`, their descendants, even once those are orphans.
    pub fn pids(pids: &[u32], children: bool) -> Result<Self, Error> {
        let mut follower = Self::new(children.then(|| Census::Family(Family::default())));
        for &pid in pids {
            if pid == std::process::id() {
                return Err(Error::Myself(pid));
            }
            let process = Process::open(pid)?;
            if follower.followed.insert(pid, Followed::new(&process, 0)).is_none() {
                follower.named.push(process);
            }
        }
        Ok(follower)
    }

    /// Follows every process of the node, or those that enter `cgroup` or one below it.
    pub fn node(cgroup: Option<&Path>) -> Result<Self, Error> {
        let census = cgroup.map_or_else(|| Ok(Census::Node(Family::default())), Census::cgroup)?;
        Ok(Self::new(Some(census)))
    }

    fn new(census: Option<Census>) -> Self {
        Self {
            census,
            followed: FxHashMap::default(),
            named: Vec::new(),
            now: 0,
            next_census: 0,
            overflows: Overflows::default(),
        }
    }

    /// What has changed since the last call. A `Process` that the caller keeps is the one that
    /// later changes carry, and its exit is noticed at once.
    pub fn poll(&mut self) -> Vec<Change> {
        self.now += 1;
        let mut changes: Vec<_> = self.named.drain(..).map(Change::Appeared).collect();
        let (now, few) = (self.now, self.followed.len() <= FEW);
        self.followed.retain(|&pid, followed| {
            let change = if few || followed.due(now) { followed.look(pid, now) } else { None };
            let exited = matches!(change, Some(Change::Exited(_)));
            changes.extend(change);
            !exited
        });
        if now >= self.next_census {
            self.take_census(&mut changes);
        }
        changes
    }

    /// How many processes have been left out since the last call.
    pub fn take_overflows(&mut self) -> Vec<Overflow> {
        self.overflows.take()
    }

    /// Whether everything that was selected has exited. A node never finishes.
    pub fn finished(&self) -> bool {
        self.followed.is_empty() && matches!(self.census, None | Some(Census::Family(_)))
    }

    fn take_census(&mut self, changes: &mut Vec<Change>) {
        let Some(census) = &mut self.census else { return };
        for (pid, stat) in census.newcomers(|pid| self.followed.contains_key(&pid)) {
            if !self.overflows.admit(&FOLLOWED, self.followed.len()) {
                continue;
            }
            match Process::try_open_same(pid, stat.started) {
                Ok(Some(process)) => {
                    self.followed.insert(pid, Followed::new(&process, self.now));
                    changes.push(Change::Appeared(process));
                }
                Ok(None) => {}
                Err(_) => census.forget(pid),
            }
        }
        self.next_census = self.now + 1 + (census.cost() / LISTED_PER_POLL) as u64;
    }
}

struct Followed {
    process: WeakProcess,
    started: u64,
    code: CodeFingerprint,
    changed: u64,
    next_look: u64,
}

/// What changes when a process calls exec, or loads or unloads a library.
#[derive(Default, PartialEq)]
struct CodeFingerprint {
    layout: (u64, u64),
    library_kib: Option<u32>,
}

impl CodeFingerprint {
    fn of(pid: u32, stat: &Stat) -> Self {
        let library_kib = Status::of(pid).ok().and_then(|status| status.number("VmLib"));
        Self { layout: stat.layout, library_kib }
    }
}

impl Followed {
    fn new(process: &Process, now: u64) -> Self {
        let pid = process.pid();
        Self {
            process: process.downgrade(),
            started: process.started(),
            code: Stat::of(pid).map(|stat| CodeFingerprint::of(pid, &stat)).unwrap_or_default(),
            changed: now,
            next_look: now,
        }
    }

    /// A process that the caller keeps never rests. It is being watched, and a library that it loads
    /// runs without probes until the caller hears of it.
    fn due(&self, now: u64) -> bool {
        now >= self.next_look || self.process.upgrade().is_some()
    }

    fn known_dead(&self) -> bool {
        self.process.upgrade().is_some_and(|process| !process.alive())
    }

    fn look(&mut self, pid: u32, now: u64) -> Option<Change> {
        let stat = match Stat::of(pid) {
            Ok(stat) if stat.started == self.started && !stat.exited() && !self.known_dead() => {
                stat
            }
            Err(error) if procfs::is_exhaustion(&error) => return None,
            _ => return Some(Change::Exited(pid)),
        };
        let code = CodeFingerprint::of(pid, &stat);
        // A process with no memory is on its way out.
        if code == self.code || code.library_kib.is_none() {
            let rest = ((now - self.changed) / QUIET_PER_REST).min(LONGEST_REST);
            // Processes found together should not all fall due together.
            self.next_look = now + 1 + rest - u64::from(pid) % (rest / 4 + 1);
            return None;
        }
        let process = self.process.upgrade().or_else(|| Process::open_same(pid, self.started))?;
        (self.process, self.code, self.changed) = (process.downgrade(), code, now);
        Some(Change::Mapped(process))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn myself() -> Process {
        Process::open(std::process::id()).unwrap()
    }

    #[test]
    fn a_quiet_process_rests_only_if_the_caller_does_not_keep_it() {
        let process = myself();
        let followed = Followed { next_look: LONGEST_REST, ..Followed::new(&process, 0) };
        assert!(followed.due(1));
        drop(process);
        assert!(!followed.due(1));
    }

    #[test]
    fn a_process_past_the_limit_is_counted() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let mut follower = Follower::new(Some(Census::Family(Family::default())));
        let process = myself();
        let others = (1 << 23..).take(FOLLOWED.size - 1);
        for pid in others.chain([process.pid()]) {
            let (process, code) = (process.downgrade(), CodeFingerprint::default());
            follower
                .followed
                .insert(pid, Followed { process, started: 0, code, changed: 0, next_look: 0 });
        }
        let mut changes = Vec::new();
        follower.take_census(&mut changes);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(changes.is_empty());
        let overflows = follower.take_overflows();
        assert!(matches!(&overflows[..], [overflow] if overflow.limit == FOLLOWED.name));
    }
}
