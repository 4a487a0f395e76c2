//! What happens when a probed function is entered, and when it returns.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{bpf_ktime_get_ns, bpf_probe_read_user, bpf_send_signal_thread};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::ProbeContext;
use npusan_common::plan::{self, MAX_PLANS, Plan};
use npusan_common::process::{ARMED, Address, DISARMED, Epilogue, MAX_ADDRESSES, Process};
use npusan_common::record::{ENTRY, Header, NO_SITE, RETURN, WATCHPOINT_SITE, role, word};

use crate::registers::Registers;
use crate::thread::{self, Thread};
use crate::volatile::reload;
use crate::{ring, sources, stack};

/// Ignored by default, so it does no harm if `run`'s supervisor is gone.
const SIGURG: u32 = 23;

#[map]
static SITES: HashMap<Address, u32> = HashMap::with_max_entries(MAX_ADDRESSES, 0);
/// By site.
#[map]
static PLANS: Array<Plan> = Array::with_max_entries(MAX_PLANS, 0);

#[inline(always)]
fn site_at(process: &Process, address: u64) -> Option<u32> {
    // SAFETY: the map is preallocated, so a value stays readable even if it is removed.
    unsafe { SITES.get(Address { process: process.id.into(), address }) }.copied()
}

/// Whom a probe was attached for.
#[derive(Clone, Copy)]
pub enum Scope {
    Process,
    /// Every process that maps the file.
    Shared,
}

/// While shared probes give way to a process's own, both fire. The kernel runs the newer one first,
/// so the shared one can see that it has nothing to do.
#[inline(always)]
fn claim(scope: Scope, own_hit: &mut u64, instruction: u64) -> Option<()> {
    match scope {
        Scope::Process => *own_hit = instruction,
        Scope::Shared if *own_hit == instruction => return None,
        Scope::Shared => {}
    }
    Some(())
}

#[inline(always)]
pub fn enter(context: &ProbeContext, scope: Scope) -> Option<()> {
    let registers = Registers::of(context);
    let (thread, process) = thread::current(context)?;
    claim(scope, &mut thread.own_hits[0], registers.instruction())?;
    send_held(thread);
    let site = site_at(process, registers.instruction())?;
    let plan = PLANS.get(site)?;
    registers.copy_arguments(thread.chunks.words());
    let result = registers.result();
    if plan.flags & plan::RESULT != 0 {
        thread.chunks.words()[word::ARGUMENTS] = result;
    }
    if plan.flags & plan::HOLD != 0 && site_at(process, thread.chunks.field(&plan.hold)).is_none() {
        // SAFETY: it takes no pointer.
        unsafe { bpf_send_signal_thread(SIGURG) };
    }
    if process.state != ARMED && (process.state == DISARMED || plan.flags & plan::ALWAYS == 0) {
        return None;
    }
    thread.roles |= u8::from(plan.flags & plan::QUEUE != 0) * role::QUEUE;
    if plan.flags & plan::FRAME != 0 {
        registers.copy_frame(thread.chunks.words());
    }
    if plan.returns_object != 0 {
        registers.put_object_first(thread.chunks.words());
    }
    if plan.flags & plan::KEEP != 0 {
        keep(thread, site);
    }
    begin(thread, process, ENTRY, site as u16, plan.words);
    // These reads come first, since the kernel may unmap a page at any moment.
    thread.chunks.follow(plan);
    if plan.retries != 0 && thread.chunks.has_failed() {
        thread.holds_record = 1;
        return None;
    }
    if plan.flags & plan::STACK != 0 && thread.roles & role::QUEUE == 0 && process.state == ARMED {
        let (state, callees) = (&mut thread.stack, plan.native_callees != 0);
        thread.chunks.call.header.stack =
            stack::capture(context, state, process, thread.inner_tid, callees);
    }
    // By the time that a queue's thread gets to an upload, its source may hold other bytes.
    if plan.sources.first.address.base.bytes != 0 && thread.roles & role::QUEUE == 0 {
        sources::send(&thread.chunks, &mut thread.sources, &plan.sources);
    }
    send(thread);
    Some(())
}

