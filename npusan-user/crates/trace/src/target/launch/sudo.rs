//! Undoes sudo for the command: whose it is, and the environment that sudo took away.
//!
//! CANN needs LD_LIBRARY_PATH, which sudo always drops, and `python` must be the one on the user's
//! PATH. Both are still in the memory of sudo itself, which waits for us further up the tree.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};

use crate::target::procfs::{self, Stat, Status};

type Environment = BTreeMap<OsString, OsString>;

/// What sudo sets for root, besides its own `SUDO_` variables.
const SET_FOR_ROOT: [&str; 7] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "USER", "USERNAME"];
const SHELLS: [&str; 9] = ["ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"];
/// How far up the process tree sudo is looked for.
const MAX_ANCESTORS: usize = 64;

/// Whoever asked for the command to be run.
pub struct Invoker {
    pub environment: Environment,
    /// `None` if that is who we are already.
    user: Option<User>,
}

struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Invoker {
    pub fn find() -> Self {
        let ours: Environment = env::vars_os().collect();
        let id = |name| env::var(name).ok()?.parse::<u32>().ok();
        let ids = id("SUDO_UID").zip(id("SUDO_GID"));
        let Some((uid, gid)) = ids.filter(|_| geteuid().is_root() && !in_root_shell()) else {
            return Self { environment: ours, user: None };
        };
        let sudo = Sudo::find(uid);
        let groups = sudo.as_ref().and_then(|sudo| sudo.callers_groups(uid));
        let groups = groups.unwrap_or_else(|| listed_groups(uid));
        Self {
            environment: match sudo {
                Some(sudo) => sudo.restore(ours),
                None => with_account_of(uid, ours),
            },
            user: Some(User {
                uid: uid.into(),
                gid: gid.into(),
                groups: groups.into_iter().map(Gid::from).collect(),
            }),
        }
    }

    /// Makes the calling process this user's, for good.
    pub fn assume(&self) -> nix::Result<()> {
        let Some(user) = &self.user else { return Ok(()) };
        setgroups(&user.groups)?;
        setgid(user.gid)?;
        setuid(user.uid)
    }
}

/// After `sudo -i`, `sudo -s` or `sudo su`, it is root who types the commands.
fn in_root_shell() -> bool {
    let command = env::var("SUDO_COMMAND").unwrap_or_default();
    let mut words = command.split(' ');
    let program = words.next().and_then(|path| Path::new(path).file_name()?.to_str());
    program.is_some_and(|name| name == "su" || (SHELLS.contains(&name) && words.next().is_none()))
}

/// The nearest sudo among our ancestors.
struct Sudo {
    pid: u32,
    /// The process that it started: npusan, or something that led to npusan.
    child: u32,
}

impl Sudo {
    fn find(uid: u32) -> Option<Self> {
        let mut child = std::process::id();
        for _ in 0..MAX_ANCESTORS {
            let pid = parent(child)?;
            if is_sudo(pid) {
                // Its environment is the user's choice, which is safe only for that same user.
                let real = Status::of(pid).ok()?.number("Uid")?;
                return (real == uid || real == 0).then_some(Self { pid, child });
            }
            child = pid;
        }
        None
    }

    /// The groups of the process that ran sudo, which may differ from those in /etc/group.
    fn callers_groups(&self, uid: u32) -> Option<Vec<u32>> {
        // With a terminal, sudo is two processes.
        let mut ancestors = std::iter::successors(Some(self.pid), |&pid| parent(pid));
        let caller = Status::of(ancestors.find(|&pid| !is_sudo(pid))?).ok()?;
        (caller.number("Uid") == Some(uid)).then(|| caller.numbers("Groups"))
    }

    /// The user's environment, with whatever was set on purpose on the way to `ours`.
    fn restore(&self, ours: Environment) -> Environment {
        let read = |pid, file| procfs::variables(procfs::directory(pid).join(file));
        let mut environment: Environment = read(self.pid, "environ").collect();
        let typed: Vec<_> = read(self.pid, "cmdline").collect();
        let from_sudo: Vec<_> = read(self.child, "environ").collect();
        environment.extend(ours.into_iter().filter(|variable| {
            !set_by_sudo(&variable.0) || typed.contains(variable) || !from_sudo.contains(variable)
        }));
        environment
    }
}

fn parent(pid: u32) -> Option<u32> {
    Some(Stat::of(pid).ok()?.parent)
}

fn is_sudo(pid: u32) -> bool {
    let name = procfs::text(procfs::directory(pid).join("comm")).unwrap_or_default();
    matches!(name.trim_end(), "sudo" | "sudo-rs" | "sudo.ws")
}

fn set_by_sudo(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with("SUDO_") || SET_FOR_ROOT.contains(&name))
}

/// With sudo gone, the user's environment is too. The command should at least have their home.
fn with_account_of(uid: u32, mut environment: Environment) -> Environment {
    let account = ask("getent", "passwd", uid);
    if let [name, _, _, _, _, home, ..] = account.split(':').collect::<Vec<_>>()[..] {
        let own = [("USER", name), ("LOGNAME", name), ("HOME", home)];
        environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    }
    environment
}

fn listed_groups(uid: u32) -> Vec<u32> {
    ask("id", "-G", uid).split_ascii_whitespace().filter_map(|gid| gid.parse().ok()).collect()
}

/// A static binary cannot load the modules that know network accounts, so it asks a program.
fn ask(program: &str, question: &str, uid: u32) -> String {
    let output = Command::new(program).arg(question).arg(uid.to_string()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
