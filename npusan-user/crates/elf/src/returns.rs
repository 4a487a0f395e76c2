//! The instructions by which a function returns.
//!
//! A return probe kills a program when an exception passes through the function. Probes on its
//! `ret` instructions do not.

use npusan_common::process::Epilogue;

use super::instruction::{Flow, Listing};
use super::references::distinct;
use super::unwind::Extent;
use super::{Elf, Error, Function};

/// The most functions and cold parts that are followed from one function.
const MAX_PIECES: usize = 64;
/// With more `ret`s than this, no cheaper place is looked for.
const MAX_MOVED: usize = 64;

/// Where to probe for one `ret`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Return {
    pub offset: u64,
    /// What is still to run, if the probe comes before the `ret`.
    pub epilogue: Option<Epilogue>,
}

impl Elf {
    /// A place for every `ret` by which `function` returns, in order. Those of the functions that
    /// it tail-calls are among them, and fire for their other callers too.
    ///
    /// A tail call through the PLT is an error even when this file defines the symbol, since the
    /// loader may have chosen another library's.
    pub fn returns(&self, function: Function) -> Result<Vec<Return>, Error> {
        let entry = self.address_of(function.offset).ok_or(Error::NoCode(function.offset))?;
        let mut pieces = vec![match function.size {
            0 => self.piece(entry)?,
            size => Extent { start: entry, end: entry.saturating_add(size), cold: false },
        }];
        let (mut returns, mut code) = (Vec::new(), Listing::default());
        let mut next = 0;
        // Whole pieces are decoded, as catch blocks and cases have no jump that leads to them.
        while let Some(&piece) = pieces.get(next) {
            next += 1;
            let known = code.transfers.len();
            self.list(piece, &mut code)?;
            for transfer in &code.transfers[known..] {
                match transfer.flow {
                    Flow::Return => returns.push(transfer.address),
                    Flow::Indirect => return Err(Error::IndirectExit(transfer.address)),
                    Flow::Jump(target) | Flow::Branch(target)
                        if !pieces.iter().any(|piece| piece.contains(target)) =>
                    {
                        if self.is_stub(target) {
                            return Err(Error::IndirectExit(transfer.address));
                        }
                        pieces.push(self.piece(target)?);
                    }
                    _ => {}
                }
                if pieces.len() > MAX_PIECES {
                    return Err(Error::TooLarge(entry));
                }
            }
        }
        let few = returns.len() <= MAX_MOVED;
        let place = |address| {
            let check = few.then(|| self.check_before(address, &code)).flatten();
            let offset = self.offset_of(check.map_or(address, |(jump, _)| jump))?;
            Some(Return { offset, epilogue: check.map(|(_, epilogue)| epilogue) })
        };
        Ok(distinct(returns).into_iter().filter_map(place).collect())
    }

    /// Whether the code at `address` does nothing but jump through a pointer, as the PLT's does.
    fn is_stub(&self, mut address: u64) -> bool {
        for _ in 0..6 {
            match self.effect(address) {
                Some(effect) if effect.flow == Flow::Next => address += effect.length,
                Some(effect) => return effect.flow == Flow::Indirect,
                None => break,
            }
        }
        false
    }
}
