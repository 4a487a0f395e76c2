//! The pointers that C callers pass. Null is checked; as in CANN, any other value is trusted.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use crate::memory;
use crate::status::{INVALID_PARAM, Outcome, require};

/// A parameter that receives a result.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn set(self, value: T) -> Outcome {
        require(!self.0.is_null(), INVALID_PARAM)?;
        memory::store(self.0 as usize, value);
        Ok(())
    }

    /// What the caller left there, for a parameter that is both read and written.
    pub fn get(self) -> Outcome<T> {
        In(self.0).get()
    }
}

/// A parameter that points at one value or at an array.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn at(address: usize) -> Self {
        Self(address as *const T)
    }

    pub fn get(self) -> Outcome<T> {
        require(!self.0.is_null(), INVALID_PARAM)?;
        Ok(memory::load(self.0 as usize))
    }

    /// The first `count` elements; none if the pointer is null.
    pub fn array(&self, count: usize) -> &[T] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: the caller passed this count with the pointer, and keeps both through the call.
        unsafe { slice::from_raw_parts(self.0, count) }
    }
}

/// A C string.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub const NULL: Self = Self(ptr::null());

    pub fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    /// The text; empty if the pointer is null or the bytes are not UTF-8.
    pub fn read(&self) -> &str {
        if self.0.is_null() {
            return "";
        }
        // SAFETY: the caller passed a terminated string, and keeps it through the call.
        unsafe { CStr::from_ptr(self.0) }.to_str().unwrap_or_default()
    }
}

/// Writes `text` and a terminator into the caller's buffer of `capacity` bytes.
pub fn write_text(buffer: usize, capacity: usize, text: &str) -> Outcome {
    require(buffer != 0 && text.len() < capacity, INVALID_PARAM)?;
    memory::copy(buffer, text.as_ptr() as usize, text.len());
    memory::store(buffer + text.len(), 0u8);
    Ok(())
}
