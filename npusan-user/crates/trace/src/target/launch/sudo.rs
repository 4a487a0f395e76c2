//! Undoes what sudo did to the invoking user's environment.
//!
//! CANN needs LD_LIBRARY_PATH, which sudo always drops, and `python` must be the one on the user's
//! PATH. Both are still in the memory of sudo itself, which waits for us further up the tree.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

use npusan_files::user::{Sudo, User};

use crate::target::procfs;

pub type Environment = BTreeMap<OsString, OsString>;

/// What sudo sets for root, besides its own `SUDO_` variables.
const SET_FOR_ROOT: [&str; 7] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "USER", "USERNAME"];

/// The environment that a command would have had, if the invoking user had started it.
pub fn users_environment() -> Environment {
    let (user, ours) = (User::invoking(), env::vars_os().collect());
    match (user.credentials(), user.sudo()) {
        (None, _) => ours,
        (Some(_), Some(sudo)) => restore(sudo, ours),
        (Some(_), None) => with_account(&user.account(), ours),
    }
}

/// The user's environment, with whatever was set on purpose on the way to `ours`.
fn restore(sudo: Sudo, ours: Environment) -> Environment {
    let read = |pid, file| procfs::variables(procfs::directory(pid).join(file));
    let mut environment: Environment = read(sudo.pid, "environ").collect();
    let typed: Vec<_> = read(sudo.pid, "cmdline").collect();
    let from_sudo: Vec<_> = read(sudo.child, "environ").collect();
    environment.extend(ours.into_iter().filter(|variable| {
        !set_by_sudo(&variable.0) || typed.contains(variable) || !from_sudo.contains(variable)
    }));
    environment
}

fn set_by_sudo(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with("SUDO_") || SET_FOR_ROOT.contains(&name))
}

/// With sudo gone, the user's environment is too. The command should at least have their home.
fn with_account(account: &str, mut environment: Environment) -> Environment {
    if let [name, _, _, _, _, home, ..] = account.split(':').collect::<Vec<_>>()[..] {
        let own = [("USER", name), ("LOGNAME", name), ("HOME", home)];
        environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    }
    environment
}