/// The thread has loaded or stored the watched word at `address`.
#[inline(always)]
pub fn touch(context: &ProbeContext, address: u64) -> Option<()> {
    let (thread, process) = thread::current(context)?;
    if process.state != ARMED {
        return None;
    }
    send_held(thread);
    let words = thread.chunks.words();
    (words[word::FRAME], words[word::INSTRUCTION], words[word::ARGUMENTS]) = (0, 0, address);
    let value = &raw mut words[word::ARGUMENTS + 1];
    // SAFETY: `value` is as long as the read. A failed read leaves zeros.
    unsafe { bpf_probe_read_user(value.cast(), 8, (address & !7) as _) };
    begin(thread, process, ENTRY, WATCHPOINT_SITE, word::ARGUMENTS as u8 + 2);
    thread.chunks.call.header.stack =
        stack::capture(context, &mut thread.stack, process, thread.inner_tid, false);
    send(thread);
    Some(())
}

#[inline(always)]
pub fn leave(context: &ProbeContext, scope: Scope) -> Option<()> {
    let registers = Registers::of(context);
    let (thread, process) = thread::current(context)?;
    claim(scope, &mut thread.own_hits[1], registers.instruction())?;
    if process.state == DISARMED {
        return None;
    }
    send_held(thread);
    // The frame is what the stack pointer was at the function's entry.
    let (mut frame, mut result) = (registers.stack(), registers.result());
    if cfg!(bpf_target_arch = "x86_64")
        && let Some(value) = site_at(process, registers.instruction())
        && let epilogue @ Epilogue { distance: 1.., .. } = Epilogue::from(value)
    {
        (frame, result) = registers.after(epilogue);
    }
    let mut site = NO_SITE;
    if let Some(kept) = thread.kept.iter_mut().find(|kept| kept.words[word::FRAME] == frame) {
        copy_words(thread.chunks.words(), &kept.words);
        kept.words[word::FRAME] = 0;
        site = kept.site as u16 + 1;
    }
    let words = thread.chunks.words();
    words[word::FRAME] = frame;
    words[word::RESULT] = result;
    let plan = PLANS.get(site.into());
    begin(thread, process, RETURN, site, plan.map_or(word::ARGUMENTS as u8, |plan| plan.words));
    if let Some(plan) = plan {
        thread.chunks.follow(plan);
        if plan.flags & plan::BULK != 0 {
            thread.chunks.send_bulk(&plan.bulk, thread.slot);
        }
    }
    send(thread);
    Some(())
}

/// The stack grows down, so a kept call at or below this frame has been left by an exception.
#[inline(always)]
fn keep(thread: &mut Thread, site: u32) {
    let words = thread.chunks.words();
    let frame = words[word::FRAME];
    if let Some(kept) = thread.kept.iter_mut().find(|kept| kept.words[word::FRAME] <= frame) {
        kept.site = site.into();
        copy_words(&mut kept.words, words);
    }
}

/// A plain assignment would become a `memmove`, which here goes byte by byte.
#[inline(always)]
fn copy_words(to: &mut [u64; word::COUNT], from: &[u64; word::COUNT]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = reload(from);
    }
}

#[inline(always)]
fn begin(thread: &mut Thread, process: &Process, kind: u8, site: u16, words: u8) {
    thread.chunks.begin(words);
    thread.chunks.call.window = process.window;
    thread.chunks.call.header = Header {
        kind,
        roles: thread.roles,
        site,
        process: process.id,
        thread: bpf_get_current_pid_tgid() as u32,
        lost: ring::lost(thread.slot),
        // SAFETY: it takes no pointer.
        time: unsafe { bpf_ktime_get_ns() },
        stack: 0,
    };
}

/// Sends the record that the thread's last hit has held back, if there is one.
#[inline(always)]
fn send_held(thread: &mut Thread) {
    if reload(&thread.holds_record) != 0 {
        retry(thread);
    }
}

#[inline(never)]
fn retry(thread: &mut Thread) -> u64 {
    thread.holds_record = 0;
    if let Some(plan) = PLANS.get(thread.chunks.call.header.site.into()) {
        thread.chunks.rewind();
        thread.chunks.follow(plan);
    }
    send(thread);
    0
}

#[inline(always)]
fn send(thread: &Thread) {
    if !thread.chunks.send(thread.slot) {
        ring::count_loss(thread.slot);
    }
}
