//! Symbols by name, through the loader's hash tables, and by file offset.
//!
//! `object` finds its tables through section headers and borrows the file for as long as they
//! live. These are found as the loader finds them, once, and kept as ranges of the file.

use std::ops::Range;
use std::sync::OnceLock;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::pod;
use object::read::elf::SectionHeader;

use super::Elf;
use super::elf::{string_at, u32_at};

/// A hash chain holds a few symbols. A damaged one can loop.
const MAX_CHAIN: usize = 1 << 16;
const SYMBOL_SIZE: usize = size_of::<Sym64<LE>>();

/// A function's place in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub offset: u64,
    pub size: u64,
}

/// Where a symbol table and its names lie in the file.
#[derive(Clone, Default)]
struct Table {
    entries: Range<usize>,
    names: Range<usize>,
}

/// Ranges of the file, empty where it has no such table.
#[derive(Default)]
pub(super) struct Symbols {
    dynamic: Table,
    versions: Range<usize>,
    gnu_hash: Range<usize>,
    sysv_hash: Range<usize>,
    /// Every function with a size, and where its name starts, in file order.
    by_offset: OnceLock<Vec<(Function, usize)>>,
}

impl Symbols {
    pub(super) fn read(elf: &Elf) -> Self {
        let range = |tag| elf.dynamic(tag).and_then(|at| elf.range_from(at)).unwrap_or_default();
        Self {
            dynamic: Table { entries: range(elf::DT_SYMTAB), names: range(elf::DT_STRTAB) },
            versions: range(elf::DT_VERSYM),
            gnu_hash: range(elf::DT_GNU_HASH),
            sysv_hash: range(elf::DT_HASH),
            by_offset: OnceLock::new(),
        }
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
        for index in start..start + MAX_CHAIN {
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
        (last..last + MAX_CHAIN).find(ends).map(|index| index + 1)
    }
}

/// Looks `name` up in a `DT_HASH` table.
fn find_sysv(table: &[u8], name: &[u8], accept: impl Fn(usize) -> bool) -> Option<usize> {
    let word = |index: usize| u32_at(table, 4 * index).map(|word| word as usize);
    let buckets = word(0)?;
    let first = word(2 + (elf::hash(name) as usize).checked_rem(buckets)?);
    std::iter::successors(first, |&index| word(2 + buckets + index))
        .take_while(|&index| index != 0)
        .take(MAX_CHAIN)
        .find(|&index| accept(index))
}

impl Elf {
    /// The function that this file exports as `name`.
    pub fn function(&self, name: &str) -> Option<Function> {
        self.function_of(self.export(name)?)
    }

    /// The virtual address of the data that this file exports as `name`.
    pub fn object(&self, name: &str) -> Option<u64> {
        let symbol = self.export(name)?;
        (symbol.st_type() == elf::STT_OBJECT).then(|| symbol.st_value.get(LE))
    }

    /// Every function that has a symbol, each name once: the exports, then the rest of `.symtab`.
    pub fn functions(&self) -> impl Iterator<Item = (&str, Function)> {
        let named = |(function, name)| Some((self.name_at(name)?, function));
        let exports = self.functions_in(self.dynamic_table()).filter_map(named);
        let others = self.functions_in(self.full_table().unwrap_or_default()).filter_map(named);
        exports.chain(others.filter(|&(name, function)| self.function(name) != Some(function)))
    }

    /// The exported functions whose names start with one of `prefixes`.
    pub fn exports_starting_with(
        &self,
        prefixes: &[&str],
    ) -> impl Iterator<Item = (&str, Function)> {
        let wanted = move |&(_, name): &(Function, usize)| {
            let name = self.bytes().get(name..).unwrap_or_default();
            prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        };
        let functions = self.functions_in(self.dynamic_table()).filter(wanted);
        functions.filter_map(|(function, name)| Some((self.name_at(name)?, function)))
    }

    /// The file names of the libraries that the loader loads with this one.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        let names = self.symbols.dynamic.names.start;
        self.dynamics(elf::DT_NEEDED)
            .filter_map(move |at| self.name_at(names.checked_add(at as _)?))
    }

    /// The name of the function that holds a file offset.
    pub fn symbol_at(&self, offset: u64) -> Option<&str> {
        self.name_at(self.function_at(offset)?.1)
    }

