//! CANN's numbers for types and formats.

use npusan_activity::{Dim, Dtype, Region, Span};

fn sized(dtype: Dtype) -> Option<(Dtype, u8)> {
    Some((dtype, dtype.size()?))
}

/// By `aclDataType`, with the size of an item. `None` where an item is less than a byte.
pub fn acl(number: u32) -> Option<(Dtype, u8)> {
    sized(match number {
        0 => Dtype::Float32,
        1 => Dtype::Float16,
        2 => Dtype::Int8,
        3 => Dtype::Int32,
        4 => Dtype::Uint8,
        6 => Dtype::Int16,
        7 => Dtype::Uint16,
        8 => Dtype::Uint32,
        9 => Dtype::Int64,
        10 => Dtype::Uint64,
        11 => Dtype::Float64,
        12 => Dtype::Bool,
        16 => Dtype::Complex64,
        17 => Dtype::Complex128,
        27 => Dtype::Bfloat16,
        33 => Dtype::Complex32,
        34..=37 => Dtype::Float8,
        _ => return None,
    })
}

/// By `HcclDataType`, which is numbered differently.
pub fn hccl(number: u32) -> Option<(Dtype, u8)> {
    sized(match number {
        0 => Dtype::Int8,
        1 => Dtype::Int16,
        2 => Dtype::Int32,
        3 => Dtype::Float16,
        4 => Dtype::Float32,
        5 => Dtype::Int64,
        6 => Dtype::Uint64,
        7 => Dtype::Uint8,
        8 => Dtype::Uint16,
        9 => Dtype::Uint32,
        10 => Dtype::Float64,
        11 => Dtype::Bfloat16,
        12 => return Some((Dtype::Unknown, 16)),
        14..=17 => Dtype::Float8,
        _ => return None,
    })
}

/// Whether items lie in blocks, as in NZ, so that strides say nothing about bytes.
pub fn is_private_format(format: i32) -> bool {
    // Undefined, NCHW, NHWC, ND, HWCN, NDHWC, NCDHW, NC and NCL.
    !matches!(format, -1 | 0 | 1 | 2 | 16 | 27 | 30 | 35 | 47)
}

/// All of `storage`, in the items of `like`.
pub fn whole_storage(storage: Span, like: &Region) -> Region {
    items(storage.start, storage.len / u64::from(like.item_size), (like.dtype, like.item_size))
}

pub fn items(start: u64, count: u64, (dtype, item_size): (Dtype, u8)) -> Region {
    Region { start, item_size, dtype, dims: [Dim { size: count, stride: 1 }].into_iter().collect() }
}
