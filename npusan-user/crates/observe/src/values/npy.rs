//! NumPy's `.npy` format, version 1.0.

use std::borrow::Cow;
use std::io::{self, Write};

use half::{bf16, f16};
use npusan_activity::Dtype;

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;
/// Every version of NumPy accepts this many dimensions.
const NUMPY_DIMS: usize = 32;

/// The array is flat if `data` does not fill `shape`. NumPy has no bfloat16 and no complex32, so those are
/// widened, which loses nothing. Other types that it lacks are saved as bytes.
pub fn write(out: &mut impl Write, dtype: Dtype, shape: &[u64], data: &[u8]) -> io::Result<()> {
    let size = usize::from(dtype.size().unwrap_or(1));
    let items = data.len() / size;
    let data = &data[..items * size];
    let fills = shape.iter().try_fold(1, |all, &size| size.checked_mul(all)) == Some(items as u64);
    let shape = if fills && shape.len() <= NUMPY_DIMS { shape } else { &[items as u64] };
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!(
        "{{'descr': '{}', 'fortran_order': False, 'shape': ({sizes}), }}",
        descriptor(dtype)
    );
    let before = MAGIC.len() + size_of::<u16>();
    let width = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
    let header = format!("{header:width$}\n");
    out.write_all(&[MAGIC, &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
    out.write_all(&widened(dtype, data))
}

fn descriptor(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::Unknown | Dtype::Float8 | Dtype::Uint8 => "|u1",
        Dtype::Bool => "|b1",
        Dtype::Int8 => "|i1",
        Dtype::Int16 => "<i2",
        Dtype::Int32 => "<i4",
        Dtype::Int64 => "<i8",
        Dtype::Uint16 => "<u2",
        Dtype::Uint32 => "<u4",
        Dtype::Uint64 => "<u8",
        Dtype::Float16 => "<f2",
        Dtype::Bfloat16 | Dtype::Float32 => "<f4",
        Dtype::Float64 => "<f8",
        Dtype::Complex32 | Dtype::Complex64 => "<c8",
        Dtype::Complex128 => "<c16",
    }
}

fn widened(dtype: Dtype, data: &[u8]) -> Cow<'_, [u8]> {
    let widen: fn([u8; 2]) -> f32 = match dtype {
        Dtype::Bfloat16 => |bytes| bf16::from_le_bytes(bytes).to_f32(),
        Dtype::Complex32 => |bytes| f16::from_le_bytes(bytes).to_f32(),
        _ => return data.into(),
    };
    data.as_chunks().0.iter().flat_map(|&bytes| widen(bytes).to_le_bytes()).collect()
}
