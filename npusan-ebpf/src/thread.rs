//! Which process a hit belongs to, and each thread's own memory.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{bpf_get_current_comm, bpf_get_ns_current_pid_tgid};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::ProbeContext;
use aya_log_ebpf::warn;
use npusan_common::process::{MAX_NAMESPACES, MAX_PROCESSES, Namespace, Pid, Process, Slot};
use npusan_common::record::{role, word};

use crate::chunks::Chunks;
use crate::{ring, sources, stack};

/// How deep calls can nest while their arguments are kept for their return.
pub const KEPT_CALLS: usize = 3;

#[repr(C)]
pub struct Thread {
    pub slot: u32,
    pub process: u32,
    pub inner_tid: u32,
    pub roles: u8,
    /// The instructions at which a probe for its process alone last fired: at an entry, and at a return.
    pub own_hits: [u64; 2],
    /// Not 0 while `chunks` is a record that waits for a second try at its reads.
    pub holds_record: u64,
    pub kept: [Kept; KEPT_CALLS],
    pub chunks: Chunks,
    pub sources: sources::Cursor,
    pub stack: stack::ThreadState,
}

#[repr(C)]
pub struct Kept {
    pub site: u64,
    /// Free if the frame is 0.
    pub words: [u64; word::COUNT],
}

#[map]
static PROCESSES: Array<Process> = Array::with_max_entries(MAX_PROCESSES, 0);
#[map]
static PIDS: HashMap<Pid, Slot> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Ends at the first empty one.
#[map]
static NAMESPACES: Array<Namespace> = Array::with_max_entries(MAX_NAMESPACES, 0);
/// User space sets the size. Not an LRU map: that could take a value away while it is in use.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);
/// All zeros, and too large for the stack.
#[map]
static NEW_THREAD: Array<Thread> = Array::with_max_entries(1, 0);

/// The current thread and its process, if that is watched.
#[inline(always)]
pub fn current(context: &ProbeContext) -> Option<(&'static mut Thread, &'static Process)> {
    known().or_else(|| {
        adopt(context);
        known()
    })
}

#[inline(always)]
fn known() -> Option<(&'static mut Thread, &'static Process)> {
    // SAFETY: only this thread uses its value, which is removed only as the thread exits.
    let thread = unsafe { &mut *THREADS.get_ptr_mut(bpf_get_current_pid_tgid())? };
    let process = PROCESSES.get(thread.slot)?;
    (process.id == thread.process).then_some((thread, process))
}

pub fn forget() {
    let _ = THREADS.remove(bpf_get_current_pid_tgid());
}

#[inline(never)]
fn adopt(context: &ProbeContext) -> Option<()> {
    let id = bpf_get_current_pid_tgid();
    let slot = slot_of((id >> 32) as u32)?;
    let index = slot.index as u32;
    let process = PROCESSES.get(index)?;
    if THREADS.insert(id, NEW_THREAD.get(0)?, 0).is_err() {
        warn!(context, "no room for thread {}", id as u32);
        ring::count_loss(index);
        return None;
    }
    // SAFETY: as in `known`.
    let thread = unsafe { &mut *THREADS.get_ptr_mut(id)? };
    let mut name = [0u64; 2];
    // SAFETY: `name` is as long as a thread's name.
    unsafe { bpf_get_current_comm(name.as_mut_ptr().cast(), size_of_val(&name) as u32) };
    let role_if =
        |own: [u64; 2], role| u8::from((name[0] ^ own[0]) | (name[1] ^ own[1]) == 0) * role;
    thread.roles = role_if(process.queue_thread, role::QUEUE)
        | role_if(process.watchdog_thread, role::WATCHDOG);
    thread.inner_tid = ids_in(&slot.namespace).map_or(id as u32, |ids| ids.pid);
    thread.slot = index;
    thread.process = process.id;
    Some(())
}

#[inline(always)]
fn slot_of(pid: u32) -> Option<&'static Slot> {
    // SAFETY: the map is preallocated, so a value stays readable even if it is removed.
    let look_up = |pid: Pid| unsafe { PIDS.get(pid) };
    let mut key = Pid { namespace: 0, pid };
    for index in 0..MAX_NAMESPACES {
        let namespace = NAMESPACES.get(index)?;
        if namespace.inode == 0 {
            break;
        }
        if let Some(ids) = ids_in(namespace) {
            key = Pid { namespace: namespace.inode as u32, pid: ids.tgid };
            break;
        }
    }
    look_up(key)
}

/// The thread's ids, if `namespace` is its own.
#[inline(always)]
fn ids_in(namespace: &Namespace) -> Option<bpf_pidns_info> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of_val(&ids) as u32;
    // SAFETY: `ids` is as long as `size`.
    let error =
        unsafe { bpf_get_ns_current_pid_tgid(namespace.device, namespace.inode, &mut ids, size) };
    (error == 0).then_some(ids)
}
