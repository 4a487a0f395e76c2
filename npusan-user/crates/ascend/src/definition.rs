//! A function that one library defines for a site, and where its entry is probed.

use npusan_elf::Elf;

use super::exits::{Exits, Location};
use super::site::{Place, Site};

/// One library's function for a site.
pub struct Definition<'a> {
    pub number: u16,
    pub site: &'a Site,
    pub entry: Location,
    /// `None` if the site has no use for its return.
    pub exits: Option<Result<Exits, npusan_elf::Error>>,
}

impl Definition<'_> {
    pub fn landing(&self, elf: &Elf) -> Location {
        let offset = match self.site.place {
            Place::Torch(which) if !which.is_entry() => self.entry.offset,
            Place::Torch(_) if self.exits.is_none() => elf.landing(self.entry.offset),
            // Frames pair a call with its return, and tell which calls are inside which.
            _ => elf.landing_with_frame(self.entry.offset),
        };
        Location { offset, ..self.entry }
    }

    fn can_escape(&self) -> bool {
        matches!(&self.exits, Some(Ok(exits)) if !exits.escapes.is_empty())
    }

    /// A preloaded library, such as a profiler's, defines CANN's names and jumps through a pointer
    /// to CANN's own functions. Those see the whole call, so the wrapper needs no probe.
    pub fn is_wrapper(&self, all: &[Definition]) -> bool {
        self.can_escape() && all.iter().any(|it| it.number == self.number && !it.can_escape())
    }
}
