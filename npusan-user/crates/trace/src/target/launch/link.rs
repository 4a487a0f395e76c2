//! What passes between npusan and the supervisor: events one way, and answers back.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// No message is longer.
const MESSAGE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    Born(u32, HoldId),
    Exec(u32, HoldId),
    Loaded(u32, HoldId),
    Exited(u32),
    /// The process is no longer followed, so its exit will not be told.
    Released(u32),
    /// How the command ended. Nothing follows.
    Ended(Exit),
    CannotExec(i32),
    CannotTrace(i32),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The held thread may go on.
    Resume(HoldId),
    /// The same, once ptrace has let go of its whole process.
    Release(HoldId),
    /// Nothing more is to be followed. The command's end is still told.
    ReleaseAll,
}

/// Names one hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HoldId {
    pub serial: u64,
    pub thread: u32,
    /// The count of timeouts when the thread was held; `None` if it was not held at all.
    pub timeouts: Option<u32>,
}

pub enum Received<T> {
    Message(T),
    Nothing,
    Closed,
}

/// One end of a packet socket, and a counter that both ends see.
pub struct Link {
    socket: OwnedFd,
    /// In shared memory rather than a message, so that npusan's answer is never out of date.
    timeouts: &'static AtomicU32,
}

impl Link {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let timeouts = shared_counter()?;
        Ok((Self { socket: ours, timeouts }, Self { socket: theirs, timeouts }))
    }

    /// Waits for room if need be. A message to a peer that has gone is dropped.
    pub fn send(&self, message: &impl Serialize) {
        while self.transmit(message, SendFlags::empty()) == Err(Errno::INTR) {}
    }

    /// Gives false if there is no room for now.
    pub fn try_send(&self, message: &impl Serialize) -> bool {
        self.transmit(message, SendFlags::DONTWAIT) != Err(Errno::AGAIN)
    }

    fn transmit(&self, message: &impl Serialize, flags: SendFlags) -> Result<usize, Errno> {
        let mut buffer = [0; MESSAGE_BYTES];
        let bytes = postcard::to_slice(message, &mut buffer).map_err(|_| Errno::MSGSIZE)?;
        net::send(&self.socket, bytes, flags | SendFlags::NOSIGNAL)
    }

    /// Never blocks.
    pub fn receive<T: DeserializeOwned>(&self) -> Received<T> {
        self.fetch(RecvFlags::DONTWAIT)
    }

    /// Waits for the next message, and leaves it to be received.
    pub fn peek<T: DeserializeOwned>(&self) -> Received<T> {
        self.fetch(RecvFlags::PEEK)
    }

    fn fetch<T: DeserializeOwned>(&self, flags: RecvFlags) -> Received<T> {
        let mut buffer = [0; MESSAGE_BYTES];
        loop {
            return match net::recv(&self.socket, &mut buffer, flags) {
                // A peer that left tickets unread shows as one reset, ahead of its last messages.
                Err(Errno::INTR | Errno::CONNRESET) => continue,
                Err(Errno::AGAIN) => Received::Nothing,
                Ok((0, _)) | Err(_) => Received::Closed,
                Ok(_) => postcard::from_bytes(&buffer).map_or(Received::Closed, Received::Message),
            };
        }
    }

    /// Ends the conversation, though other handles on this end remain.
    pub fn close(&self) {
        _ = net::shutdown(&self.socket, Shutdown::Both);
    }

    pub fn timeouts(&self) -> u32 {
        self.timeouts.load(Ordering::SeqCst)
    }

    /// Voids every `HoldId` given out so far.
    pub fn time_out(&self) {
        self.timeouts.fetch_add(1, Ordering::SeqCst);
    }

    /// Whether the supervisor is still there, and still holds `hold_id`'s thread.
    pub fn honours(&self, hold_id: HoldId) -> bool {
        let mut hangup = [PollFd::new(self.as_fd(), PollFlags::empty())];
        hold_id.timeouts == Some(self.timeouts()) && poll(&mut hangup, PollTimeout::ZERO) != Ok(1)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A counter that a forked child shares with its parent.
fn shared_counter() -> io::Result<&'static AtomicU32> {
    let (rights, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANON);
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let page = unsafe { libc::mmap(ptr::null_mut(), size_of::<AtomicU32>(), rights, kind, -1, 0) };
    if page == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the page is aligned, zeroed, never unmapped, and used only through this atomic.
    Ok(unsafe { AtomicU32::from_ptr(page.cast()) })
}
