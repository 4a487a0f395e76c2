//! Which probes a process gets, and what each missing one costs. An address is never guessed: a
//! site that cannot be found turns off the checks that need it.

use std::fmt::Display;

use npusan_activity::{Blindness, Check};
use npusan_common::process::Epilogue;
use npusan_trace::capture::program;
use npusan_trace::target::{Module, Process};

use super::cann::aclnn;
use super::definition::SiteFunction;
use super::exits::{Exits, Location};
use super::library::Library;
use super::site::{Lookup, Purpose, Site, SiteTable};
use super::state::{Probed, pools};
use super::torch::tensors::OTHER_ALLOCATOR;
use crate::locate::{Allocator, TorchSite, TorchSites, block};

/// One instruction to probe.
#[derive(Clone, Copy)]
pub struct Point {
    /// Its place among the modules that were surveyed.
    pub module: usize,
    pub offset: u64,
    pub program: &'static str,
    pub site: u16,
    pub purpose: Purpose,
    /// It stays attached between sampling windows.
    pub stays_attached: bool,
    /// For a probe that comes shortly before a `ret`.
    pub epilogue: Option<Epilogue>,
}

#[derive(Default)]
pub struct Survey {
    pub points: Vec<Point>,
    pub blind: Vec<Blindness>,
    pub has_cann: bool,
    pub(super) probed: Probed,
    /// By site: how many of a call's probes the kernel single-steps, at most.
    pub single_steps: Vec<u8>,
    /// The pairs of sites of which the first can end in a jump to the second.
    pub tail_calls: Vec<(u16, u16)>,

    pub(super) pools: pools::Support,
    /// With the addresses that it has in the process.
    allocator: Option<Allocator>,
}

impl Survey {
    pub fn new(table: &SiteTable, modules: &[(&Module, &Library)]) -> Self {
        let defined = |name: &str| {
            let mut numbers = modules.iter().flat_map(|(_, library)| &library.functions);
            numbers.any(|(number, _)| table.get(*number).is_some_and(|site| site.name == name))
        };
        let has_cann = modules.iter().any(|(_, library)| Library::is_cann(&library.elf));
        let mut survey = Self { has_cann, ..Self::default() };
        survey.probed.sees_runs = defined(aclnn::RUN);
        let libraries: Vec<_> = modules.iter().map(|(_, library)| *library).collect();
        let mut definitions = Vec::new();
        for (index, (module, library)) in modules.iter().enumerate() {
            let lifetimes =
                library.torch.as_ref().is_none_or(|sites| survey.add_torch(table, module, sites));
            for &(number, function) in &library.functions {
                let Some(site) = table.get(number) else { continue };
                let wanted = site
                    .instead_of
                    .is_none_or(|[missing, beside]| !defined(missing) && defined(beside));
                if wanted && (lifetimes || site.purpose != Purpose::Lifetimes) {
                    let entry = Location { library: index, offset: function.offset };
                    let exits =
                        site.on_return.as_ref().map(|_| Exits::of(&libraries, index, function));
                    definitions.push(SiteFunction { number, site, entry, exits });
                }
            }
        }
        survey.add(table, &libraries, &definitions);
        survey.count_single_steps(table, modules);
        if defined("aclCreateTensor") && !survey.probed.sees_runs {
            let why = "this libnnopbase does not export its run functions, so aclnn operators are \
                timed by their first kernel";
            survey.blind.extend(Purpose::Timing.blindness(why.into()));
        }
        survey
    }

    /// Whether the program has put another allocator in place of torch_npu's.
    ///
    /// `native` keeps that one's address, since at exit its destructor gives it another vtable.
    pub fn other_allocator(
        &self,
        process: &Process,
        native: &mut Option<u64>,
    ) -> Option<Blindness> {
        let Allocator { global, native_vtable } = self.allocator?;
        let in_use = process.read_u64(global)?;
        if *native == Some(in_use) || process.read_u64(in_use)? == native_vtable {
            *native = Some(in_use);
            return None;
        }
        Purpose::Lifetimes.blindness(OTHER_ALLOCATOR.into())
    }

