//! What the kernel looks at when a process opens a file, and how a thread takes on another's.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::status::Status;

const READ_ANYTHING: CapabilitySet =
    CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::DAC_READ_SEARCH);

#[derive(Clone, Debug)]
pub struct Credentials {
    uid: u32,
    gid: u32,
    /// The groups are sorted, as the kernel keeps them.
    groups: Vec<u32>,
    capabilities: CapabilitySet,
}

impl Credentials {
    /// Gives the credentials of a user who has no capabilities.
    pub fn new(uid: u32, gid: u32, mut groups: Vec<u32>) -> Self {
        groups.sort_unstable();
        Self { uid, gid, groups, capabilities: CapabilitySet::empty() }
    }

    /// `process` is a directory of /proc.
    pub fn of(process: &Path) -> io::Result<Self> {
        let status = Status::read(process)?;
        // The last of the four ids is the one for file systems.
        let id = |name| status.numbers(name).pop().ok_or(io::ErrorKind::InvalidData);
        let users = |process: &Path| fs::metadata(process.join("ns/user")).map(|ns| ns.ino()).ok();
        // Anyone can have every capability in a user namespace of their own.
        let genuine = users(process) == users(Path::new("/proc/self"));
        let held = CapabilitySet::from_bits_retain(if genuine { status.mask("CapEff") } else { 0 });
        Ok(Self {
            capabilities: held & READ_ANYTHING,
            ..Self::new(id("Uid")?, id("Gid")?, status.numbers("Groups"))
        })
    }

    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Gives the calling thread these rights over files, and no others. Other threads keep theirs,
    /// which is why the calls are raw: libc's would change every thread.
    pub fn assume_in_thread(&self) -> io::Result<()> {
        // SAFETY: the list outlives the call that reads it, and the others take no pointer.
        unsafe {
            libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr());
            libc::syscall(libc::SYS_setfsgid, self.gid);
            libc::syscall(libc::SYS_setfsuid, self.uid);
        }
        // Two of those calls never report failure, and none is needed if the ids already agree.
        let now = Self::of(Path::new("/proc/thread-self"))?;
        if (now.uid, now.gid, &now.groups) != (self.uid, self.gid, &self.groups) {
            return Err(Errno::EPERM.into());
        }
        let sets = thread::capabilities(None)?;
        let effective = sets.permitted & self.capabilities;
        Ok(thread::set_capabilities(None, CapabilitySets { effective, ..sets })?)
    }

    /// Makes the whole process this user's, for good. It allocates nothing, so it may follow a fork.
    pub fn assume_in_process(&self) -> nix::Result<()> {
        // SAFETY: the list outlives the call that reads it.
        Errno::result(unsafe { libc::setgroups(self.groups.len(), self.groups.as_ptr()) })?;
        nix::unistd::setgid(self.gid.into())?;
        nix::unistd::setuid(self.uid.into())
    }
}
