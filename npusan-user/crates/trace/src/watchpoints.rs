//! Hardware watchpoints on the threads of another process. A hit runs a probe in that thread, with
//! no signal and no stop.

mod threads;
mod trial;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::Result;
use aya_obj::generated::{
    HW_BREAKPOINT_RW, HW_BREAKPOINT_W, PERF_EVENT_IOC_REFRESH, PERF_EVENT_IOC_SET_BPF,
    PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_type_id,
};
use nix::errno::Errno;
pub use threads::ProgramThreads;

/// How many watchpoints a thread has on x86_64, and on the aarch64 processors of servers.
pub const SLOTS: usize = 4;
/// The kernel turns a watchpoint off after this many hits. That bounds its cost, and it frees a
/// thread whose exclusive store the watchpoint keeps from succeeding, even if npusan is stopped.
pub const ALLOWANCE: u32 = 64;
/// Whether a hit comes before the access that causes it, rather than after.
pub const TRAPS_BEFORE_ACCESS: bool = cfg!(target_arch = "aarch64");

/// x86_64 has no watchpoint for loads alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Store,
    LoadOrStore,
}

/// What one watchpoint covers: 1, 2, 4 or 8 bytes, at a multiple of their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub address: u64,
    pub len: u8,
    pub trigger: Trigger,
}

/// Sets watchpoints. One exists only on a kernel on which they have been seen to be safe.
pub struct Watchpoints {
    program: OwnedFd,
}

/// A watchpoint on one thread. Dropping it removes it.
pub struct Watchpoint(File);

impl Watchpoints {
    /// `program` is the loaded probe that each hit runs. The error says why there can be none.
    pub fn prove(program: BorrowedFd) -> Result<Self> {
        let watchpoints = Self { program: program.try_clone_to_owned()? };
        trial::run(&watchpoints)?;
        Ok(watchpoints)
    }

    /// `thread` is numbered as in npusan's own PID namespace.
    pub fn set(&self, thread: u32, word: Word) -> io::Result<Watchpoint> {
        // SAFETY: the structure is plain numbers, for which zeros are the defaults.
        let mut attributes: perf_event_attr = unsafe { std::mem::zeroed() };
        attributes.type_ = perf_type_id::PERF_TYPE_BREAKPOINT as u32;
        attributes.size = size_of::<perf_event_attr>() as u32;
        attributes.bp_type = match word.trigger {
            Trigger::Store => HW_BREAKPOINT_W,
            Trigger::LoadOrStore => HW_BREAKPOINT_RW,
        };
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.__bindgen_anon_3.bp_addr = word.address;
        attributes.__bindgen_anon_4.bp_len = word.len.into();
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        let (any_cpu, no_group, flags) = (-1, -1, libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC));
        // SAFETY: the kernel reads `attributes`, which is as long as it says.
        let descriptor = Errno::result(unsafe {
            libc::syscall(libc::SYS_perf_event_open, &attributes, thread, any_cpu, no_group, flags)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let watchpoint = Watchpoint(unsafe { File::from_raw_fd(descriptor as i32) });
        watchpoint.control(PERF_EVENT_IOC_SET_BPF, self.program.as_fd().as_raw_fd() as u32)?;
        watchpoint.control(PERF_EVENT_IOC_REFRESH, ALLOWANCE)?;
        Ok(watchpoint)
    }
}

impl Watchpoint {
    fn control(&self, request: u32, number: u32) -> io::Result<()> {
        // SAFETY: both requests that are made take a number, and no pointer.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, u64::from(number)) };
        Ok(Errno::result(result).map(drop)?)
    }

    pub fn hits(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }
}

#[cfg(test)]
mod tests {
    use crate::capture::{Probes, Sizes};

    #[test]
    fn watchpoints_pass_their_trial_on_this_machine() {
        let sizes = Sizes { ring_bytes: 1 << 16, threads: 1 };
        let mut probes = Probes::load(sizes, true).expect("this test needs root");
        probes.watchpoints().unwrap();
    }
}