    /// Notes what the library lacks, and tells whether lifetimes can be checked.
    fn add_torch(&mut self, table: &SiteTable, module: &Module, sites: &TorchSites) -> bool {
        let base = module.base();
        self.probed.torch =
            base..module.mappings.iter().map(|mapping| mapping.end).max().unwrap_or(base);
        let mut lifetimes = true;
        for (_, site) in table.numbered() {
            if let Lookup::Torch(which) = site.lookup
                && let Err(missing) = sites.get(which)
                && !missing.is_absent()
            {
                lifetimes &= site.purpose != Purpose::Lifetimes;
                let why = missing.to_string();
                // Without such a site a finding lacks a line, but none is missed.
                let partial = Blindness { check: Check::Stacks, off: false, why: why.clone() };
                self.blind.push(site.purpose.blindness(why).unwrap_or(partial));
            }
        }
        if !table.needs().checks {
            return false;
        }
        let why = match sites.block_layout() {
            Ok(layout) if layout == block::LAYOUT => None,
            Ok(_) => Some(
                "libtorch_npu.so lays out its blocks in a way that npusan does not know".into(),
            ),
            Err(missing) => Some(missing.to_string()),
        };
        lifetimes &= why.is_none();
        self.blind.extend(why.and_then(|why| Purpose::Lifetimes.blindness(why)));
        self.allocator =
            sites.allocator().ok().map(|Allocator { global, native_vtable }| Allocator {
                global: global.wrapping_add(base),
                native_vtable: native_vtable.wrapping_add(base),
            });
        self.pools = pools::Support::of(sites, self.allocator.filter(|_| lifetimes));
        self.probed.sees_pageable = sites.get(TorchSite::PageableCopy).is_ok();
        lifetimes
    }

    fn count_single_steps(&mut self, table: &SiteTable, modules: &[(&Module, &Library)]) {
        let mut ends = vec![[false; 2]; table.len()];
        for point in &self.points {
            let end = usize::from(point.program != program::ENTER);
            ends[SiteTable::index(point.site)][end] |=
                !modules[point.module].1.elf.is_emulated(point.offset);
        }
        // The callbacks are not known yet, so their entries are taken to be single-stepped.
        if let Some(site) = table.callback_site() {
            ends[SiteTable::index(site)][0] = true;
        }
        self.single_steps =
            ends.iter().map(|&[entry, exit]| u8::from(entry) + u8::from(exit)).collect();
    }

    fn find(&mut self, at: Location, program: &str) -> Option<&mut Point> {
        let key = (at.library, at.offset, program);
        self.points.iter_mut().find(|it| (it.module, it.offset, it.program) == key)
    }

    fn push(&mut self, at: Location, program: &'static str, (number, site): (u16, &Site)) {
        self.points.push(Point {
            module: at.library,
            offset: at.offset,
            program,
            site: number,
            purpose: site.purpose,
            stays_attached: site.stays_attached(),
            epilogue: None,
        });
    }

    fn add(&mut self, table: &SiteTable, libraries: &[&Library], definitions: &[SiteFunction]) {
        for definition in definitions.iter().filter(|it| !it.is_wrapper(definitions)) {
            let &SiteFunction { number, site, entry, ref exits, .. } = definition;
            let landing = definition.landing(&libraries[entry.library].elf);
            // Functions with the same code can share an address, and the first site has it.
            if self.find(landing, program::ENTER).is_some() {
                continue;
            }
            self.push(landing, program::ENTER, (number, site));
            match exits {
                None => {}
                Some(Ok(exits)) if exits.escapes.contains(&landing) => {
                    self.cannot_return(site, &"it is only a jump through a pointer");
                }
                Some(Ok(exits)) => {
                    self.add_exits(table, (number, site), exits);
                    let called =
                        definitions.iter().filter(|it| exits.tail_calls.contains(&it.entry));
                    self.tail_calls.extend(called.map(|called| (number, called.number)));
                }
                Some(Err(error)) => self.cannot_return(site, error),
            }
        }
    }

    fn add_exits(&mut self, table: &SiteTable, (number, site): (u16, &Site), exits: &Exits) {
        for &(ret, epilogue) in &exits.rets {
            if self.find(ret, program::LEAVE_AT_RET).is_none() {
                self.push(ret, program::LEAVE_AT_RET, (number, site));
            }
            // Several functions can end in one.
            if let Some(point) = self.find(ret, program::LEAVE_AT_RET) {
                point.epilogue = epilogue;
                point.stays_attached |= site.stays_attached();
            }
        }
        let escape = table.site_at(Lookup::Escape).and_then(|it| Some((it, table.get(it)?)));
        for (&jump, escape) in exits.escapes.iter().zip(escape.into_iter().cycle()) {
            if self.find(jump, program::ENTER).is_none() {
                self.push(jump, program::ENTER, escape);
            }
        }
    }

    fn cannot_return(&mut self, site: &Site, cause: &dyn Display) {
        // Whatever came after such a call could be taken for a part of it.
        let purpose = if site.owns_work { Purpose::Ordering } else { site.purpose };
        let why = format!("the return of {} cannot be probed: {cause}", site.name);
        self.blind.extend(purpose.blindness(why));
    }
}
