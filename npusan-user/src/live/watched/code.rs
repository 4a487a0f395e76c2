//! The code that one process has mapped, and the instructions in it that are to be probed.

use std::sync::Arc;

use anyhow::Result;
use npusan_activity::{Blindness, Check, ProcessId};
use npusan_ascend::{Point, Purpose, SiteTable, Survey};
use npusan_common::record::NO_SITE;
use npusan_common::stack::Config;
use npusan_trace::capture::program;
use npusan_trace::stacks::Stacks;
use npusan_trace::target::{FileId, Module, Process};

use crate::live::leak_checker::ExitProbe;
use crate::live::libraries::Loaded;

#[derive(Default)]
pub struct Code {
    mapped: Vec<Module>,
    /// The modules that are ELF files and could be opened.
    modules: Vec<Loaded>,
    survey: Survey,
    native_allocator: Option<u64>,
    /// The stack walker's probes.
    stack_points: Vec<Point>,
    exit_probe: Option<ExitProbe>,
    /// The host callbacks that the process has named, each with the site that serves it.
    callbacks: Vec<(u64, u16)>,
}

impl Code {
    pub fn has_cann(&self) -> bool {
        self.survey.has_cann
    }

    pub fn modules(&self) -> &[Loaded] {
        &self.modules
    }

    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// The files in which the survey has found anything to probe.
    pub fn probed_files(&self) -> impl Iterator<Item = FileId> {
        self.survey.points.iter().map(|point| self.modules[point.module].module.file)
    }

    /// As `probed_files`, with the files of the stack walker's probes.
    pub fn files_to_probe(&self) -> impl Iterator<Item = FileId> {
        self.points(false).into_iter().map(|point| self.modules[point.module].module.file)
    }

    /// The modules of the process, if they are not the ones that were surveyed last.
    pub fn changed_modules(&self, process: &Process) -> Result<Option<Vec<Module>>> {
        let mapped = process.modules()?;
        let identity = |module: &Module| (module.file, module.base());
        let same = mapped.iter().map(identity).eq(self.mapped.iter().map(identity));
        Ok((!same).then_some(mapped))
    }

    /// Surveys the `loaded` ones among the `mapped` modules.
    pub fn update(&mut self, table: &SiteTable, mapped: Vec<Module>, loaded: Vec<Loaded>) {
        (self.mapped, self.modules) = (mapped, loaded);
        let modules: Vec<_> =
            self.modules.iter().map(|loaded| (&loaded.module, &loaded.opened.library)).collect();
        self.survey = Survey::new(table, &modules);
        self.exit_probe = ExitProbe::find(&self.modules, &self.survey.points);
    }

    /// Shows the modules to the stack walker. If stacks are `wanted`, gives its settings for the probes,
    /// and the reason why it cannot work if there is one.
    pub fn set_up_stacks(
        &mut self,
        stacks: &mut Stacks,
        id: ProcessId,
        process: &Process,
        wanted: bool,
    ) -> Option<(Config, Option<String>)> {
        let with_elf = |it: &Loaded| (it.module.clone(), Arc::clone(&it.opened.library.elf));
        let modules: Vec<_> = self.modules.iter().map(with_elf).collect();
        let setup = Some(stacks.inspect(id, process, &modules)).filter(|_| wanted)?;
        // These probes seldom fire, so to remove them between windows would cost more than it saves.
        let point = |(module, offset, program)| Point {
            program,
            stays_attached: true,
            ..detail(module, offset, NO_SITE)
        };
        self.stack_points = setup.probes.into_iter().map(point).collect();
        Some((setup.config, setup.problem))
    }

    pub fn add_callback(&mut self, function: u64, site: u16) {
        self.callbacks.push((function, site));
    }

    /// The index of the module that holds `address`, and the offset in its file.
    pub fn locate(&self, address: u64) -> Option<(usize, u64)> {
        self.modules
            .iter()
            .enumerate()
            .find_map(|(index, loaded)| Some((index, loaded.module.offset_of(address)?)))
    }

    /// The points that are to be attached now. Before CANN is loaded, only the loader's matters.
    pub fn points(&self, between_windows: bool) -> Vec<Point> {
        let callback = |&(address, site)| {
            self.locate(address).map(|(module, offset)| detail(module, offset, site))
        };
        let points = self.survey.points.iter().chain(&self.stack_points).copied();
        let points = points.chain(self.exit_probe.iter().map(|probe| probe.point));
        let is_wanted = |point: &Point| {
            if self.has_cann() {
                point.stays_attached || !between_windows
            } else {
                point.purpose == Purpose::Loader
            }
        };
        points.chain(self.callbacks.iter().filter_map(callback)).filter(is_wanted).collect()
    }

    pub fn exit_probe(&self) -> Option<&ExitProbe> {
        self.exit_probe.as_ref()
    }

    pub fn other_allocator(&mut self, process: &Process) -> Option<Blindness> {
        self.survey.other_allocator(process, &mut self.native_allocator)
    }

    /// Truncating a library takes the probes out of every process that maps it.
    pub fn overwritten_library(&self) -> Option<Blindness> {
        let changed = self.modules.iter().find(|it| it.opened.matters() && it.opened.has_changed());
        let path = changed.filter(|_| self.has_cann())?.module.path.display();
        let why = format!("{path} was changed in place, which removes probes");
        Some(Blindness { check: Check::Races, off: true, why })
    }
}

/// An entry probe without which no finding is missed.
fn detail(module: usize, offset: u64, site: u16) -> Point {
    Point {
        module,
        offset,
        program: program::ENTER,
        site,
        purpose: Purpose::Detail,
        stays_attached: false,
        epilogue: None,
    }
}
