//! What passes between npusan and the supervisor: events one way, and answers back.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// No message is longer.
const MESSAGE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    Born(u32, Ticket),
    Exec(u32, Ticket),
    Loaded(u32, Ticket),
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
    Resume(Ticket),
    /// The same, once ptrace has let go of its whole process.
    Release(Ticket),
    /// Nothing more is to be followed. The command's end is still told.
    ReleaseAll,
}

/// Names one hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub serial: u64,
    pub thread: u32,
    /// The count of lapses when the thread was held; `None` if it was not held at all.
    pub lapses: Option<u32>,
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
    lapses: &'static AtomicU32,
}

impl Link {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (mut fds, kind) = ([0; 2], libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC);
        // SAFETY: the array has room for the two descriptors.
        Errno::result(unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()) })?;
        // SAFETY: the descriptors are new, so nothing else owns them.
        let [ours, theirs] = fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
        let lapses = shared_counter()?;
        Ok((Self { socket: ours, lapses }, Self { socket: theirs, lapses }))
    }

    /// Waits for room if need be. A message to a peer that has gone is dropped.
    pub fn send(&self, message: &impl Serialize) {
        while self.transmit(message, 0) == Err(Errno::EINTR) {}
    }

    /// Gives false if there is no room for now.
    pub fn try_send(&self, message: &impl Serialize) -> bool {
        self.transmit(message, libc::MSG_DONTWAIT) != Err(Errno::EAGAIN)
    }

    fn transmit(&self, message: &impl Serialize, flags: i32) -> nix::Result<isize> {
        let mut buffer = [0; MESSAGE_BYTES];
        let bytes = postcard::to_slice(message, &mut buffer).map_err(|_| Errno::EMSGSIZE)?;
        let (fd, flags) = (self.socket.as_raw_fd(), flags | libc::MSG_NOSIGNAL);
        // SAFETY: the pointer and length are those of a live slice.
        Errno::result(unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), flags) })
    }

    /// Never blocks.
    pub fn receive<T: DeserializeOwned>(&self) -> Received<T> {
        self.fetch(libc::MSG_DONTWAIT)
    }

    /// Waits for the next message, and leaves it to be received.
    pub fn peek<T: DeserializeOwned>(&self) -> Received<T> {
        self.fetch(libc::MSG_PEEK)
    }

    fn fetch<T: DeserializeOwned>(&self, flags: i32) -> Received<T> {
        let (fd, mut buffer) = (self.socket.as_raw_fd(), [0u8; MESSAGE_BYTES]);
        loop {
            // SAFETY: the pointer and length are those of a live array.
            let length =
                unsafe { libc::recv(fd, buffer.as_mut_ptr().cast(), MESSAGE_BYTES, flags) };
            return match Errno::result(length) {
                // A peer that left tickets unread shows as one reset, ahead of its last messages.
                Err(Errno::EINTR | Errno::ECONNRESET) => continue,
                Err(Errno::EAGAIN) => Received::Nothing,
                Ok(0) | Err(_) => Received::Closed,
                Ok(_) => postcard::from_bytes(&buffer).map_or(Received::Closed, Received::Message),
            };
        }
    }

    /// Ends the conversation, though other handles on this end remain.
    pub fn close(&self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::shutdown(self.socket.as_raw_fd(), libc::SHUT_RDWR) };
    }

    pub fn lapses(&self) -> u32 {
        self.lapses.load(Ordering::SeqCst)
    }

    /// Voids every ticket given out so far.
    pub fn lapse(&self) {
        self.lapses.fetch_add(1, Ordering::SeqCst);
    }

    /// Whether the supervisor is still there, and still holds `ticket`'s thread.
    pub fn honours(&self, ticket: Ticket) -> bool {
        let mut hangup = [PollFd::new(self.as_fd(), PollFlags::empty())];
        ticket.lapses == Some(self.lapses()) && poll(&mut hangup, PollTimeout::ZERO) != Ok(1)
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
