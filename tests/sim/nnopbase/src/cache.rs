//! The executor cache, as torch_npu drives it.
//!
//! torch_npu lists an operator's addresses and then looks its key up. After a miss it runs
//! phase 1, whose result is kept under that key. After a hit it skips phase 1.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::sync::{Arc, LazyLock, Mutex};

use abi::ffi::{In, Out, Text};
use abi::handles::lock;
use abi::nnopbase::Plan;
use abi::status::Outcome;
use abi::value::Tensor;
use abi::{constant, export};

use crate::executor::{self, Kernel};

/// torch_npu passes a longer key, or a hash of 0, for a call that must not be cached.
const LONGEST_KEY: usize = 8192;

static ENABLED: LazyLock<bool> = LazyLock::new(|| env::var_os("DISABLE_L2_CACHE").is_none());
static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    env::var("ACLNN_CACHE_LIMIT").ok().and_then(|limit| limit.parse().ok()).unwrap_or(10_000)
});
static CACHE: Mutex<BTreeMap<Vec<u8>, Arc<Kernel>>> = Mutex::new(BTreeMap::new());

/// The call that a thread is describing.
#[derive(Default)]
struct Pending {
    key: Vec<u8>,
    addresses: Vec<usize>,
}

thread_local! {
    static PENDING: RefCell<Pending> = RefCell::default();
}

/// Ends the phase 1 of a hand-written operator.
#[unsafe(no_mangle)]
pub fn sim_create_executor(plan: Plan, tensors: &[&Tensor]) -> Outcome<(usize, u64)> {
    let (handle, kernel) = executor::create(plan, tensors)?;
    offer(&kernel, &tensors.iter().map(|tensor| tensor.data).collect::<Vec<_>>());
    Ok((handle, kernel.workspace()))
}

/// Keeps the result of a phase 1, if it is for the call that just missed.
fn offer(kernel: &Arc<Kernel>, addresses: &[usize]) {
    let pending = PENDING.take();
    if !pending.key.is_empty() && pending.addresses == addresses && !kernel.plan.reshapes {
        let mut cache = lock(&CACHE);
        cache.insert(pending.key, kernel.clone());
        if cache.len() > *LIMIT {
            cache.pop_first();
        }
    }
}

fn set_key(key: &[u8]) {
    PENDING.with_borrow_mut(|pending| key.clone_into(&mut pending.key));
}

fn usable(key: &In<u8>, length: usize) -> &[u8] {
    key.array(if length > LONGEST_KEY { 0 } else { length })
}

fn find(key: &[u8], workspace: Out<u64>) -> usize {
    let Some(kernel) = lock(&CACHE).get(key).cloned() else { return 0 };
    if workspace.set(kernel.workspace()).is_err() {
        return 0;
    }
    executor::from_cache(kernel, PENDING.with_borrow(|pending| pending.addresses.clone()))
}

// These manage CANN's own pool of small objects.
constant! { 0 => InitHugeMemThreadLocal UnInitHugeMemThreadLocal ReleaseHugeMem }

export!(
    fn CanUsePTACache(_name: Text) -> bool {
        *ENABLED
    }

    fn InitPTACacheThreadLocal() {
        set_key(&[]);
        PENDING.with_borrow_mut(|pending| pending.addresses.clear());
    }

    fn UnInitPTACacheThreadLocal() {
        set_key(&[]);
    }

    fn AddTensorAddrToCachedList(address: usize) {
        PENDING.with_borrow_mut(|pending| pending.addresses.push(address));
    }

    fn SetPTAHashKey(hash: u64) {
        let key = hash.to_ne_bytes();
        set_key(if hash == 0 { &[] } else { &key });
    }

    fn PTAGetExecCache(hash: u64, workspace: Out<u64>) -> usize {
        find(&hash.to_ne_bytes(), workspace)
    }

    fn SetPTACacheHashKey(key: In<u8>, length: usize) {
        set_key(usable(&key, length));
    }

    fn PTAFindExecCache(key: In<u8>, length: usize, workspace: Out<u64>) -> usize {
        find(usable(&key, length), workspace)
    }
);
