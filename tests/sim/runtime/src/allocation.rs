//! Device, pinned and virtual memory. Freeing waits for nothing, unless the call's name says so.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use abi::ffi::Out;
use abi::handles::{Handles, lock};
use abi::status::{INVALID_PARAM, OUT_OF_MEMORY, Outcome, require};
use abi::{export, memory};

use crate::arena::Arena;
use crate::context::rtDeviceSynchronize;
use crate::knobs::MEMORY;
use crate::state::state;
use crate::stream::submit;
use crate::task::{Task, Work};

/// Where an A2's device memory usually appears.
const DEVICE_BASE: usize = 0x12c0_0000_0000;
/// Where the driver maps the pinned memory that it allocates, for the host and the device alike.
const PINNED_BASE: usize = 7 << 40;

/// The values of `aclrtMemLocationType`.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    Pinned = 0,
    Device = 1,
    Pageable = 2,
}

/// Bytes that count against a device's memory.
#[derive(Clone, Copy)]
struct Charge {
    device: u32,
    size: usize,
}

struct Memory {
    device: Arena,
    pinned: Arena,
    /// By address. A reserved range has a charge of no bytes.
    blocks: BTreeMap<usize, Charge>,
    physical: Handles<Charge>,
    pools: Handles<u8>,
    /// Sizes of the program's own memory that it has pinned, by address.
    registered: BTreeMap<usize, usize>,
    used: BTreeMap<u32, usize>,
}

fn all() -> MutexGuard<'static, Memory> {
    static ALL: LazyLock<Mutex<Memory>> = LazyLock::new(|| {
        Mutex::new(Memory {
            device: Arena::map(DEVICE_BASE, 4 << 40),
            pinned: Arena::map(PINNED_BASE, 64 << 30),
            blocks: BTreeMap::new(),
            physical: Handles::EMPTY,
            pools: Handles::EMPTY,
            registered: BTreeMap::new(),
            used: BTreeMap::new(),
        })
    });
    lock(&ALL)
}

impl Memory {
    fn left(&self, device: u32) -> usize {
        (MEMORY.load(Relaxed) as usize).saturating_sub(*self.used.get(&device).unwrap_or(&0))
    }

    fn charge(&mut self, charge: Charge) -> Outcome {
        require(charge.size <= self.left(charge.device), OUT_OF_MEMORY)?;
        *self.used.entry(charge.device).or_default() += charge.size;
        Ok(())
    }

    fn refund(&mut self, charge: Charge) {
        self.used.entry(charge.device).and_modify(|used| *used -= charge.size);
    }
}

pub fn location(address: usize) -> Location {
    let all = all();
    let registered = all.registered.range(..=address).next_back();
    if all.device.range.contains(&address) {
        Location::Device
    } else if all.pinned.range.contains(&address)
        || registered.is_some_and(|(start, size)| address - start < *size)
    {
        Location::Pinned
    } else {
        Location::Pageable
    }
}

/// Whether the driver allocated it, so that the device has it mapped.
pub fn is_mapped(address: usize) -> bool {
    let all = all();
    all.device.range.contains(&address) || all.pinned.range.contains(&address)
}

fn current_device() -> Outcome<u32> {
    Ok(state().context()?.device)
}

fn allocate(pointer: Out<usize>, size: usize, charged: usize) -> Outcome {
    pointer.set(0).and(require(size != 0, INVALID_PARAM))?;
    // torch_npu tries reserving addresses before it has chosen a device.
    let device = if charged == 0 { current_device().unwrap_or(0) } else { current_device()? };
    let charge = Charge { device, size: charged };
    let mut all = all();
    all.charge(charge)?;
    let address = all.device.take(size).ok_or(OUT_OF_MEMORY).inspect_err(|_| all.refund(charge))?;
    all.blocks.insert(address, charge);
    pointer.set(address)
}

fn free(address: usize) -> Outcome {
    let mut all = all();
    let charge = all.blocks.remove(&address).ok_or(INVALID_PARAM)?;
    all.refund(charge);
    all.device.give_back(address).ok_or(INVALID_PARAM)
}

fn allocate_pinned(pointer: Out<usize>, size: usize) -> Outcome {
    pointer.set(0).and(require(size != 0, INVALID_PARAM))?;
    let address = all().pinned.take(size).ok_or(OUT_OF_MEMORY)?;
    // Pinned pages are resident from the start.
    memory::fill(address, 0, size);
    pointer.set(address)
}

fn free_pinned(address: usize) -> Outcome {
    all().pinned.give_back(address).ok_or(INVALID_PARAM)
}

fn register(address: usize, size: usize) -> Outcome {
    require(address != 0 && size != 0, INVALID_PARAM)?;
    all().registered.insert(address, size);
    Ok(())
}

