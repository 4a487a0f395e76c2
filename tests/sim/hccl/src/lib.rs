//! libhccl, for a rank that is alone whatever its communicator's size: a collective copies its
//! input to its output, in stream order, as a kernel of its own name. Sends and receives are
//! accepted and move nothing.

mod ai_cpu;

use std::ffi::CString;
use std::sync::Mutex;

use abi::ffi::{In, Out, Text, write_text};
use abi::handles::{Handles, lock};
use abi::launch::Stubs;
use abi::status::{Outcome, Status, require};
use abi::{constant, export, export_behind_thunk, memory};

const BAD_PARAMETER: Status = 1;
const RUNTIME_FAILED: Status = 15;
const ROOT_INFO_BYTES: usize = 4108;

/// Each with its size and its rank.
static COMMUNICATORS: Mutex<Handles<(u32, u32)>> = Mutex::new(Handles::EMPTY);
static STUBS: Stubs = Stubs::none();

unsafe extern "C-unwind" {
    safe fn sim_call_hook(name: Text);
}

/// Since CANN 8.5, a collective is a jump to its `…Inner` function.
macro_rules! collectives {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {export_behind_thunk!($(
        #[symbol(stringify!($name), concat!(stringify!($name), "Inner"))]
        fn $name $arguments -> $result $body
    )*);};
}

