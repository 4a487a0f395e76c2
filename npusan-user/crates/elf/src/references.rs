//! Who refers to an address: one pass over all the code answers for many addresses at once.

use npusan_activity::limit;

use super::Elf;
use super::instruction::Reference;

// The busiest target, a tensor hook, has a few thousand references.
limit!(REFERENCES = "code references": 1 << 18, "references to the strings and imports by which sites are found",
    Refuses("The sites count as missing"));
limit!(TARGETS = "reference targets": 64, "addresses in one search of libtorch_npu.so",
    Refuses("Its sites count as missing"));

pub struct References<'a> {
    elf: &'a Elf,
    all: Vec<Reference>,
}

impl<'a> References<'a> {
    /// None when a cap is passed, since a partial answer could hide an ambiguity.
    pub fn find(elf: &'a Elf, targets: impl Iterator<Item = u64>) -> Option<Self> {
        let targets = distinct(targets);
        if targets.len() > TARGETS.size {
            return None;
        }
        let mut all = Vec::new();
        for (address, code) in elf.executable() {
            elf.arch().scan(code, address, &targets, &mut |reference| {
                if all.len() <= REFERENCES.size {
                    all.push(reference);
                }
            });
        }
        (all.len() <= REFERENCES.size).then_some(Self { elf, all })
    }

    /// An address inside each instruction that calls `target`, or jumps to it.
    pub fn calls(&self, target: u64) -> impl Iterator<Item = u64> {
        self.all
            .iter()
            .filter(move |found| found.call && found.to == target)
            .map(|found| found.from)
    }

    pub fn is_taken(&self, target: u64) -> bool {
        self.all.iter().any(|found| !found.call && found.to == target)
    }

    /// The entries of the functions that take or read any of `targets`, outside their cold parts.
    pub fn users(&self, targets: &[u64]) -> Vec<u64> {
        let uses = self.all.iter().filter(|found| !found.call && targets.contains(&found.to));
        let extents = uses.filter_map(|found| self.elf.extent(found.from));
        distinct(extents.filter(|extent| !extent.cold).map(|extent| extent.start))
    }
}

/// The addresses in order, each once.
pub fn distinct(addresses: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut addresses: Vec<_> = addresses.into_iter().collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}
