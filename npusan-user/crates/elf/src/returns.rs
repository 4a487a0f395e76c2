//! The ways by which a function is left.
//!
//! The kernel's return probe kills a program when an exception passes through the function. Probes
//! on its `ret` instructions do not.

use npusan_activity::limit;
use npusan_common::process::Epilogue;

use super::instruction::{Flow, Instruction, Listing};
use super::unwind::Extent;
use super::{Elf, Error, Function};

limit!(PIECES = "tail calls": 64, "functions and cold parts that one function jumps to",
    Refuses("Its return cannot be probed, which the report says"));
limit!(MOVED = "moved return probes": 64, "`ret` instructions of one function",
    Detail("No cheaper place is looked for"));

/// A PLT entry has at most this many instructions.
const STUB_LENGTH: usize = 6;

/// One way out of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Return {
    pub offset: u64,
    pub way: Way,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Way {
    /// A `ret`. With an epilogue, the offset is that of a cheaper place shortly before it.
    Ret(Option<Epilogue>),
    /// A jump to the code at the offset, whose own ways out are listed too.
    Local,
    /// A jump to this symbol, in whichever library the loader finds it.
    Import(String),
    /// A jump through a pointer that only the running program knows.
    Pointer,
}

impl Elf {
    /// Every way out of `function`, in file order. Those of the functions that it tail-calls in
    /// this file are among them, and serve their other callers too.
    pub fn returns(&self, function: Function) -> Result<Vec<Return>, Error> {
        let entry = self.address_of(function.offset).ok_or(Error::NoCode(function.offset))?;
        let mut pieces = vec![match function.size {
            0 => self.piece(entry)?,
            size => Extent { start: entry, end: entry.saturating_add(size), cold: false },
        }];
        let (mut rets, mut ways, mut code) = (Vec::new(), Vec::new(), Listing::default());
        let mut next = 0;
        // Whole pieces are decoded, as catch blocks and cases have no jump that leads to them.
        while let Some(&piece) = pieces.get(next) {
            next += 1;
            let known = code.transfers.len();
            self.list(piece, &mut code)?;
            let mut block = piece.start;
            for &Instruction { address, flow } in &code.transfers[known..] {
                match flow {
                    Flow::Return => rets.push(address),
                    Flow::Indirect => {
                        ways.push((address, self.way_through_pointer(block, address)))
                    }
                    Flow::Jump(target) | Flow::Branch(target)
                        if !pieces.iter().any(|piece| piece.contains(target)) =>
                    {
                        let stub = self.end_of_stub(target);
                        match stub.map(|jump| (jump, self.way_through_pointer(target, jump))) {
                            Some(way) => ways.push(way),
                            None => {
                                ways.push((target, Way::Local));
                                pieces.push(self.piece(target)?);
                            }
                        }
                    }
                    _ => {}
                }
                if pieces.len() > PIECES.size {
                    return Err(Error::TooLarge(entry));
                }
                block = address + self.effect(address).map_or(0, |effect| effect.length);
            }
        }
        let few = rets.len() <= MOVED.size;
        ways.extend(rets.into_iter().map(|address| {
            match few.then(|| self.check_before(address, &code)).flatten() {
                Some((jump, epilogue)) => (jump, Way::Ret(Some(epilogue))),
                None => (address, Way::Ret(None)),
            }
        }));
        ways.sort_by_key(|(address, _)| *address);
        ways.dedup();
        let place = |(address, way)| Some(Return { offset: self.offset_of(address)?, way });
        Ok(ways.into_iter().filter_map(place).collect())
    }

    /// Where the jump at `jump` leads. The code from `block` up to it has no other jump.
    fn way_through_pointer(&self, block: u64, jump: u64) -> Way {
        let slot = self.bytes_from(block).and_then(|code| self.arch().jump_slot(code, block, jump));
        let symbol = slot.and_then(|slot| self.symbol_in_slot(slot));
        symbol.map_or(Way::Pointer, |symbol| Way::Import(symbol.to_owned()))
    }

    /// The address of its jump, if the code at `address` does little but jump through a pointer,
    /// as an entry of the PLT does.
    fn end_of_stub(&self, mut address: u64) -> Option<u64> {
        for _ in 0..STUB_LENGTH {
            let effect = self.effect(address)?;
            if effect.flow != Flow::Next {
                return (effect.flow == Flow::Indirect).then_some(address);
            }
            address += effect.length;
        }
        None
    }

    /// The symbol that a call of `target` reaches, if a stub of the PLT lies there.
    pub fn import_at(&self, target: u64) -> Option<String> {
        match self.way_through_pointer(target, self.end_of_stub(target)?) {
            Way::Import(symbol) => Some(symbol),
            _ => None,
        }
    }
}
