//! Finds the processes that have newly come into a selection: a family, a cgroup or the node.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Error;
use super::procfs::{self, Stat};

/// Where a cgroup is looked for when it is spelled as in /proc/PID/cgroup.
const CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// Reading a cgroup's directory costs about as much as listing this many processes.
const CGROUP_COST: usize = 20;

pub enum Census {
    Family(Family),
    Node(Family),
    Cgroup { top: PathBuf, cost: usize },
}

impl Census {
    pub fn cgroup(path: &Path) -> Result<Self, Error> {
        let relative = path.strip_prefix("/").unwrap_or(path);
        let mounted = CGROUP_MOUNTS.map(|mount| Path::new(mount).join(relative));
        let mut places = [path.to_owned()].into_iter().chain(mounted);
        let top = places.find(|place| place.join("cgroup.procs").is_file());
        Ok(Self::Cgroup { top: top.ok_or_else(|| Error::NoSuchCgroup(path.to_owned()))?, cost: 0 })
    }

    /// The selected processes that are not yet `followed`.
    pub fn newcomers(&mut self, followed: impl Fn(u32) -> bool) -> Vec<(u32, Stat)> {
        match self {
            Self::Family(family) => family.newcomers(followed),
            Self::Node(everyone) => everyone.unseen(followed),
            Self::Cgroup { top, cost } => {
                let (members, directories) = members(top);
                *cost = members.len() + directories * CGROUP_COST;
                let new = members.into_iter().filter(|&pid| !followed(pid));
                new.filter_map(|pid| {
                    Some((pid, Stat::of(pid).ok().filter(|it| is_candidate(pid, it))?))
                })
                .collect()
            }
        }
    }

    /// Has the next census list `pid` again.
    pub fn forget(&mut self, pid: u32) {
        if let Self::Family(family) | Self::Node(family) = self {
            family.seen.retain(|&(seen, _)| seen != pid);
        }
    }

    /// The work of the last census, in processes listed.
    pub fn cost(&self) -> usize {
        match self {
            Self::Family(family) | Self::Node(family) => family.seen.len(),
            Self::Cgroup { cost, .. } => *cost,
        }
    }
}

/// Remembers the last listing of /proc, so that each process is examined once.
#[derive(Default)]
pub struct Family {
    seen: FxHashSet<(u32, u64)>,
}

impl Family {
    /// The new descendants of the `followed` processes, parents first.
    pub fn newcomers(&mut self, followed: impl Fn(u32) -> bool) -> Vec<(u32, Stat)> {
        let mut found = Vec::new();
        let mut by_parent: FxHashMap<u32, Vec<(u32, Stat)>> = FxHashMap::default();
        for (pid, stat) in self.unseen(&followed) {
            // An orphan has lost its parent, but only a leader's descendants are in its session.
            if followed(stat.parent) || followed(stat.session) {
                found.push((pid, stat));
            } else {
                by_parent.entry(stat.parent).or_default().push((pid, stat));
            }
        }
        let mut next = 0;
        while let Some(&(parent, _)) = found.get(next) {
            found.extend(by_parent.remove(&parent).unwrap_or_default());
            next += 1;
        }
        found
    }

    fn unseen(&mut self, followed: impl Fn(u32) -> bool) -> Vec<(u32, Stat)> {
        let mut listed: FxHashSet<_> = procfs::processes().collect();
        let mut new: Vec<_> = listed.difference(&self.seen).copied().collect();
        new.sort_unstable();
        // A followed PID with a new directory may have been reused: look again next time.
        for entry in new.extract_if(.., |(pid, _)| followed(*pid)) {
            listed.remove(&entry);
        }
        self.seen = listed;
        let mut found = Vec::new();
        for entry @ (pid, _) in new {
            match Stat::of(pid) {
                Ok(stat) if is_candidate(pid, &stat) => found.push((pid, stat)),
                Err(error) if procfs::is_exhaustion(&error) => _ = self.seen.remove(&entry),
                _ => {}
            }
        }
        found
    }
}

fn is_candidate(pid: u32, stat: &Stat) -> bool {
    pid != std::process::id() && !stat.kernel_thread && !stat.exited()
}

/// The processes in `top` and below, and the number of cgroups read.
fn members(top: &Path) -> (FxHashSet<u32>, usize) {
    let (mut members, mut directories) = (FxHashSet::default(), 0);
    let mut pending = vec![top.to_owned()];
    while let Some(cgroup) = pending.pop() {
        let listed = procfs::text(cgroup.join("cgroup.procs")).unwrap_or_default();
        members.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()));
        let entries = fs::read_dir(&cgroup).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(below.map(|entry| entry.path()));
        directories += 1;
    }
    (members, directories)
}