export!(
    fn rtMalloc(pointer: Out<usize>, size: usize, _kind: u32, _module: u16) -> Outcome {
        allocate(pointer, size, size)
    }

    fn rtMallocCached(pointer: Out<usize>, size: usize, _kind: u32, _module: u16) -> Outcome {
        allocate(pointer, size, size)
    }

    fn rtsMalloc(
        pointer: Out<usize>,
        size: usize,
        _policy: u32,
        _advice: u32,
        _config: usize,
    ) -> Outcome {
        allocate(pointer, size, size)
    }

    fn rtFree(address: usize) -> Outcome {
        free(address)
    }

    fn rtFreeWithDevSync(address: usize) -> Outcome {
        abi::status::outcome(rtDeviceSynchronize())?;
        free(address)
    }

    fn rtMallocHost(pointer: Out<usize>, size: usize, _module: u16) -> Outcome {
        allocate_pinned(pointer, size)
    }

    fn rtsMallocHost(pointer: Out<usize>, size: usize, _config: usize) -> Outcome {
        allocate_pinned(pointer, size)
    }

    fn rtFreeHost(address: usize) -> Outcome {
        free_pinned(address)
    }

    fn rtFreeHostWithDevSync(address: usize) -> Outcome {
        abi::status::outcome(rtDeviceSynchronize())?;
        free_pinned(address)
    }

    fn rtsHostRegister(address: usize, size: usize, _kind: u32, on_device: Out<usize>) -> Outcome {
        register(address, size)?;
        on_device.set(address)
    }

    fn rtHostRegisterV2(address: usize, size: usize, _flags: u32) -> Outcome {
        register(address, size)
    }

    fn rtsHostUnregister(address: usize) -> Outcome {
        all().registered.remove(&address).map(drop).ok_or(INVALID_PARAM)
    }

    fn rtReserveMemAddress(
        pointer: Out<usize>,
        size: usize,
        _alignment: usize,
        _hint: usize,
        _flags: u64,
    ) -> Outcome {
        allocate(pointer, size, 0)
    }

    fn rtReleaseMemAddress(address: usize) -> Outcome {
        free(address)
    }

    fn rtMallocPhysical(
        handle: Out<usize>,
        size: usize,
        _properties: usize,
        _flags: u64,
    ) -> Outcome {
        let charge = Charge { device: current_device()?, size };
        let mut all = all();
        all.charge(charge)?;
        handle.set(all.physical.add(charge))
    }

    fn rtFreePhysical(handle: usize) -> Outcome {
        let mut all = all();
        all.physical.remove(handle).map(|charge| all.refund(charge))
    }

    /// A reserved range is backed from the start, so there is nothing to map.
    fn rtMapMem(
        address: usize,
        _size: usize,
        _offset: usize,
        handle: usize,
        _flags: u64,
    ) -> Outcome {
        require(location(address) == Location::Device, INVALID_PARAM)?;
        all().physical.get(handle).map(drop)
    }

    fn rtUnmapMem(address: usize) -> Outcome {
        require(location(address) == Location::Device, INVALID_PARAM)
    }

    fn rtMemPoolCreate(pool: Out<usize>, _properties: usize) -> Outcome {
        pool.set(all().pools.add(0))
    }

    fn rtMemPoolDestroy(pool: usize) -> Outcome {
        all().pools.remove(pool).map(drop)
    }

    fn rtMemPoolMallocAsync(
        pointer: Out<usize>,
        size: usize,
        pool: usize,
        stream: usize,
    ) -> Outcome {
        state().own_stream(stream)?;
        all().pools.get(pool)?;
        allocate(pointer, size, size)
    }

    fn rtMemPoolFreeAsync(address: usize, stream: usize) -> Outcome {
        let (name, run) = ("aclrtMemPoolFreeAsync".into(), Box::new(move || free(address)));
        submit(stream, Task::Work(Arc::new(Work { name, is_kernel: false, run })))
    }

    fn rtMemGetInfoEx(_kind: u32, free: Out<usize>, total: Out<usize>) -> Outcome {
        let device = current_device()?;
        free.set(all().left(device))?;
        total.set(MEMORY.load(Relaxed) as usize)
    }

    /// The result is the device, the kind of memory and the page size.
    fn rtsPointerGetAttributes(address: usize, attributes: Out<[u32; 3]>) -> Outcome {
        let location = location(address);
        let block = all().blocks.range(..=address).next_back().map(|(_, charge)| charge.device);
        let device = block.filter(|_| location == Location::Device).unwrap_or(0);
        attributes.set([device, location as u32, 4096])
    }
);
