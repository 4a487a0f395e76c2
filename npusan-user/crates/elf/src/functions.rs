//! A file's functions and data, by name and by file offset.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::SectionHeader;

use super::Elf;
use super::bytes::string_at;
use super::symbols::{Function, Table, is_defined};

impl Elf {
    /// The function that this file exports as `name`.
    pub fn function(&self, name: &str) -> Option<Function> {
        self.function_of(self.symbols().export(name)?)
    }

    /// The virtual address of the data that this file exports as `name`.
    pub fn object(&self, name: &str) -> Option<u64> {
        let symbol = self.symbols().export(name)?;
        (symbol.st_type() == elf::STT_OBJECT).then(|| symbol.st_value.get(LE))
    }

    /// Every function that has a symbol, each name once: the exports, then the rest of `.symtab`.
    pub fn functions(&self) -> impl Iterator<Item = (&str, Function)> {
        let named = |(function, name)| Some((self.name_at(name)?, function));
        let exports = self.functions_in(self.symbols().dynamic_table()).filter_map(named);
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
        let functions = self.functions_in(self.symbols().dynamic_table()).filter(wanted);
        functions.filter_map(|(function, name)| Some((self.name_at(name)?, function)))
    }

    /// The file names of the libraries that the loader loads with this one.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        let names = self.symbols().names_start();
        self.dynamics(elf::DT_NEEDED)
            .filter_map(move |at| self.name_at(names.checked_add(at as _)?))
    }

    /// The name of the function that holds a file offset.
    pub fn symbol_at(&self, offset: u64) -> Option<&str> {
        self.name_at(self.function_at(offset)?.1)
    }

    /// The function symbol that holds a file offset, and where its name starts.
    pub(super) fn function_at(&self, offset: u64) -> Option<(Function, usize)> {
        let index = self.function_index(|| {
            let tables = [self.symbols().dynamic_table(), self.full_table().unwrap_or_default()];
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

    /// `.symtab`, which stripping removes.
    fn full_table(&self) -> Option<Table> {
        let range = |section: &elf::SectionHeader64<LE>| {
            let (offset, size) = section.file_range(LE)?;
            Some(offset as usize..offset.checked_add(size)? as usize)
        };
        let sections = self.sections()?;
        let entries = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_SYMTAB)?;
        let names = sections.section(entries.link(LE)).ok()?;
        Some(Table::new(range(entries)?, range(names)?))
    }

    /// A table's functions, each with the file offset of its name.
    fn functions_in(&self, table: Table) -> impl Iterator<Item = (Function, usize)> {
        table
            .symbols(self.bytes())
            .iter()
            .filter_map(move |symbol| Some((self.function_of(symbol)?, table.name_of(symbol)?)))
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
