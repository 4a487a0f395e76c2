//! Objects that C refers to by an opaque pointer.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::status::{INVALID_HANDLE, Outcome};

/// A handle is its object's heap address, so that handles recur as CANN's do. It is looked up and
/// never followed, so that a stale one is an error and no crash. `T` must not be zero-sized.
pub struct Handles<T>(BTreeMap<usize, Box<T>>);

impl<T> Handles<T> {
    pub const EMPTY: Self = Self(BTreeMap::new());

    pub fn add(&mut self, object: T) -> usize {
        let object = Box::new(object);
        let handle = &raw const *object as usize;
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: usize) -> Outcome<&mut T> {
        self.0.get_mut(&handle).map(|object| &mut **object).ok_or(INVALID_HANDLE)
    }

    pub fn remove(&mut self, handle: usize) -> Outcome<T> {
        self.0.remove(&handle).map(|object| *object).ok_or(INVALID_HANDLE)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().map(|(&handle, object)| (handle, &**object))
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