    /// The function symbol that holds a file offset, and where its name starts.
    pub(super) fn function_at(&self, offset: u64) -> Option<(Function, usize)> {
        let index = self.symbols.by_offset.get_or_init(|| {
            let tables = [self.dynamic_table(), self.full_table().unwrap_or_default()];
            let functions = tables.into_iter().flat_map(|table| self.functions_in(table));
            let mut index: Vec<_> = functions.filter(|(function, _)| function.size > 0).collect();
            // The sort is stable, so an exported name wins over its local aliases.
            index.sort_by_key(|(function, _)| function.offset);
            index.dedup_by_key(|(function, _)| function.offset);
            index
        });
        let after = index.partition_point(|(function, _)| function.offset <= offset);
        let (function, name) = index[after.checked_sub(1)?];
        (offset - function.offset < function.size).then_some((function, name))
    }

    pub(super) fn dynamic_symbol(&self, index: usize) -> Option<&Sym64<LE>> {
        let entries = self.bytes().get(self.symbols.dynamic.entries.clone())?;
        pod::from_bytes(entries.get(index * SYMBOL_SIZE..)?).ok().map(|(symbol, _)| symbol)
    }

    pub(super) fn dynamic_name(&self, symbol: &Sym64<LE>) -> Option<&[u8]> {
        let names = self.bytes().get(self.symbols.dynamic.names.clone())?;
        string_at(names, symbol.st_name.get(LE) as usize)
    }

    fn export(&self, name: &str) -> Option<&Sym64<LE>> {
        let name = name.as_bytes();
        let accept = |index| {
            self.dynamic_symbol(index)
                .is_some_and(|symbol| is_defined(symbol) && self.dynamic_name(symbol) == Some(name))
                && !self.is_old_version(index)
        };
        let index = match self.gnu_hash() {
            Some(table) => table.find(name, accept),
            None => find_sysv(self.bytes().get(self.symbols.sysv_hash.clone())?, name, accept),
        };
        self.dynamic_symbol(index?)
    }

    /// Whether a symbol is `name@VERSION`, kept for old programs beside the default `name@@VERSION`.
    fn is_old_version(&self, index: usize) -> bool {
        let versions = self.bytes().get(self.symbols.versions.clone()).unwrap_or_default();
        let version = versions.as_chunks().0.get(index);
        version.is_some_and(|version| u16::from_le_bytes(*version) & elf::VERSYM_HIDDEN != 0)
    }

    fn gnu_hash(&self) -> Option<GnuHash<'_>> {
        GnuHash::parse(self.bytes().get(self.symbols.gnu_hash.clone())?)
    }

    /// The dynamic symbols, whose number only the hash tables give.
    fn dynamic_table(&self) -> Table {
        let sysv = || Some(u32_at(self.bytes().get(self.symbols.sysv_hash.clone())?, 4)? as usize);
        let count = sysv().or_else(|| self.gnu_hash()?.count()).unwrap_or(0);
        let Table { entries, names } = self.symbols.dynamic.clone();
        Table {
            entries: entries.start..entries.end.min(entries.start + count * SYMBOL_SIZE),
            names,
        }
    }

    /// `.symtab`, which stripping removes.
    fn full_table(&self) -> Option<Table> {
        let range = |section: &elf::SectionHeader64<LE>| {
            let (offset, size) = section.file_range(LE)?;
            Some(offset as usize..offset.checked_add(size)? as usize)
        };
        let sections = self.sections()?;
        let entries = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_SYMTAB)?;
        let names = sections.section(entries.link(LE)).ok()?;
        Some(Table { entries: range(entries)?, names: range(names)? })
    }

    /// A table's functions, each with the file offset of its name.
    fn functions_in(&self, table: Table) -> impl Iterator<Item = (Function, usize)> {
        let bytes = self.bytes().get(table.entries).unwrap_or_default();
        let entries = pod::slice_from_bytes::<Sym64<LE>>(bytes, bytes.len() / SYMBOL_SIZE);
        entries.map_or(&[][..], |(entries, _)| entries).iter().filter_map(move |symbol| {
            let name = table.names.start.checked_add(symbol.st_name.get(LE) as usize)?;
            table.names.contains(&name).then_some((self.function_of(symbol)?, name))
        })
    }

    /// An indirect function is none: its symbol points at the resolver, which callers never run.
    fn function_of(&self, symbol: &Sym64<LE>) -> Option<Function> {
        if symbol.st_type() != elf::STT_FUNC || !is_defined(symbol) {
            return None;
        }
        let offset = self.offset_of(symbol.st_value.get(LE))?;
        Some(Function { offset, size: symbol.st_size.get(LE) })
    }

    fn name_at(&self, offset: usize) -> Option<&str> {
        str::from_utf8(string_at(self.bytes(), offset)?).ok()
    }
}

pub(super) fn is_defined(symbol: &Sym64<LE>) -> bool {
    symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}