/// Where a call's work goes.
struct Call(&'static str, usize, usize);

impl Call {
    /// Queues a copy of `count` elements, from and to an address plus an offset in elements.
    fn copy(self, from: (usize, usize), to: (usize, usize), count: usize, dtype: u32) -> Outcome {
        let Self(name, communicator, stream) = self;
        sim_call_hook(Text::of(&CString::new(name).or(Err(BAD_PARAMETER))?));
        known(communicator)?;
        require(count == 0 || (from.0 != 0 && to.0 != 0), BAD_PARAMETER)?;
        let width = width(dtype)?;
        let words = [from.0 + from.1 * width, to.0 + to.1 * width, count * width];
        let launch = |stream| STUBS.launch(name, Some(copy), &words, stream);
        let launched = if ai_cpu::is_chosen() {
            ai_cpu::run(communicator, stream, launch)
        } else {
            launch(stream)
        };
        launched.or(Err(RUNTIME_FAILED))
    }

    fn whole(self, from: usize, to: usize, count: usize, dtype: u32) -> Outcome {
        self.copy((from, 0), (to, 0), count, dtype)
    }
}

extern "C" fn copy(arguments: usize, _size: usize) -> i32 {
    let [from, to, bytes] = memory::load(arguments);
    if from != to {
        memory::copy(to, from, bytes);
    }
    0
}

/// Bytes in an element of an `HcclDataType`, whose numbering is not `aclDataType`'s.
fn width(dtype: u32) -> Outcome<usize> {
    match dtype {
        0 | 7 | 14..=17 => Ok(1),
        1 | 3 | 8 | 11 => Ok(2),
        2 | 4 | 9 => Ok(4),
        5 | 6 | 10 => Ok(8),
        12 => Ok(16),
        _ => Err(BAD_PARAMETER),
    }
}

fn known(communicator: usize) -> Outcome<(u32, u32)> {
    lock(&COMMUNICATORS).get(communicator).map(|known| *known).or(Err(BAD_PARAMETER))
}

fn create(ranks: u32, rank: u32, communicator: Out<usize>) -> Outcome {
    require(rank < ranks, BAD_PARAMETER)?;
    communicator.set(lock(&COMMUNICATORS).add((ranks, rank))).or(Err(BAD_PARAMETER))
}

/// Rank 0's entry in an array of counts or offsets.
fn mine(array: In<usize>) -> Outcome<usize> {
    array.get().or(Err(BAD_PARAMETER))
}

constant! { 0 => HcclSetConfig HcclGroupStart HcclGroupEnd }

export!(
    fn HcclGetRootInfo(info: Out<[u8; ROOT_INFO_BYTES]>) -> Outcome {
        info.set([0; ROOT_INFO_BYTES]).or(Err(BAD_PARAMETER))
    }

    /// How many fields of `HcclCommConfig` are understood: the buffer size, determinism and name.
    fn HcclGetCommConfigCapability() -> u32 {
        3
    }

    fn HcclCommInitRootInfo(ranks: u32, _info: usize, rank: u32, comm: Out<usize>) -> Outcome {
        create(ranks, rank, comm)
    }

    fn HcclCommInitRootInfoConfig(
        ranks: u32,
        _info: usize,
        rank: u32,
        _config: usize,
        comm: Out<usize>,
    ) -> Outcome {
        create(ranks, rank, comm)
    }

    fn HcclCommInitAll(ranks: u32, _devices: usize, comms: Out<usize>) -> Outcome {
        require(ranks == 1, BAD_PARAMETER).and(create(1, 0, comms))
    }

    fn HcclCommDestroy(comm: usize) -> Outcome {
        ai_cpu::forget(comm);
        lock(&COMMUNICATORS).remove(comm).map(drop).or(Err(BAD_PARAMETER))
    }

    fn HcclGetRankSize(comm: usize, ranks: Out<u32>) -> Outcome {
        ranks.set(known(comm)?.0)
    }

    fn HcclGetRankId(comm: usize, rank: Out<u32>) -> Outcome {
        rank.set(known(comm)?.1)
    }

    fn HcclGetCommName(comm: usize, name: usize) -> Outcome {
        known(comm).and(write_text(name, 128, &format!("group_{comm:x}")))
    }

    fn HcclGetCommAsyncError(_comm: usize, error: Out<Status>) -> Outcome {
        error.set(0)
    }
);

collectives!(
    fn HcclBarrier(comm: usize, stream: usize) -> Outcome {
        Call("HcclBarrier", comm, stream).whole(0, 0, 0, 0)
    }

    fn HcclAllReduce(
        send: usize,
        receive: usize,
        count: usize,
        dtype: u32,
        _op: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclAllReduce", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclReduce(
        send: usize,
        receive: usize,
        count: usize,
        dtype: u32,
        _op: u32,
        _root: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclReduce", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclBroadcast(
        buffer: usize,
        count: usize,
        dtype: u32,
        _root: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclBroadcast", comm, stream).whole(buffer, buffer, count, dtype)
    }

    fn HcclAllGather(
        send: usize,
        receive: usize,
        count: usize,
        dtype: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclAllGather", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclReduceScatter(
        send: usize,
        receive: usize,
        count: usize,
        dtype: u32,
        _op: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclReduceScatter", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclScatter(
        send: usize,
        receive: usize,
        count: usize,
        dtype: u32,
        _root: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclScatter", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclSend(
        buffer: usize,
        count: usize,
        dtype: u32,
        _peer: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclSend", comm, stream).whole(buffer, buffer, count, dtype)
    }

    fn HcclRecv(
        buffer: usize,
        count: usize,
        dtype: u32,
        _peer: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclRecv", comm, stream).whole(buffer, buffer, count, dtype)
    }

    fn HcclBatchSendRecv(items: usize, count: u32, comm: usize, stream: usize) -> Outcome {
        require(items != 0 && count != 0, BAD_PARAMETER)?;
        Call("HcclBatchSendRecv", comm, stream).whole(0, 0, 0, 0)
    }

    fn HcclBatchPut(comm: usize, _peer: u32, items: usize, count: u32, stream: usize) -> Outcome {
        require(items != 0 && count != 0, BAD_PARAMETER)?;
        Call("HcclBatchPut", comm, stream).whole(0, 0, 0, 0)
    }

    fn HcclBatchGet(comm: usize, _peer: u32, items: usize, count: u32, stream: usize) -> Outcome {
        require(items != 0 && count != 0, BAD_PARAMETER)?;
        Call("HcclBatchGet", comm, stream).whole(0, 0, 0, 0)
    }

    fn HcclAlltoAll(
        send: usize,
        count: usize,
        dtype: u32,
        receive: usize,
        _received: usize,
        _received_dtype: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclAlltoAll", comm, stream).whole(send, receive, count, dtype)
    }

    fn HcclAlltoAllV(
        send: usize,
        counts: In<usize>,
        from: In<usize>,
        dtype: u32,
        receive: usize,
        _received: usize,
        to: In<usize>,
        _received_dtype: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        let (from, to) = ((send, mine(from)?), (receive, mine(to)?));
        Call("HcclAlltoAllV", comm, stream).copy(from, to, mine(counts)?, dtype)
    }

    fn HcclAlltoAllVC(
        send: usize,
        matrix: In<usize>,
        dtype: u32,
        receive: usize,
        _received_dtype: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclAlltoAllVC", comm, stream).whole(send, receive, mine(matrix)?, dtype)
    }

    fn HcclAllGatherV(
        send: usize,
        count: usize,
        receive: usize,
        _counts: usize,
        to: In<usize>,
        dtype: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        Call("HcclAllGatherV", comm, stream).copy((send, 0), (receive, mine(to)?), count, dtype)
    }

    fn HcclReduceScatterV(
        send: usize,
        _counts: usize,
        from: In<usize>,
        receive: usize,
        count: usize,
        dtype: u32,
        _op: u32,
        comm: usize,
        stream: usize,
    ) -> Outcome {
        let from = (send, mine(from)?);
        Call("HcclReduceScatterV", comm, stream).copy(from, (receive, 0), count, dtype)
    }
);
