//! Unwinds native frames, with no need of frame pointers.
//!
//! The rule for each address comes from user space, which reads it in `.eh_frame`. At an address
//! that has none yet, the probe sends a copy of the stack. User space unwinds that, and leaves the
//! rules that it used for the next time.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::ProbeContext;
use npusan_common::stack::{
    COPIED_PAGES, Config, Cursor, MAX_NATIVE_FRAMES, PAGE, Prefix, Rule, RuleKey, StackCopy, kind,
};

use super::memory::{Reach, read_into};
use super::{Record, ThreadState, address_reserved, callees, mix};
use crate::registers::Registers;
use crate::ring::{self, NO_WAKEUP, RING};
use crate::volatile::{reload, store};

const WORD: Reach = Reach { size: 8, below: PAGE as u16 - 1, at_least: PAGE as u16 };

#[map]
static UNWIND_RULES: LruHashMap<RuleKey, Rule> = LruHashMap::with_max_entries(1 << 15, 0);

#[inline(always)]
pub fn capture(context: &ProbeContext, state: &mut ThreadState, config: &Config) -> u64 {
    state.begin(kind::NATIVE, mix(mix(0, state.scope), config.modules.into()));
    state.cursor = start(context, reload(&state.native_span));
    if !unwind(state, config) {
        state.cursor = start(context, reload(&state.native_span));
        return send_copy(state);
    }
    let key = if state.is_sent() { state.key() } else { state.send(size_of::<u64>()) };
    callees::remember(reload(&state.path), key);
    key
}

#[inline(always)]
fn start(context: &ProbeContext, span: u64) -> Cursor {
    let registers = Registers::of(context);
    Cursor {
        address: registers.instruction(),
        stack: registers.stack(),
        frame: registers.frame(),
        link: registers.link(),
        limit: registers.stack().wrapping_add(span),
    }
}

/// False if a rule is missing.
#[inline(never)]
fn unwind(state: &mut ThreadState, config: &Config) -> bool {
    let addresses = state.stack.data.as_mut_ptr().cast::<u64>();
    for index in 0..MAX_NATIVE_FRAMES {
        let address = reload(&state.cursor.address);
        // SAFETY: the data has room for more Python frames than this, and they are larger.
        unsafe { addresses.add(index).write(address) };
        store(&mut state.depth, index as u64 + 1);
        let hash = mix(reload(&state.hash), address);
        store(&mut state.hash, hash);

        let key = RuleKey { process: state.process(), modules: config.modules, address };
        // SAFETY: the map is preallocated, so a value stays readable even if it is evicted.
        let Some(rule) = (unsafe { UNWIND_RULES.get(key) }) else { return false };
        let read = |address| state.memory.view(address, || WORD).map_or(0, |view| view.word(0));
        if !state.cursor.step(rule, read) {
            break;
        }
    }
    true
}

/// Gives a key that serves this once, or 0.
#[inline(never)]
fn send_copy(state: &mut ThreadState) -> u64 {
    // Copies are large, and must not crowd out what the checker needs.
    if ring::is_fuller_than(1) {
        return 0;
    }
    let Some(mut entry) = RING.reserve::<Record<StackCopy>>(0) else { return 0 };
    // SAFETY: it takes no pointer.
    let key = mix(mix(0, bpf_get_current_pid_tgid()), unsafe { bpf_ktime_get_ns() }) | 1;
    let len = size_of::<StackCopy>() as u32;
    let prefix = Prefix { kind: kind::COPY, len, subject: key, detail: key };
    let first_page = state.cursor.stack & !(PAGE as u64 - 1);
    let record = entry.as_mut_ptr();
    // SAFETY: the entry is ours until it is submitted, and each read fills one of its pages.
    unsafe {
        address_reserved(record, state.process(), prefix);
        (*record).data.start = state.cursor;
        for page in 0..COPIED_PAGES {
            let into = (&raw mut (*record).data.pages[page]).cast();
            read_into(into, PAGE as u64, first_page.wrapping_add((page * PAGE) as u64));
        }
    }
    entry.submit(NO_WAKEUP);
    key
}
