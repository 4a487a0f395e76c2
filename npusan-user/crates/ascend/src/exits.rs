//! Where a probed function's return is seen, whichever library its code ends in.
//!
//! Most of CANN's public functions are one jump into another library, and others end in such a
//! jump. So a function's `ret` instructions are those of everything that it tail-calls.

use npusan_common::process::Epilogue;
use npusan_elf::{Error, Function, Return, Way};

use super::library::Library;

/// A file offset in one of the libraries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub library: usize,
    pub offset: u64,
}

#[derive(Default)]
pub struct Exits {
    pub rets: Vec<(Location, Option<Epilogue>)>,
    /// The jumps through a pointer, after which the return cannot be seen.
    pub escapes: Vec<Location>,
    /// The entries of the functions that it tail-calls.
    pub tail_calls: Vec<Location>,
    /// The symbols that it tail-calls and that no library defines.
    pub unresolved: Vec<String>,
}

impl Exits {
    /// Follows the function in `libraries[library]`.
    pub fn of(libraries: &[&Library], library: usize, function: Function) -> Result<Self, Error> {
        let mut exits = Self::default();
        let mut pending = vec![(library, function)];
        while let Some((library, function)) = pending.pop() {
            for Return { offset, way } in libraries[library].elf.returns(function)? {
                let location = Location { library, offset };
                match way {
                    Way::Ret(epilogue) => exits.rets.push((location, epilogue)),
                    Way::Pointer => exits.escapes.push(location),
                    Way::Local => exits.tail_calls.push(location),
                    Way::Import(symbol) => {
                        let found = definitions(libraries, &symbol);
                        if found.is_empty() {
                            exits.unresolved.push(symbol);
                        }
                        pending.extend(found.into_iter().filter(|&it| exits.add_tail_call(it)));
                    }
                }
            }
        }
        Ok(exits)
    }

    /// Tells whether the function is new. Tail calls can form a cycle.
    fn add_tail_call(&mut self, (library, function): (usize, Function)) -> bool {
        let entry = Location { library, offset: function.offset };
        let new = !self.tail_calls.contains(&entry);
        self.tail_calls.extend(new.then_some(entry));
        new
    }
}

/// Every definition, since which one the loader chose is not known. A probe on a `ret` that the
/// call never reaches does no harm.
fn definitions(libraries: &[&Library], symbol: &str) -> Vec<(usize, Function)> {
    let search = |in_cann: bool| {
        let libraries = libraries.iter().enumerate().filter(|(_, it)| it.has_cann_names == in_cann);
        libraries.filter_map(|(index, it)| Some((index, it.elf.function(symbol)?))).collect()
    };
    // A process has hundreds of libraries, and is surveyed again whenever it loads one.
    let found: Vec<_> = search(true);
    if found.is_empty() { search(false) } else { found }
}
