//! The invoking user: whoever typed the command. This is the only place that decides who that is.
//!
//! Under sudo it is the user who called sudo. In a root shell, and without sudo, it is the user that
//! npusan runs as.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io, panic, thread};

use nix::unistd::geteuid;

use crate::credentials::Credentials;
use crate::status::Status;

pub const SHELLS: [&str; 9] = ["ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"];
/// npusan looks for sudo among this many of its ancestors.
const ANCESTORS: usize = 64;

#[derive(Clone, Debug)]
pub struct User {
    /// There are no credentials to switch to if npusan runs as this user already.
    credentials: Option<Credentials>,
    sudo: Option<Sudo>,
}

/// The nearest sudo among npusan's ancestors.
#[derive(Clone, Copy, Debug)]
pub struct Sudo {
    pub pid: u32,
    /// The process that it started: npusan, or something that led to npusan.
    pub child: u32,
}

impl User {
    pub fn invoking() -> &'static Self {
        static INVOKING: LazyLock<User> = LazyLock::new(User::find);
        &INVOKING
    }

    pub fn new(credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), sudo: None }
    }

    fn find() -> Self {
        let id = |name| env::var(name).ok()?.parse::<u32>().ok();
        let Some(uid) = id("SUDO_UID").filter(|_| geteuid().is_root() && !in_root_shell()) else {
            return Self { credentials: None, sudo: None };
        };
        let sudo = Sudo::find(uid);
        let groups = sudo.and_then(|sudo| sudo.callers_groups(uid));
        let groups = groups.unwrap_or_else(|| listed_groups(uid));
        let gid = id("SUDO_GID").or(groups.first().copied()).unwrap_or(uid);
        Self { credentials: Some(Credentials::new(uid, gid, groups)), sudo }
    }

    pub fn uid(&self) -> u32 {
        self.credentials.as_ref().map_or_else(|| geteuid().as_raw(), Credentials::uid)
    }

    /// The user's credentials, if npusan was started through sudo.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// The sudo that the user called, if it is still running.
    pub fn sudo(&self) -> Option<Sudo> {
        self.sudo
    }

    /// The user's line of /etc/passwd, or of whatever serves in its place.
    pub fn account(&self) -> String {
        ask("getent", "passwd", self.uid())
    }

    /// Does `work` with this user's rights over files, so that the kernel judges every path and
    /// whatever is created belongs to the user.
    pub fn act<T: Send, E: From<io::Error> + Send>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send,
    ) -> Result<T, E> {
        let Some(credentials) = self.credentials.as_ref().filter(|it| it.uid() != 0) else {
            return work();
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || {
                credentials.assume_in_thread()?;
                work()
            })?;
            thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }

    /// Opens an input.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.act(|| File::open(path)).map_err(|error| self.explain(error))
    }

    /// Says whose rights were lacking, since nobody expects a refusal under sudo.
    pub fn explain(&self, error: io::Error) -> io::Error {
        if self.uid() == geteuid().as_raw() || error.raw_os_error() != Some(libc::EACCES) {
            return error;
        }
        let text = format!("{error}; npusan uses the rights of user {}, who ran sudo", self.uid());
        io::Error::new(error.kind(), text)
    }
}

/// After `sudo -i`, `sudo -s` or `sudo su`, it is root who types the commands.
fn in_root_shell() -> bool {
    let command = env::var("SUDO_COMMAND").unwrap_or_default();
    let mut words = command.split(' ');
    let program = words.next().and_then(|path| Path::new(path).file_name()?.to_str());
    program.is_some_and(|name| name == "su" || (SHELLS.contains(&name) && words.next().is_none()))
}

impl Sudo {
    fn find(uid: u32) -> Option<Self> {
        let mut child = std::process::id();
        for _ in 0..ANCESTORS {
            let pid = parent(child)?;
            if is_sudo(pid) {
                // That process's environment is the user's choice, which is safe only for that same user.
                let real = Status::of(pid).ok()?.number("Uid")?;
                return (real == uid || real == 0).then_some(Self { pid, child });
            }
            child = pid;
        }
        None
    }

    /// The groups of the process that ran sudo, which may differ from those in /etc/group.
    fn callers_groups(self, uid: u32) -> Option<Vec<u32>> {
        // With a terminal, sudo is two processes.
        let mut ancestors = std::iter::successors(Some(self.pid), |&pid| parent(pid));
        let caller = Status::of(ancestors.find(|&pid| !is_sudo(pid))?).ok()?;
        (caller.number("Uid") == Some(uid)).then(|| caller.numbers("Groups"))
    }
}

fn parent(pid: u32) -> Option<u32> {
    Status::of(pid).ok()?.number("PPid")
}

fn is_sudo(pid: u32) -> bool {
    Status::of(pid).is_ok_and(|it| matches!(it.field("Name"), Some("sudo" | "sudo-rs" | "sudo.ws")))
}

fn listed_groups(uid: u32) -> Vec<u32> {
    ask("id", "-G", uid).split_ascii_whitespace().filter_map(|gid| gid.parse().ok()).collect()
}

/// A static binary cannot load the modules that know network accounts, so it asks a program.
fn ask(program: &str, question: &str, uid: u32) -> String {
    let output = Command::new(program).arg(question).arg(uid.to_string()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
