//! The two architectures, and the choice of the decoder for each.

use std::fmt;

use super::instruction::{Convention, Effect, Listing, Reference};
use super::{aarch64, x86_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    /// The name that `uname -m` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl Arch {
    pub(super) fn convention(self) -> Convention {
        match self {
            Self::X86_64 => x86_64::CONVENTION,
            Self::Aarch64 => aarch64::CONVENTION,
        }
    }

    /// Adds all of `code` to `listing`, or gives the address of what is no instruction.
    pub(super) fn list(self, code: &[u8], address: u64, listing: &mut Listing) -> Result<(), u64> {
        match self {
            Self::X86_64 => x86_64::list(code, address, listing),
            Self::Aarch64 => aarch64::list(code, address, listing),
        }
    }

    /// What the first instruction of `code` does.
    pub(super) fn effect(self, code: &[u8], address: u64) -> Option<Effect> {
        match self {
            Self::X86_64 => x86_64::effect(code, address),
            Self::Aarch64 => aarch64::effect(code, address),
        }
    }

    /// The fixed address from which the jump at `jump` takes its target. `code` lies at `address`,
    /// and runs straight to that jump.
    pub(super) fn jump_slot(self, code: &[u8], address: u64, jump: u64) -> Option<u64> {
        match self {
            Self::X86_64 => x86_64::jump_slot(code, address, jump),
            Self::Aarch64 => aarch64::jump_slot(code, address, jump),
        }
    }

    /// Reports each reference in `code` to one of `targets`, without decoding all of it.
    pub fn scan(
        self,
        code: &[u8],
        address: u64,
        targets: &[u64],
        found: &mut dyn FnMut(Reference),
    ) {
        match self {
            Self::X86_64 => x86_64::scan(code, address, targets, found),
            Self::Aarch64 => aarch64::scan(code, address, targets, found),
        }
    }
}
