//! From an ELF file to probe sites, for x86_64 and aarch64 on any host.
//! See docs/internals/probe-sites.md.
//!
//! The files belong to the target, so nothing in them is trusted: every read is checked and every
//! walk has a cap. The interface speaks in file offsets, as uprobes do; the inside speaks in
//! virtual addresses, as the code does.

mod aarch64;
mod arch;
mod bytes;
pub mod code;
mod elf;
mod epilogue;
pub mod fields;
mod functions;
pub mod getter;
pub mod instruction;
mod landing;
mod mapping;
pub mod references;
pub mod relocations;
mod returns;
mod symbols;
mod unwind;
mod x86_64;

pub use arch::Arch;
pub use bytes::u64_at;
pub use elf::Elf;
pub use returns::{Return, Way};
pub use symbols::Function;
pub use unwind::UnwindEntry;

/// Why a file, or a function in it, cannot be analysed. Addresses are virtual.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is not a 64-bit little-endian ELF file for x86_64 or aarch64")]
    Unsupported,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("no code of known extent lies at {0:#x}")]
    NoCode(u64),
    #[error("the instruction at {0:#x} cannot be decoded")]
    Undecodable(u64),
    #[error("the code at {0:#x} is too large to follow")]
    TooLarge(u64),
}
