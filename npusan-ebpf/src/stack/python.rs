//! Follows a thread's Python frames outwards.

use npusan_common::stack::{Layout, MAX_PYTHON_FRAMES, PythonFrame, kind};

use super::memory::Reach;
use super::{ThreadState, code, mix};
use crate::volatile::{reload, store};

/// From 3.12 on, any frame may be followed by one that only marks a call from C.
const MAX_STEPS: usize = 2 * MAX_PYTHON_FRAMES;

/// Starts at `state.frame`.
#[inline(always)]
pub fn capture(state: &mut ThreadState, layout: &Layout) -> u64 {
    state.begin(kind::PYTHON, mix(mix(0, state.scope), code::epoch()));
    let callees = reload(&state.native_key);
    state.stack.data[0] = PythonFrame { code: PythonFrame::CALLEES, position: callees };
    // Arithmetic spares the verifier a branch: every key is odd, and 0 is no key.
    store(&mut state.depth, callees & 1);
    let hash = mix(reload(&state.hash), callees);
    store(&mut state.hash, hash);
    walk(state, layout);
    if state.is_sent() {
        return state.key();
    }
    if !send_code(state, layout) {
        return 0;
    }
    state.send(size_of::<PythonFrame>())
}

/// A hash of what the innermost frames are running. One would not do, since all of `torch.ops` is
/// called from one line.
#[inline(always)]
pub fn instructions(state: &mut ThreadState, layout: &Layout) -> u64 {
    let (mut hash, mut address) = (code::epoch(), reload(&state.frame));
    for _ in 0..3 {
        let Some(frame) = state.memory.view(address, || reach(layout)) else { break };
        let position = frame.word(reload(&layout.frame_position)) & u64::from(u32::MAX);
        hash = mix(mix(hash, frame.word(reload(&layout.frame_code))), position);
        address = frame.word(reload(&layout.frame_previous));
        if address == 0 {
            break;
        }
    }
    hash
}

#[inline(always)]
fn reach(layout: &Layout) -> Reach {
    Reach {
        size: reload(&layout.frame_size),
        below: reload(&layout.read_below),
        at_least: reload(&layout.read_at_least),
    }
}

#[inline(never)]
fn walk(state: &mut ThreadState, layout: &Layout) -> u64 {
    for _ in 0..MAX_STEPS {
        let address = reload(&state.frame);
        if address == 0 {
            break;
        }
        let Some(frame) = state.memory.view(address, || reach(layout)) else { break };
        store(&mut state.frame, frame.word(reload(&layout.frame_previous)));
        if frame.word(reload(&layout.frame_owner)) as u16 & 0xff == reload(&layout.shim_owner) {
            continue;
        }
        let depth = reload(&state.depth);
        let Some(slot) = state.stack.data.get_mut(depth as usize) else { break };
        let code = frame.word(reload(&layout.frame_code));
        let position = frame.word(reload(&layout.frame_position)) & u64::from(u32::MAX);
        *slot = PythonFrame { code, position };
        let hash = mix(mix(reload(&state.hash), code), position);
        store(&mut state.hash, hash);
        store(&mut state.depth, depth + 1);
    }
    0
}

#[inline(never)]
fn send_code(state: &mut ThreadState, layout: &Layout) -> bool {
    for index in 0..MAX_PYTHON_FRAMES {
        if index as u64 >= reload(&state.depth) {
            break;
        }
        let address = state.stack.data[index].code;
        if address != PythonFrame::CALLEES && !code::send_if_new(state, layout, address) {
            return false;
        }
    }
    true
}
