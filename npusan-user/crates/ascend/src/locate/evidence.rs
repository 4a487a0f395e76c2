//! What the search for every site shares, gathered in two passes over the code: the first finds
//! the functions that use each clue, and the second finds what refers to those functions.

use npusan_activity::limit;
use npusan_elf::Elf;
use npusan_elf::code::Body;
use npusan_elf::references::{References, distinct};
use npusan_elf::relocations::{Pointers, Vtable};

use super::{Why, allocator, only, pools, queue, tensors};

limit!(COPIES = "copies of a clue": 8, "copies of one string or import in libtorch_npu.so",
    Refuses("The sites that depend on it count as missing"));
limit!(USERS = "users of a clue": 12, "functions that use a string or import by which a site is found",
    Refuses("The sites that depend on it count as missing"));

/// Something that few functions refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    /// A function's own name, as a string.
    Name(&'static str),
    /// A symbol of another library.
    Import(&'static str),
}

pub struct Evidence<'a> {
    pub elf: &'a Elf,
    pub pointers: Pointers<'a>,
    /// The entries of the functions that use each clue, unless there were too many to weigh.
    users: Vec<(Clue, Vec<u64>)>,
    /// What refers to those functions.
    references: Option<References<'a>>,
}

impl<'a> Evidence<'a> {
    pub fn gather(elf: &'a Elf) -> Self {
        let pointers = Pointers::read(elf);
        let clues = [allocator::REPORT_CLUE, pools::RELEASE_CLUE].into_iter().chain(queue::CLUES);
        let places: Vec<(Clue, Vec<u64>)> = (clues.chain(tensors::clues(elf)))
            .map(|clue| (clue, places(elf, &pointers, clue)))
            .filter(|(_, places)| places.len() <= COPIES.size)
            .collect();
        let uses = References::find(elf, places.iter().flat_map(|(_, places)| places).copied());
        let users: Vec<_> = (places.iter())
            .filter_map(|(clue, places)| Some((*clue, uses.as_ref()?.users(places))))
            .filter(|(_, users)| users.len() <= USERS.size)
            .collect();
        let references = References::find(elf, users.iter().flat_map(|(_, users)| users).copied());
        Self { elf, pointers, users, references }
    }

    /// The entries of the functions that use `clue`.
    pub(super) fn users(&self, clue: Clue) -> Result<impl Iterator<Item = u64>, Why> {
        let (Clue::Name(text) | Clue::Import(text)) = clue;
        let found = self.users.iter().find(|(known, _)| *known == clue);
        let (_, users) = found.ok_or_else(|| format!("too much code refers to {text}"))?;
        Ok(users.iter().copied())
    }

    /// What refers to the users of any clue.
    pub(super) fn references(&self) -> Result<&References<'a>, Why> {
        self.references.as_ref().ok_or_else(|| "too much code refers to the candidates".into())
    }

    /// The vtable of the class with the mangled name `class`, which people know as `name`.
    pub(super) fn vtable(&self, class: &str, name: &str) -> Result<Vtable, Why> {
        let mut vtables = self.pointers.vtables(class);
        only(vtables.iter().map(|vtable| vtable.address), &format!("vtable of {name}"))?;
        Ok(vtables.swap_remove(0))
    }

    /// The code of a class's virtual functions.
    pub fn methods(&self, vtable: &Vtable) -> Vec<Body<'a>> {
        let entries = distinct(vtable.functions.iter().copied());
        entries.into_iter().filter_map(|entry| self.elf.body(entry).ok()).collect()
    }
}

/// Where a clue lies: up to one more place than is allowed, so that too many can be told.
fn places(elf: &Elf, pointers: &Pointers, clue: Clue) -> Vec<u64> {
    match clue {
        Clue::Name(name) => elf.find_strings(name).take(COPIES.size + 1).collect(),
        Clue::Import(name) => pointers.to_import(name).take(COPIES.size + 1).collect(),
    }
}
