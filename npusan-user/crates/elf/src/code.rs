//! Decoding a whole function, with the cold parts that the compiler moved away from it.

use npusan_activity::limit;

use super::instruction::{Effect, Flow, Listing};
use super::unwind::Extent;
use super::{Elf, Error};

limit!(PIECE = "function size": 1 << 20, "bytes of one function",
    Refuses("The sites that depend on it count as missing"));
limit!(COLD_PARTS = "cold parts": 8, "cold parts of one function",
    Refuses("The sites that depend on it count as missing"));

/// A function's code.
pub struct Body<'a> {
    elf: &'a Elf,
    pub entry: u64,
    pub listing: Listing,
}

impl Elf {
    /// What the instruction at `address` does.
    pub fn effect(&self, address: u64) -> Option<Effect> {
        self.arch().effect(self.bytes_from(address)?, address)
    }

    /// As `extent`, falling back on symbols for code that has no unwind entry.
    pub(super) fn piece(&self, address: u64) -> Result<Extent, Error> {
        let by_symbol = || {
            let (function, _) = self.function_at(self.offset_of(address)?)?;
            let start = self.address_of(function.offset)?;
            Some(Extent { start, end: start.checked_add(function.size)?, cold: false })
        };
        self.extent(address).or_else(by_symbol).ok_or(Error::NoCode(address))
    }

    /// Adds the instructions of one piece of code to `listing`.
    pub(super) fn list(&self, piece: Extent, listing: &mut Listing) -> Result<(), Error> {
        let size = piece.end - piece.start;
        if size > PIECE.size as u64 {
            return Err(Error::TooLarge(piece.start));
        }
        let code = self.read(piece.start, size).filter(|_| self.is_executable(piece.start));
        let code = code.ok_or(Error::NoCode(piece.start))?;
        self.arch().list(code, piece.start, listing).map_err(Error::Undecodable)
    }

    /// The function that starts at `entry`.
    pub fn body(&self, entry: u64) -> Result<Body<'_>, Error> {
        let hot = self.piece(entry)?;
        if hot.start != entry || hot.cold {
            return Err(Error::NoCode(entry));
        }
        let mut listing = Listing::default();
        self.list(hot, &mut listing)?;
        let mut cold: Vec<Extent> = Vec::new();
        for target in listing.transfers.iter().filter_map(|transfer| transfer.flow.jump_target()) {
            if !hot.contains(target) && !cold.iter().any(|part| part.contains(target)) {
                cold.extend(self.extent(target).filter(|part| part.cold || part.start != target));
            }
            if cold.len() > COLD_PARTS.size {
                return Err(Error::TooLarge(entry));
            }
        }
        for part in cold {
            self.list(part, &mut listing)?;
        }
        Ok(Body { elf: self, entry, listing })
    }
}

impl Body<'_> {
    /// The address and target of each direct call or unconditional jump, so tail calls too.
    pub fn calls(&self) -> impl Iterator<Item = (u64, u64)> {
        self.listing.transfers.iter().filter_map(|transfer| match transfer.flow {
            Flow::Call(Some(target)) | Flow::Jump(target) => Some((transfer.address, target)),
            _ => None,
        })
    }

    /// Whether it refers to the string `name`, as a check or a log line in a function of that
    /// name does.
    pub fn is_named(&self, name: &str) -> bool {
        self.strings().any(|string| string == name.as_bytes())
    }

    /// Whether it refers to a string that holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.strings().any(|string| memchr::memmem::find(string, text.as_bytes()).is_some())
    }

    fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.listing.data.iter().filter_map(|&address| self.elf.string(address))
    }
}
