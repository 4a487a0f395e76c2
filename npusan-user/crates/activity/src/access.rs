//! Which bytes a piece of work touches, and how.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Span;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub mode: Mode,
    pub extent: Extent,
    pub region: Region,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    Read,
    Write,
    /// One or the other. No conflict that needs it to be a write can be proved.
    Unknown,
}

/// How the bytes touched relate to the access's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Extent {
    Exact,
    /// Some of the region, chosen by indices that are on the device.
    Indexed,
    /// The region is one byte, named by a word that looked like a pointer. If an allocation holds
    /// it, an unknown part of that allocation is touched; otherwise perhaps nothing.
    Pointer,
    /// The region is one byte, and all from there to the end of its allocation is touched.
    ToEnd,
}

/// The bytes `start + Σ index × stride × item_size`, each `item_size` long.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    pub start: u64,
    pub item_size: u8,
    pub dtype: Dtype,
    /// As the program gave them: none for one item, and a size of 0 for no bytes at all.
    pub dims: SmallVec<[Dim; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim {
    pub size: u64,
    /// In items.
    pub stride: u64,
}

impl Dim {
    /// Whether `dims`, outermost first, leave no holes.
    pub fn are_contiguous(dims: &[Self]) -> bool {
        let mut inside_out = dims.iter().rev().filter(|dim| dim.size != 1);
        let grow =
            |items: u64, dim: &Self| (dim.stride == items).then(|| items.checked_mul(dim.size))?;
        inside_out.try_fold(1, grow).is_some()
    }
}

impl Region {
    /// Plain bytes, of no known type.
    pub fn bytes(span: Span) -> Self {
        let dims = [Dim { size: span.len, stride: 1 }].into_iter().collect();
        Self { start: span.start, item_size: 1, dtype: Dtype::Unknown, dims }
    }

    /// The smallest span that holds every byte.
    pub fn hull(&self) -> Span {
        if self.dims.iter().any(|dim| dim.size == 0) {
            return Span { start: self.start, len: 0 };
        }
        let reach = |dim: &Dim| (dim.size - 1).saturating_mul(dim.stride);
        let items = self.dims.iter().map(reach).fold(1, u64::saturating_add);
        Span { start: self.start, len: items.saturating_mul(self.item_size.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dtype {
    Unknown,
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
    Complex32,
    Complex64,
    Complex128,
    Float8,
}

impl Dtype {
    /// PyTorch's name for it.
    pub fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Unknown => return None,
            Self::Bool => "bool",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Uint8 => "uint8",
            Self::Uint16 => "uint16",
            Self::Uint32 => "uint32",
            Self::Uint64 => "uint64",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Complex32 => "complex32",
            Self::Complex64 => "complex64",
            Self::Complex128 => "complex128",
            Self::Float8 => "float8",
        })
    }

    /// Bytes to an item.
    pub fn size(self) -> Option<u8> {
        Some(match self {
            Self::Unknown => return None,
            Self::Bool | Self::Int8 | Self::Uint8 | Self::Float8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 | Self::Complex32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 | Self::Complex64 => 8,
            Self::Complex128 => 16,
        })
    }
}
