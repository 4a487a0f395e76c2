//! libcann_hixl: the transfers of HIXL, and of the ADXL engine that Mooncake calls.
//!
//! A transfer waits for none of the program's streams. The peer is this same process, so a remote
//! address is an ordinary one, and an asynchronous transfer is over when its call returns.

use abi::ffi::{In, Out};
use abi::status::{Outcome, require};
use abi::{export, memory};

const READ: u32 = 0;
const WRITE: u32 = 1;
const PARAM_INVALID: i32 = 103_900;

/// The start and the end of a `std::vector`'s items.
type Vector = [usize; 2];

fn transfer(operation: u32, pieces: In<Vector>) -> Outcome {
    require(matches!(operation, READ | WRITE), PARAM_INVALID)?;
    let [start, end] = pieces.get()?;
    for piece in (start..end).step_by(size_of::<[usize; 3]>()) {
        let [local, remote, len]: [usize; 3] = memory::load(piece);
        let (to, from) = if operation == WRITE { (remote, local) } else { (local, remote) };
        memory::copy(to, from, len);
    }
    Ok(())
}

export!(
    #[symbol(
        "_ZN4hixl4Hixl12TransferSyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EEi"
    )]
    fn hixl_sync(
        _engine: usize,
        _peer: usize,
        operation: u32,
        pieces: In<Vector>,
        _timeout: i32,
    ) -> Outcome {
        transfer(operation, pieces)
    }

    #[symbol(
        "_ZN4hixl4Hixl13TransferAsyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EERKNS_12TransferArgsERPv"
    )]
    fn hixl_async(
        _engine: usize,
        _peer: usize,
        operation: u32,
        pieces: In<Vector>,
        _options: usize,
        request: Out<usize>,
    ) -> Outcome {
        transfer(operation, pieces)?;
        request.set(1)
    }

    #[symbol(
        "_ZN4adxl10AdxlEngine12TransferSyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EEi"
    )]
    fn adxl_sync(
        _engine: usize,
        _peer: usize,
        operation: u32,
        pieces: In<Vector>,
        _timeout: i32,
    ) -> Outcome {
        transfer(operation, pieces)
    }

    #[symbol(
        "_ZN4adxl10AdxlEngine13TransferAsyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EERKNS_12TransferArgsERPv"
    )]
    fn adxl_async(
        _engine: usize,
        _peer: usize,
        operation: u32,
        pieces: In<Vector>,
        _options: usize,
        request: Out<usize>,
    ) -> Outcome {
        transfer(operation, pieces)?;
        request.set(1)
    }
);
