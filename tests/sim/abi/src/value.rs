//! An operator's arguments, and how they are packed into its kernel's argument block.
//!
//! The block is the tensors' addresses, the workspace's, the tiling data, and last the number of
//! tensors. The tiling data holds no address, so a cached executor can run on other tensors.

use crate::number::{Dtype, Number};

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The `aclTensor*`; 0 inside a kernel.
    pub handle: usize,
    /// The start of the storage.
    pub data: usize,
    pub dtype: Dtype,
    /// In elements, as the strides are.
    pub offset: i64,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Absent,
    Number(Number),
    Tensor(Tensor),
    List(Vec<Value>),
}

const ABSENT: usize = 0;
const INT: usize = 1;
const REAL: usize = 2;
const TENSOR: usize = 3;
const LIST: usize = 4;

impl Value {
    /// Every tensor in order, with lists flattened.
    pub fn tensors(&self) -> Vec<&Tensor> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::List(members) => members.iter().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }

    pub fn pack(&self, tiling: &mut Vec<usize>) {
        match self {
            Self::Absent => tiling.push(ABSENT),
            Self::Number(Number::Int(value)) => tiling.extend([INT, *value as usize]),
            Self::Number(Number::Real(value)) => tiling.extend([REAL, value.to_bits() as usize]),
            Self::Tensor(Tensor { dtype, offset, shape, strides, .. }) => {
                tiling.extend([TENSOR, dtype.0 as usize, *offset as usize, shape.len()]);
                tiling.extend(shape.iter().chain(strides).map(|&word| word as usize));
            }
            Self::List(members) => {
                tiling.extend([LIST, members.len()]);
                members.iter().for_each(|member| member.pack(tiling));
            }
        }
    }

    /// Takes one value from the front of `tiling`, and its tensors' addresses from `addresses`.
    pub fn unpack(tiling: &mut &[usize], addresses: &mut &[usize]) -> Option<Self> {
        let next = |words: &mut &[usize]| words.split_off_first().copied();
        Some(match next(tiling)? {
            INT => Self::Number(Number::Int(next(tiling)? as i64)),
            REAL => Self::Number(Number::Real(f64::from_bits(next(tiling)? as u64))),
            TENSOR => {
                let (dtype, offset) = (Dtype(next(tiling)? as i32), next(tiling)? as i64);
                let rank = next(tiling)?;
                let mut row =
                    || Some(tiling.split_off(..rank)?.iter().map(|&n| n as i64).collect());
                let (shape, strides) = (row()?, row()?);
                let data = next(addresses)?;
                Self::Tensor(Tensor { handle: 0, data, dtype, offset, shape, strides })
            }
            LIST => {
                let members = (0..next(tiling)?).map(|_| Self::unpack(tiling, addresses));
                Self::List(members.collect::<Option<_>>()?)
            }
            _ => Self::Absent,
        })
    }
}

pub struct Block<'a> {
    pub addresses: &'a [usize],
    pub workspace: usize,
    pub tiling: &'a [usize],
}

impl<'a> Block<'a> {
    pub fn join(&self) -> Vec<usize> {
        [self.addresses, &[self.workspace], self.tiling, &[self.addresses.len()]].concat()
    }

    pub fn split(mut words: &'a [usize]) -> Option<Self> {
        let count = *words.split_off_last()?;
        let addresses = words.split_off(..count)?;
        Some(Self { addresses, workspace: *words.split_off_first()?, tiling: words })
    }
}

/// The strides of a tensor whose elements lie in order with no gaps.
pub fn dense_strides(shape: &[i64]) -> Vec<i64> {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}
