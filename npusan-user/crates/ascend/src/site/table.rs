//! The sites that are probed in one run of npusan, and their numbers.

use npusan_activity::Needs;
use npusan_common::plan::{self, Plan};

use super::{Lookup, Site};

/// How npusan came to its processes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    /// They run on whatever npusan does.
    #[default]
    Attach,
    /// npusan has started them, and can stop a thread until a probe is in place.
    Run,
}

/// The sites behind the activities that are needed. A site's number is twice its index: the next
/// number is the plan for its return.
pub struct SiteTable {
    sites: Vec<Site>,
    needs: Needs,
    mode: Mode,
}

impl SiteTable {
    pub(crate) fn empty(needs: Needs, mode: Mode) -> Self {
        Self { sites: Vec::new(), needs, mode }
    }

    pub fn needs(&self) -> Needs {
        self.needs
    }

    pub(crate) fn len(&self) -> usize {
        self.sites.len()
    }

    pub(crate) fn add(&mut self, site: Site) {
        self.sites.push(site);
    }

    /// Adds a site that only the checker needs.
    pub(crate) fn add_for_checks(&mut self, site: Site) {
        if self.needs.checks {
            self.add(site);
        }
    }

    pub fn plans(&self) -> Vec<Plan> {
        let plans = |site: &Site| {
            let mut entry = site.entry.plan();
            if !self.needs.stacks {
                entry.flags &= !plan::STACK;
            }
            if self.needs.no_host_checks {
                entry.sources = Default::default();
            }
            [entry, site.return_plan()]
        };
        self.sites.iter().flat_map(plans).collect()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn name(&self, number: u16) -> Option<&'static str> {
        self.get(number).map(|site| site.name)
    }

    pub fn callback_site(&self) -> Option<u16> {
        self.site_at(Lookup::Callback)
    }

    pub(crate) fn site_at(&self, lookup: Lookup) -> Option<u16> {
        self.numbered().find(|(_, site)| site.lookup == lookup).map(|(number, _)| number)
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (u16, &Site)> {
        (0..).step_by(2).zip(&self.sites)
    }

    pub(crate) fn get(&self, number: u16) -> Option<&Site> {
        self.sites.get(Self::index(number))
    }

    pub(crate) fn index(number: u16) -> usize {
        usize::from(number / 2)
    }
}
