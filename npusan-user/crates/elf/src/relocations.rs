//! The pointers that the loader fills in, and the C++ vtables among them.

use npusan_activity::limit;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use object::pod;

use super::bytes::u64_at;
use super::symbols::is_defined;
use super::{Arch, Elf};

// libtorch_npu.so has under 100,000 relocations, and its allocator under 60 virtual functions.
limit!(POINTERS = "relocations": 1 << 22, "relocations of one library",
    Refuses("Sites that depend on further ones count as missing"));
limit!(SLOTS = "vtable slots": 256, "virtual functions of a class",
    Refuses("Sites among further ones count as missing"));
limit!(COPIES = "copies of a class name": 8, "copies of a class's name or type information",
    Refuses("Sites that depend on further ones count as missing"));
limit!(TYPE_USERS = "derived classes": 64, "pointers to a class's type information",
    Refuses("Sites that depend on further ones count as missing"));

struct Pointer {
    at: u64,
    /// None when it points into another library.
    target: Option<u64>,
    symbol: u32,
}

pub struct Pointers<'a> {
    elf: &'a Elf,
    all: Vec<Pointer>,
}

pub struct Vtable {
    /// What the first word of an object of the class holds, before the load address is added.
    pub address: u64,
    /// The virtual functions that this file defines.
    pub functions: Vec<u64>,
}

impl<'a> Pointers<'a> {
    pub fn read(elf: &'a Elf) -> Self {
        let table = |address, size| elf.read(elf.dynamic(address)?, elf.dynamic(size)?);
        let listed = table(elf::DT_RELA, elf::DT_RELASZ)
            .and_then(|bytes| pod::slice_from_all_bytes::<Rela64<LE>>(bytes).ok())
            .unwrap_or_default();
        let packed = unpack(table(elf::DT_RELR, elf::DT_RELRSZ).unwrap_or_default()).map(|at| {
            Pointer { at, target: elf.bytes_from(at).and_then(|word| u64_at(word, 0)), symbol: 0 }
        });
        let all = listed.iter().filter_map(|entry| pointer(elf, entry)).chain(packed);
        Self { elf, all: all.take(POINTERS.size).collect() }
    }

    /// The places that point at `target`.
    pub fn to(&self, target: u64) -> impl Iterator<Item = u64> {
        self.all.iter().filter(move |pointer| pointer.target == Some(target)).map(|found| found.at)
    }

    /// The places that point at the symbol `name` of another library.
    pub fn to_import(&self, name: &str) -> impl Iterator<Item = u64> {
        let imports = self.all.iter().filter(|pointer| pointer.target.is_none());
        imports
            .filter(move |pointer| {
                let symbol = self.elf.symbols().get(pointer.symbol as usize);
                symbol.and_then(|symbol| self.elf.symbols().name(symbol)) == Some(name.as_bytes())
            })
            .map(|pointer| pointer.at)
    }

    /// The primary vtables of the class with this mangled name.
    ///
    /// The second word of the class's type information points at the name. A vtable holds a zero,
    /// a pointer to the type information, and then the functions.
    pub fn vtables(&self, class: &str) -> Vec<Vtable> {
        let names = self.elf.find_strings(class).take(COPIES.size);
        let types = names.flat_map(|name| self.to(name)).take(COPIES.size);
        let users = types.flat_map(|name_field| self.to(name_field.wrapping_sub(8)));
        users.take(TYPE_USERS.size).filter_map(|field| self.vtable(field)).collect()
    }

    fn vtable(&self, type_field: u64) -> Option<Vtable> {
        let top = type_field.checked_sub(8)?;
        if u64_at(self.elf.bytes_from(top)?, 0)? != 0 {
            return None;
        }
        let address = type_field + 8;
        let mut words = [None; 2 + SLOTS.size];
        for pointer in self.all.iter().filter(|pointer| pointer.at % 8 == top % 8) {
            if let Some(word) = words.get_mut((pointer.at.wrapping_sub(top) / 8) as usize) {
                *word = Some(pointer);
            }
        }
        // In the type information of a derived class, a name precedes the pointer to the base.
        let [None, _, slots @ ..] = words else { return None };
        let functions: Vec<_> = (slots.into_iter().map_while(|slot| slot))
            .filter_map(|pointer| pointer.target)
            .take_while(|&target| self.elf.is_executable(target))
            .collect();
        (!functions.is_empty()).then_some(Vtable { address, functions })
    }
}

impl Elf {
    /// The symbol whose address the loader puts into the GOT's word at `address`.
    pub(super) fn symbol_in_slot(&self, address: u64) -> Option<&str> {
        let table = |(start, size)| {
            let bytes = self.read(self.dynamic(start)?, self.dynamic(size)?)?;
            pod::slice_from_all_bytes::<Rela64<LE>>(bytes).ok()
        };
        let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let entries = tables.into_iter().filter_map(table).flatten();
        let entry = entries.take(POINTERS.size).find(|entry| entry.r_offset.get(LE) == address)?;
        let kinds = match self.arch() {
            Arch::X86_64 => [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT],
            Arch::Aarch64 => [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT],
        };
        let symbol = self.symbols().get(entry.r_sym(LE, false) as usize);
        let symbol = symbol.filter(|_| kinds.contains(&entry.r_type(LE, false)))?;
        str::from_utf8(self.symbols().name(symbol)?).ok()
    }

    /// The address in this file that the word at `address` points at once the file is loaded.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        match Pointers::read(self).all.iter().find(|pointer| pointer.at == address) {
            Some(pointer) => pointer.target,
            // A program with a fixed address needs no relocation.
            None => u64_at(self.bytes_from(address)?, 0),
        }
    }
}

fn pointer(elf: &Elf, entry: &Rela64<LE>) -> Option<Pointer> {
    let (symbol, addend) = (entry.r_sym(LE, false), entry.r_addend.get(LE) as u64);
    let target = match (elf.arch(), entry.r_type(LE, false)) {
        (Arch::X86_64, elf::R_X86_64_RELATIVE) | (Arch::Aarch64, elf::R_AARCH64_RELATIVE) => {
            Some(addend)
        }
        (Arch::X86_64, elf::R_X86_64_64 | elf::R_X86_64_GLOB_DAT)
        | (Arch::Aarch64, elf::R_AARCH64_ABS64 | elf::R_AARCH64_GLOB_DAT) => {
            let symbol = elf.symbols().get(symbol as usize)?;
            is_defined(symbol).then(|| symbol.st_value.get(LE).wrapping_add(addend))
        }
        _ => return None,
    };
    Some(Pointer { at: entry.r_offset.get(LE), target, symbol })
}

/// The places in a `DT_RELR` table. An even word is a place; an odd one is a bitmap of the 63
/// words that follow. `object`'s iterator overflows on a table that a target has damaged.
fn unpack(table: &[u8]) -> impl Iterator<Item = u64> {
    let mut next = 0u64;
    table.as_chunks().0.iter().flat_map(move |word| {
        let word = u64::from_le_bytes(*word);
        let (start, bits, count) = if word & 1 == 0 { (word, 1, 1) } else { (next, word >> 1, 63) };
        next = start.wrapping_add(8 * count);
        (0..count)
            .filter(move |bit| bits >> bit & 1 == 1)
            .map(move |bit| start.wrapping_add(8 * bit))
    })
}
