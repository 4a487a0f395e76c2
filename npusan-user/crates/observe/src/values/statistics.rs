//! The statistics of a tensor's bytes, which are little-endian.

use half::{bf16, f16};
use npusan_activity::Dtype;
use serde::Serialize;
use serde_json::Number;

/// The first four are of the finite items, or of their magnitudes if they are complex.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Statistics {
    pub min: Option<Number>,
    pub max: Option<Number>,
    pub mean: Option<f64>,
    pub l2_norm: f64,
    pub nan: u64,
    pub inf: u64,
    /// The index of the first NaN or Inf, in the order of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_non_finite: Option<u64>,
}

impl Statistics {
    /// Gives `None` if the type does not say how to read the bytes, as with an 8-bit float.
    pub fn of(dtype: Dtype, data: &[u8]) -> Option<Self> {
        let half = |bytes| f16::from_le_bytes(bytes).to_f64();
        let single = |bytes| f64::from(f32::from_le_bytes(bytes));
        Some(match dtype {
            Dtype::Unknown | Dtype::Float8 => return None,
            Dtype::Bool => integers(items(data, |[byte]| u8::from(byte != 0))),
            Dtype::Int8 => integers(items(data, i8::from_le_bytes)),
            Dtype::Int16 => integers(items(data, i16::from_le_bytes)),
            Dtype::Int32 => integers(items(data, i32::from_le_bytes)),
            Dtype::Int64 => integers(items(data, i64::from_le_bytes)),
            Dtype::Uint8 => integers(items(data, u8::from_le_bytes)),
            Dtype::Uint16 => integers(items(data, u16::from_le_bytes)),
            Dtype::Uint32 => integers(items(data, u32::from_le_bytes)),
            Dtype::Uint64 => integers(items(data, u64::from_le_bytes)),
            Dtype::Float16 => floats(items(data, half)),
            Dtype::Bfloat16 => floats(items(data, |bytes| bf16::from_le_bytes(bytes).to_f64())),
            Dtype::Float32 => floats(items(data, single)),
            Dtype::Float64 => floats(items(data, f64::from_le_bytes)),
            Dtype::Complex32 => floats(magnitudes(data, half)),
            Dtype::Complex64 => floats(magnitudes(data, single)),
            Dtype::Complex128 => floats(magnitudes(data, f64::from_le_bytes)),
        })
    }
}

fn items<const N: usize, T>(
    data: &[u8],
    read: impl Fn([u8; N]) -> T + Clone,
) -> impl Iterator<Item = T> + Clone {
    data.as_chunks().0.iter().copied().map(read)
}

fn magnitudes<const N: usize>(
    data: &[u8],
    read: impl Fn([u8; N]) -> f64 + Clone,
) -> impl Iterator<Item = f64> + Clone {
    let pairs = data.as_chunks().0.as_chunks().0.iter();
    pairs.map(move |&[real, imaginary]| read(real).hypot(read(imaginary)))
}

/// The ends are kept as integers, since a double cannot hold every 64-bit one.
fn integers<T>(items: impl Iterator<Item = T> + Clone) -> Statistics
where
    T: Ord + Into<Number> + Into<i128>,
{
    let (min, max) = (items.clone().min().map(Into::into), items.clone().max().map(Into::into));
    Statistics { min, max, ..floats(items.map(|item| Into::<i128>::into(item) as f64)) }
}

fn floats(items: impl Iterator<Item = f64>) -> Statistics {
    let mut result = Statistics::default();
    let (mut min, mut max) = (f64::INFINITY, f64::NEG_INFINITY);
    let (mut finite, mut sum, mut squares) = (0u64, 0.0, 0.0);
    for (index, item) in (0..).zip(items) {
        if item.is_finite() {
            (min, max) = (min.min(item), max.max(item));
            (finite, sum, squares) = (finite + 1, sum + item, squares + item * item);
        } else {
            *(if item.is_nan() { &mut result.nan } else { &mut result.inf }) += 1;
            result.first_non_finite.get_or_insert(index);
        }
    }
    Statistics {
        min: Number::from_f64(min),
        max: Number::from_f64(max),
        mean: (finite > 0).then(|| sum / finite as f64),
        l2_norm: f64::sqrt(squares),
        ..result
    }
}
