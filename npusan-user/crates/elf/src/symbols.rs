//! Symbol tables, and look-ups by name through the loader's hash tables.
//!
//! `object` finds its tables through section headers and borrows the file for as long as they
//! live. These are found as the loader finds them, once, and kept as ranges of the file.

use std::ops::Range;

use npusan_activity::limit;
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::pod;

use super::bytes::{string_at, u32_at};

limit!(CHAIN = "hash chain length": 1 << 16, "symbols in one chain of a hash table",
    Refuses("The chain is taken for a loop in a damaged file"));
const SYMBOL_SIZE: usize = size_of::<Sym64<LE>>();

/// A function's place in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub offset: u64,
    pub size: u64,
}

/// Where a symbol table and its names lie in the file.
#[derive(Clone, Default)]
pub(super) struct Table {
    entries: Range<usize>,
    names: Range<usize>,
}

impl Table {
    pub fn new(entries: Range<usize>, names: Range<usize>) -> Self {
        Self { entries, names }
    }

    pub fn symbols<'a>(&self, file: &'a [u8]) -> &'a [Sym64<LE>] {
        let bytes = file.get(self.entries.clone()).unwrap_or_default();
        pod::slice_from_bytes(bytes, bytes.len() / SYMBOL_SIZE).map_or(&[], |(symbols, _)| symbols)
    }

    /// The file offset of a symbol's name.
    pub fn name_of(&self, symbol: &Sym64<LE>) -> Option<usize> {
        self.names
            .start
            .checked_add(symbol.st_name.get(LE) as usize)
            .filter(|name| self.names.contains(name))
    }
}

/// Ranges of the file, empty where it has no such table.
#[derive(Default)]
pub(super) struct SymbolTables {
    dynamic: Table,
    versions: Range<usize>,
    gnu_hash: Range<usize>,
    sysv_hash: Range<usize>,
}

impl SymbolTables {
    /// `find` gives the part of the file that starts where a dynamic tag points.
    pub fn new(find: impl Fn(i64) -> Option<Range<usize>>) -> Self {
        let range = |tag| find(tag).unwrap_or_default();
        Self {
            dynamic: Table::new(range(elf::DT_SYMTAB), range(elf::DT_STRTAB)),
            versions: range(elf::DT_VERSYM),
            gnu_hash: range(elf::DT_GNU_HASH),
            sysv_hash: range(elf::DT_HASH),
        }
    }

    pub fn in_file<'a>(&'a self, file: &'a [u8]) -> Symbols<'a> {
        Symbols { file, tables: self }
    }
}

/// A `DT_GNU_HASH` table, without its Bloom filter.
struct GnuHash<'a> {
    buckets: &'a [u8],
    /// The hash of each symbol from `first` on. The low bit marks the end of a chain.
    hashes: &'a [u8],
    first: usize,
}

impl<'a> GnuHash<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let word = |index: usize| u32_at(bytes, 4 * index).map(|word| word as usize);
        let (buckets, hashes) = bytes.get(16 + 8 * word(2)?..)?.split_at_checked(4 * word(0)?)?;
        Some(Self { buckets, hashes, first: word(1)? })
    }

    fn hash(&self, index: usize) -> Option<u32> {
        u32_at(self.hashes, 4 * index.checked_sub(self.first)?)
    }

    fn find(&self, name: &[u8], accept: impl Fn(usize) -> bool) -> Option<usize> {
        let wanted = elf::gnu_hash(name);
        let bucket = (wanted as usize).checked_rem(self.buckets.len() / 4)?;
        let start = u32_at(self.buckets, 4 * bucket)? as usize;
        for index in start..start + CHAIN.size {
            let hash = self.hash(index)?;
            if hash | 1 == wanted | 1 && accept(index) {
                return Some(index);
            }
            if hash & 1 == 1 {
                break;
            }
        }
        None
    }

    /// The number of symbols, which ends with the last chain.
    fn count(&self) -> Option<usize> {
        let starts = self.buckets.as_chunks().0.iter().map(|start| u32::from_le_bytes(*start));
        let last = starts.max()? as usize;
        let ends = |&index: &usize| self.hash(index).is_none_or(|hash| hash & 1 == 1);
        (last..last + CHAIN.size).find(ends).map(|index| index + 1)
    }
}

/// Looks `name` up in a `DT_HASH` table.
fn find_sysv(table: &[u8], name: &[u8], accept: impl Fn(usize) -> bool) -> Option<usize> {
    let word = |index: usize| u32_at(table, 4 * index).map(|word| word as usize);
    let buckets = word(0)?;
    let first = word(2 + (elf::hash(name) as usize).checked_rem(buckets)?);
    std::iter::successors(first, |&index| word(2 + buckets + index))
        .take_while(|&index| index != 0)
        .take(CHAIN.size)
        .find(|&index| accept(index))
}

/// The dynamic symbols of one file.
#[derive(Clone, Copy)]
pub(super) struct Symbols<'a> {
    file: &'a [u8],
    tables: &'a SymbolTables,
}

impl<'a> Symbols<'a> {
    /// The file offset of the dynamic string table.
    pub fn names_start(self) -> usize {
        self.tables.dynamic.names.start
    }

    pub fn get(&self, index: usize) -> Option<&'a Sym64<LE>> {
        let entries = self.file.get(self.tables.dynamic.entries.clone())?;
        pod::from_bytes(entries.get(index * SYMBOL_SIZE..)?).ok().map(|(symbol, _)| symbol)
    }

    pub fn name(&self, symbol: &Sym64<LE>) -> Option<&'a [u8]> {
        let names = self.file.get(self.tables.dynamic.names.clone())?;
        string_at(names, symbol.st_name.get(LE) as usize)
    }

    pub fn export(&self, name: &str) -> Option<&'a Sym64<LE>> {
        let name = name.as_bytes();
        let accept = |index| {
            self.get(index)
                .is_some_and(|symbol| is_defined(symbol) && self.name(symbol) == Some(name))
                && !self.is_old_version(index)
        };
        let index = match self.gnu_hash() {
            Some(table) => table.find(name, accept),
            None => find_sysv(self.file.get(self.tables.sysv_hash.clone())?, name, accept),
        };
        self.get(index?)
    }

    /// Whether a symbol is `name@VERSION`, kept for old programs beside the default `name@@VERSION`.
    fn is_old_version(&self, index: usize) -> bool {
        let versions = self.file.get(self.tables.versions.clone()).unwrap_or_default();
        let version = versions.as_chunks().0.get(index);
        version.is_some_and(|version| u16::from_le_bytes(*version) & elf::VERSYM_HIDDEN != 0)
    }

    fn gnu_hash(&self) -> Option<GnuHash<'_>> {
        GnuHash::parse(self.file.get(self.tables.gnu_hash.clone())?)
    }

    /// The dynamic symbols, whose number only the hash tables give.
    pub fn dynamic_table(&self) -> Table {
        let sysv = || Some(u32_at(self.file.get(self.tables.sysv_hash.clone())?, 4)? as usize);
        let count = sysv().or_else(|| self.gnu_hash()?.count()).unwrap_or(0);
        let Table { entries, names } = self.tables.dynamic.clone();
        Table {
            entries: entries.start..entries.end.min(entries.start + count * SYMBOL_SIZE),
            names,
        }
    }
}

pub(super) fn is_defined(symbol: &Sym64<LE>) -> bool {
    symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}
