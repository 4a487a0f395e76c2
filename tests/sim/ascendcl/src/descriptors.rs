//! The descriptions, buffers and attributes that old-style operators and models take.

use std::sync::Mutex;

use abi::ffi::{In, Out};
use abi::handles::{Handles, lock};
use abi::status::{INVALID_PARAM, Outcome};
use abi::{constant, export};

struct Description {
    dtype: i32,
    format: i32,
    shape: Vec<i64>,
}

/// Laid out as CANN's `aclDataBuffer` is.
#[repr(C)]
pub struct Buffer {
    pub data: usize,
    size: usize,
}

static DESCRIPTIONS: Mutex<Handles<Description>> = Mutex::new(Handles::EMPTY);
static ATTRIBUTES: Mutex<Handles<u8>> = Mutex::new(Handles::EMPTY);
pub static BUFFERS: Mutex<Handles<Buffer>> = Mutex::new(Handles::EMPTY);

// Old-style operators compute nothing, so these settings have no reader.
constant! { 0 =>
    aclSetTensorDescName aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape
    aclopSetAttrBool aclopSetAttrDataType aclopSetAttrFloat aclopSetAttrInt aclopSetAttrString
    aclopSetAttrListBool aclopSetAttrListFloat aclopSetAttrListInt aclopSetAttrListListInt
}

export!(
    fn aclCreateTensorDesc(dtype: i32, rank: i32, shape: In<i64>, format: i32) -> usize {
        let shape = shape.array(rank.max(0) as usize).to_vec();
        lock(&DESCRIPTIONS).add(Description { dtype, format, shape })
    }

    fn aclDestroyTensorDesc(description: usize) {
        lock(&DESCRIPTIONS).remove(description).ok();
    }

    fn aclGetTensorDescType(description: usize) -> i32 {
        lock(&DESCRIPTIONS).get(description).map_or(-1, |description| description.dtype)
    }

    fn aclGetTensorDescFormat(description: usize) -> i32 {
        lock(&DESCRIPTIONS).get(description).map_or(-1, |description| description.format)
    }

    fn aclGetTensorDescNumDims(description: usize) -> usize {
        lock(&DESCRIPTIONS).get(description).map_or(0, |description| description.shape.len())
    }

    fn aclGetTensorDescDimV2(description: usize, dim: usize, size: Out<i64>) -> Outcome {
        size.set(*lock(&DESCRIPTIONS).get(description)?.shape.get(dim).ok_or(INVALID_PARAM)?)
    }

    fn aclCreateDataBuffer(data: usize, size: usize) -> usize {
        lock(&BUFFERS).add(Buffer { data, size })
    }

    fn aclUpdateDataBuffer(buffer: usize, data: usize, size: usize) -> Outcome {
        *lock(&BUFFERS).get(buffer)? = Buffer { data, size };
        Ok(())
    }

    fn aclDestroyDataBuffer(buffer: usize) -> Outcome {
        lock(&BUFFERS).remove(buffer).map(drop)
    }

    fn aclGetDataBufferAddr(buffer: usize) -> usize {
        lock(&BUFFERS).get(buffer).map_or(0, |buffer| buffer.data)
    }

    fn aclGetDataBufferSizeV2(buffer: usize) -> usize {
        lock(&BUFFERS).get(buffer).map_or(0, |buffer| buffer.size)
    }

    fn aclopCreateAttr() -> usize {
        lock(&ATTRIBUTES).add(0)
    }

    fn aclopDestroyAttr(attributes: usize) {
        lock(&ATTRIBUTES).remove(attributes).ok();
    }
);
