//! One element of a tensor, and its form in memory under each `aclDataType`.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};

use crate::memory::{load, store};

/// Integers stay integers, so that 64-bit values are exact.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Real(f64),
}

use Number::{Int, Real};

impl Number {
    #[inline]
    pub fn real(self) -> f64 {
        match self {
            Int(value) => value as f64,
            Real(value) => value,
        }
    }

    #[inline]
    pub fn int(self) -> i64 {
        match self {
            Int(value) => value,
            Real(value) => value as i64,
        }
    }

    #[inline]
    pub fn truth(self) -> bool {
        self.real() != 0.0
    }
}

impl From<bool> for Number {
    #[inline]
    fn from(truth: bool) -> Self {
        Int(truth.into())
    }
}

impl PartialEq for Number {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Int(a), Int(b)) => a.partial_cmp(b),
            _ => self.real().partial_cmp(&other.real()),
        }
    }
}

macro_rules! arithmetic {
    ($($operation:ident $method:ident $wrapping:ident;)*) => {$(
        impl $operation for Number {
            type Output = Self;
            #[inline]
            fn $method(self, other: Self) -> Self {
                match (self, other) {
                    (Int(a), Int(b)) => Int(a.$wrapping(b)),
                    _ => Real(self.real().$method(other.real())),
                }
            }
        }
    )*};
}
arithmetic!(Add add wrapping_add; Sub sub wrapping_sub; Mul mul wrapping_mul;);

impl Div for Number {
    type Output = Self;
    #[inline]
    fn div(self, other: Self) -> Self {
        Real(self.real() / other.real())
    }
}

/// An `aclDataType`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dtype(pub i32);

impl Dtype {
    pub const FLOAT32: Self = Self(0);
    pub const FLOAT16: Self = Self(1);
    pub const INT8: Self = Self(2);
    pub const INT32: Self = Self(3);
    pub const INT16: Self = Self(6);
    pub const UINT16: Self = Self(7);
    pub const UINT32: Self = Self(8);
    pub const INT64: Self = Self(9);
    pub const UINT64: Self = Self(10);
    pub const FLOAT64: Self = Self(11);
    pub const BOOL: Self = Self(12);
    pub const BFLOAT16: Self = Self(27);

    /// Bytes in an element; 0 for the types narrower than a byte.
    #[inline]
    pub fn width(self) -> usize {
        match self.0 {
            2 | 4 | 12 | 34..=37 => 1,
            1 | 6 | 7 | 27 => 2,
            0 | 3 | 8 | 33 => 4,
            9 | 10 | 11 | 16 => 8,
            17 => 16,
            _ => 0,
        }
    }

    /// Complex and 8-bit floating types have no arithmetic here: they read as their first byte.
    #[inline]
    pub fn load(self, at: usize) -> Number {
        match self {
            Self::FLOAT32 => Real(load::<f32>(at).into()),
            Self::FLOAT64 => Real(load(at)),
            Self::FLOAT16 => Real(from_half(load(at))),
            Self::BFLOAT16 => Real(f32::from_bits(u32::from(load::<u16>(at)) << 16).into()),
            Self::INT8 => Int(load::<i8>(at).into()),
            Self::INT16 => Int(load::<i16>(at).into()),
            Self::UINT16 => Int(load::<u16>(at).into()),
            Self::INT32 => Int(load::<i32>(at).into()),
            Self::UINT32 => Int(load::<u32>(at).into()),
            Self::INT64 | Self::UINT64 => Int(load(at)),
            _ => Int(load::<u8>(at).into()),
        }
    }

    #[inline]
    pub fn store(self, at: usize, value: Number) {
        match self {
            Self::FLOAT32 => store(at, value.real() as f32),
            Self::FLOAT64 => store(at, value.real()),
            Self::FLOAT16 => store(at, to_half(value.real())),
            Self::BFLOAT16 => store(at, to_brain_float(value.real() as f32)),
            Self::BOOL => store(at, u8::from(value.truth())),
            Self::INT16 | Self::UINT16 => store(at, value.int() as u16),
            Self::INT32 | Self::UINT32 => store(at, value.int() as u32),
            Self::INT64 | Self::UINT64 => store(at, value.int()),
            _ => store(at, value.int() as u8),
        }
    }

    /// `value` as this type would hold it.
    pub fn round(self, value: Number) -> Number {
        let mut cell = 0u64;
        let at = &raw mut cell as usize;
        self.store(at, value);
        self.load(at)
    }
}

fn from_half(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (fraction + 1024.0) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

fn to_half(value: f64) -> u16 {
    let (sign, size) = (u16::from(value.is_sign_negative()) << 15, value.abs());
    if size.is_nan() {
        return 0x7e00;
    }
    if size >= 65520.0 {
        return sign | 0x7c00;
    }
    // The leading 1, and a carry from rounding, both add themselves to the exponent field.
    let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(-14);
    let significand = (size * 2f64.powi(10 - exponent)).round_ties_even() as u16;
    sign | ((((exponent + 14) as u16) << 10) + significand)
}

fn to_brain_float(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7fc0 } else { ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_a_round_trip() {
        for bits in (0..=u16::MAX).filter(|&bits| !from_half(bits).is_nan()) {
            assert_eq!(to_half(from_half(bits)), bits);
        }
    }

    #[test]
    fn ties_round_to_even() {
        assert_eq!(Dtype::FLOAT16.round(Real(2049.0)), Real(2048.0));
        assert_eq!(Dtype::FLOAT16.round(Real(2051.0)), Real(2052.0));
        assert_eq!(Dtype::BFLOAT16.round(Real(257.0)), Real(256.0));
        assert_eq!(Dtype::BFLOAT16.round(Real(259.0)), Real(260.0));
    }
}
