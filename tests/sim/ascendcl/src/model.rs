//! Offline models. Any file is one; running it launches the kernel `aclmdlExecuteAsync` on the
//! addresses of its inputs and then its outputs.

use std::collections::BTreeSet;
use std::sync::Mutex;

use abi::export;
use abi::ffi::Out;
use abi::handles::{Handles, lock};
use abi::launch::Stubs;
use abi::status::{INVALID_PARAM, Outcome, require};

use crate::descriptors::BUFFERS;

static DATASETS: Mutex<Handles<Vec<usize>>> = Mutex::new(Handles::EMPTY);
static MODELS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
static STUBS: Stubs = Stubs::none();

fn load(id: Out<u32>) -> Outcome {
    let mut models = lock(&MODELS);
    let next = models.last().map_or(1, |last| last + 1);
    models.insert(next);
    id.set(next)
}

export!(
    fn aclmdlLoadFromFile(_path: usize, id: Out<u32>) -> Outcome {
        load(id)
    }

    fn aclmdlLoadFromMem(_model: usize, _size: usize, id: Out<u32>) -> Outcome {
        load(id)
    }

    fn aclmdlUnload(id: u32) -> Outcome {
        require(lock(&MODELS).remove(&id), INVALID_PARAM)
    }

    fn aclmdlCreateDataset() -> usize {
        lock(&DATASETS).add(Vec::new())
    }

    fn aclmdlDestroyDataset(dataset: usize) -> Outcome {
        lock(&DATASETS).remove(dataset).map(drop)
    }

    fn aclmdlAddDatasetBuffer(dataset: usize, buffer: usize) -> Outcome {
        lock(&DATASETS).get(dataset).map(|buffers| buffers.push(buffer))
    }

    fn aclmdlGetDatasetNumBuffers(dataset: usize) -> usize {
        lock(&DATASETS).get(dataset).map_or(0, |buffers| buffers.len())
    }

    fn aclmdlGetDatasetBuffer(dataset: usize, index: usize) -> usize {
        lock(&DATASETS).get(dataset).ok().and_then(|all| all.get(index).copied()).unwrap_or(0)
    }

    fn aclmdlExecuteAsync(id: u32, inputs: usize, outputs: usize, stream: usize) -> Outcome {
        require(lock(&MODELS).contains(&id), INVALID_PARAM)?;
        let mut addresses = Vec::new();
        for dataset in [inputs, outputs] {
            for &buffer in lock(&DATASETS).get(dataset)?.iter() {
                addresses.push(lock(&BUFFERS).get(buffer)?.data);
            }
        }
        STUBS.launch("aclmdlExecuteAsync", None, &addresses, stream)
    }
);
