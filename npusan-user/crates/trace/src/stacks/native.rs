//! The library, function and unwinding rule at each address of a process.

use cpp_demangle::{DemangleOptions, Symbol};
use npusan_activity::limit;
use npusan_common::stack::Rule;
use npusan_elf::Elf;
use rustc_hash::FxHashMap;

use super::interner::BareFrame;
use super::{Loaded, unwind};
use crate::target::Module;

limit!(ADDRESSES = "code addresses": 1 << 16, "addresses in a process's native stacks",
    Detail("They are forgotten together, and looked up again"));
// Templates make names of any length, and a hostile one can double with each few bytes.
limit!(NAME_BYTES = "function name length": 512, "bytes of a native function's name",
    Detail("The name is cut"));

#[derive(Default)]
pub struct Symbolizer {
    modules: Vec<Loaded>,
    known: FxHashMap<u64, (BareFrame, Rule)>,
}

impl Symbolizer {
    pub fn new(modules: &[Loaded]) -> Self {
        Self { modules: modules.to_vec(), known: FxHashMap::default() }
    }

    pub fn at(&mut self, address: u64) -> &(BareFrame, Rule) {
        ADDRESSES.clear_if_full(&mut self.known);
        self.known.entry(address).or_insert_with(|| describe(&self.modules, address))
    }

    pub fn symbol(&self, address: u64) -> Option<String> {
        let (_, elf, offset) = find(&self.modules, address)?;
        elf.symbol_at(offset).map(demangle)
    }

    pub fn literal(&self, address: u64) -> Option<&[u8]> {
        let (_, elf, offset) = find(&self.modules, address)?;
        elf.string(elf.address_of(offset)?)
    }
}

fn find(modules: &[Loaded], address: u64) -> Option<(&Module, &Elf, u64)> {
    modules.iter().find_map(|(module, elf)| Some((module, &**elf, module.offset_of(address)?)))
}

/// A function with no symbol goes by its address in the file, which is what `addr2line` takes.
fn describe(modules: &[Loaded], address: u64) -> (BareFrame, Rule) {
    let place = |file: &str, function: String| BareFrame {
        file: file.into(),
        function: function.into(),
        line: 0,
        native: true,
    };
    let Some((module, elf, offset)) = find(modules, address) else {
        return (place("?", "?".into()), Rule::default());
    };
    let in_file = elf.address_of(offset).unwrap_or(offset);
    let function = elf.symbol_at(offset).map_or_else(|| format!("{in_file:#x}"), demangle);
    let rule = unwind::rule(elf, in_file).unwrap_or_default();
    (place(&module.path.to_string_lossy(), function), rule)
}

/// Without parameters, which in PyTorch are most of a name.
pub fn demangle(name: &str) -> String {
    let mut text = Capped(String::new());
    let options = DemangleOptions::new().no_params().no_return_type();
    // Any short word, such as `f`, is also the mangling of a type.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name).ok()).flatten();
    let whole = symbol.is_some_and(|it| it.structured_demangle(&mut text, &options).is_ok());
    if !whole && text.0.len() < NAME_BYTES.size {
        name.clone_into(&mut text.0);
    }
    text.0.truncate(text.0.floor_char_boundary(NAME_BYTES.size));
    text.0
}

/// Stops the demangler once it has written enough.
struct Capped(String);

impl std::fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() < NAME_BYTES.size { Ok(()) } else { Err(std::fmt::Error) }
    }
}
