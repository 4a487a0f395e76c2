//! What the tests of several crates share. It is never part of the product.

pub mod every_variant;
#[cfg(feature = "libraries")]
pub mod libraries;
pub mod recording;

use std::path::PathBuf;

/// A file of `tests/fixtures`. With NPUSAN_UPDATE_SNAPSHOTS set, `current` is written to it first.
pub fn checked_in(name: &str, current: &[u8]) -> Vec<u8> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures").join(name);
    if std::env::var_os("NPUSAN_UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, current).unwrap();
    }
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
