//! Finds the calling thread's `PyThreadState`, whether or not it holds the GIL.
//!
//! The interpreter lists its thread states newest first, each with its `pthread_t`, and glibc keeps
//! the thread's id behind that, right even after a fork. A thread's state is remembered. A thread
//! that is not in Python may get a new one at any time, as autograd's does to run a hook, so it
//! looks through those made since it last looked.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use npusan_common::stack::{Config, Layout, THREAD_STATE_BYTES, ThreadKey};

use super::memory::{read_into, read_word};
use crate::volatile::{reload, store};

/// Thread states looked at in one hit. A longer search goes on at the next.
const MAX_STEPS: usize = 192;
const FIELD_MASK: usize = 63;

/// Where user space has last seen each thread's state. It can read pages that a probe cannot.
#[map]
static STATE_HINTS: LruHashMap<ThreadKey, u64> = LruHashMap::with_max_entries(1 << 14, 0);

#[repr(C)]
pub struct Finder {
    /// This thread's state, or 0, and what it held when it was found.
    address: u64,
    interpreter: u64,
    serial: u64,
    pthread: u64,
    /// No state up to this serial need be looked at again.
    searched: u64,
    /// What `searched` becomes when the search under way is over.
    searching: u64,
    /// Where that search stands, or 0.
    next: u64,
    word: u64,
    fields: [u64; FIELD_MASK + 1],
}

impl Finder {
    /// Gives 0 for a thread that is not in Python, and false if that cannot be told yet.
    #[inline(never)]
    pub fn innermost_frame(&mut self, config: &Config, key: &ThreadKey, frame: &mut u64) -> bool {
        store(frame, 0);
        if self.address | self.searched == 0 {
            self.try_hint(config, key);
        }
        if self.address != 0 {
            self.load(self.address);
            if self.is_as_found(&config.layout) {
                store(frame, self.frame(&config.layout));
            } else {
                (self.address, self.searched, self.next) = (0, 0, 0);
            }
        }
        if reload(frame) == 0 && self.search(config, key.thread) {
            store(frame, self.frame(&config.layout));
        }
        reload(&self.next) == 0 || reload(frame) != 0
    }

    #[inline(always)]
    fn try_hint(&mut self, config: &Config, key: &ThreadKey) {
        // SAFETY: the map is preallocated, so a value stays readable even if it is evicted.
        let Some(&state) = (unsafe { STATE_HINTS.get(key) }) else { return };
        read_word(&mut self.interpreter, config.interpreter);
        self.load(state);
        if self.is_in_interpreter() {
            self.adopt_if_owned(config, key.thread, state);
        }
    }

    #[inline(always)]
    fn is_in_interpreter(&self) -> bool {
        self.fields[Layout::STATE_INTERPRETER / 8] == reload(&self.interpreter)
    }

    /// Remembers the loaded state, which lies at `state`, and says so, if it is this thread's.
    #[inline(always)]
    fn adopt_if_owned(&mut self, config: &Config, tid: u32, state: u64) -> bool {
        let layout = &config.layout;
        let owner = self.field(&layout.state_pthread).wrapping_add(config.pthread_tid.into());
        let is_owned = read_word(&mut self.word, owner) as u32 == tid;
        if is_owned {
            self.address = state;
            self.serial = self.field(&layout.state_serial);
            self.pthread = self.field(&layout.state_pthread);
        }
        is_owned
    }

    /// If it finds a state that is new to it, that one is left loaded.
    #[inline(always)]
    fn search(&mut self, config: &Config, tid: u32) -> bool {
        let layout = &config.layout;
        if reload(&self.next) == 0 {
            let interpreter = read_word(&mut self.interpreter, config.interpreter);
            read_word(&mut self.next, interpreter.wrapping_add(layout.threads.into()));
            self.load(reload(&self.next));
            self.searching = self.field(&layout.state_serial);
        } else {
            self.load(reload(&self.next));
        }
        for _ in 0..MAX_STEPS {
            if !self.is_in_interpreter() {
                // It was freed under us or cannot be read. The next hit starts again.
                store(&mut self.next, 0);
                return false;
            }
            if self.field(&layout.state_serial) <= reload(&self.searched) {
                return self.finish(false);
            }
            if self.adopt_if_owned(config, tid, reload(&self.next)) {
                return self.finish(true);
            }
            store(&mut self.next, self.fields[Layout::STATE_NEXT / 8]);
            if reload(&self.next) == 0 {
                return self.finish(false);
            }
            self.load(reload(&self.next));
        }
        false
    }

    #[inline(always)]
    fn finish(&mut self, found: bool) -> bool {
        self.searched = reload(&self.searching);
        store(&mut self.next, 0);
        found
    }

    #[inline(always)]
    fn load(&mut self, address: u64) {
        const { assert!(THREAD_STATE_BYTES <= (FIELD_MASK + 1) * 8) };
        // SAFETY: `fields` is long enough, as asserted.
        unsafe { read_into(self.fields.as_mut_ptr().cast(), THREAD_STATE_BYTES as u64, address) };
    }

    #[inline(always)]
    fn field(&self, offset: &u16) -> u64 {
        self.fields[(usize::from(reload(offset)) / 8) & FIELD_MASK]
    }

    /// Before 3.12, a state that is made for a new thread names its maker until that thread starts.
    #[inline(always)]
    fn is_as_found(&self, layout: &Layout) -> bool {
        let changes = (self.fields[Layout::STATE_INTERPRETER / 8] ^ self.interpreter)
            | (self.field(&layout.state_serial) ^ self.serial)
            | (self.field(&layout.state_pthread) ^ self.pthread);
        changes == 0
    }

    #[inline(always)]
    fn frame(&mut self, layout: &Layout) -> u64 {
        let pointer = self.field(&layout.state_frame);
        match layout.cframe_frame {
            Layout::ABSENT => pointer,
            offset => read_word(&mut self.word, pointer.wrapping_add(offset.into())),
        }
    }
}
