//! A function that one library defines for a site, and where its entry is probed.

use npusan_elf::Elf;

use super::exits::{Exits, Location};
use super::locate::TorchSites;
use super::site::{Lookup, Site, SiteTable};

/// One library's function for a site.
pub struct SiteFunction<'a> {
    pub number: u16,
    pub site: &'a Site,
    pub entry: Location,
    /// `None` if the site has no use for its return.
    pub exits: Option<Result<Exits, npusan_elf::Error>>,
}

impl SiteFunction<'_> {
    pub fn landing(&self, elf: &Elf) -> Location {
        Location { offset: landing(self.site, elf, self.entry.offset), ..self.entry }
    }

    fn can_escape(&self) -> bool {
        matches!(&self.exits, Some(Ok(exits)) if !exits.escapes.is_empty())
    }

    /// A preloaded library, such as a profiler's, defines CANN's names and jumps through a pointer
    /// to CANN's own functions. Those see the whole call, so the wrapper needs no probe.
    pub fn is_wrapper(&self, all: &[SiteFunction]) -> bool {
        self.can_escape() && all.iter().any(|it| it.number == self.number && !it.can_escape())
    }
}

fn landing(site: &Site, elf: &Elf, entry: u64) -> u64 {
    match site.lookup {
        Lookup::Torch(which) if !which.is_entry() => entry,
        Lookup::Torch(_) if site.on_return.is_none() => elf.landing(entry),
        // Frames pair a call with its return, and tell which calls are inside which.
        _ => elf.landing_with_frame(entry),
    }
}

/// The sites of torch_npu's library at which the kernel single-steps the probed instruction.
pub fn single_stepped(table: &SiteTable, elf: &Elf, found: &TorchSites) -> Vec<&'static str> {
    let is_stepped = |site: &&Site| match site.lookup {
        Lookup::Torch(which) => {
            found.get(which).is_ok_and(|entry| !elf.is_emulated(landing(site, elf, entry)))
        }
        _ => false,
    };
    table.numbered().map(|(_, site)| site).filter(is_stepped).map(|site| site.name).collect()
}
