//! Whose the files are that npusan creates.

use nix::unistd::geteuid;

/// The user who ran npusan through sudo, with their group.
pub fn invoking_user() -> Option<(u32, Option<u32>)> {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    Some((id("SUDO_UID").filter(|_| geteuid().is_root())?, id("SUDO_GID")))
}
