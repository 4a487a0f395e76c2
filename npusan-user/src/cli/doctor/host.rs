//! The checks of this machine, and of one process on it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::{Result, bail};
use npusan_activity::{Needs, ProcessId};
use npusan_ascend::{Inspection, Library, Mode, SiteTable, Survey};
use npusan_observe::units::counted;
use npusan_report::safe;
use npusan_trace::capture::{self, Probes, Sizes, program};
use npusan_trace::stacks::Stacks;
use npusan_trace::target::{Module, Process};
use serde::Serialize;

use super::cann;
use super::library::CURE;
use crate::live::{self, Libraries};

#[derive(Default, Serialize)]
pub struct HostReport {
    pub ready: bool,
    checks: Vec<Line>,
    /// Where the process would be probed.
    probes: Vec<Probe>,
    /// The process's functions that take a stream and that npusan does not know.
    unknown_functions: BTreeSet<String>,
}

#[derive(Serialize)]
struct Probe {
    site: &'static str,
    program: &'static str,
    library: String,
    file_offset: u64,
    /// The virtual address in the library.
    address: Option<u64>,
}

#[derive(Serialize)]
struct Line {
    check: &'static str,
    status: Status,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// npusan works, with less.
    Limited,
    Failed,
}

pub fn inspect(pid: Option<u32>) -> HostReport {
    let needs = Needs { checks: true, stacks: true, ranges: true, ..Needs::default() };
    let table = SiteTable::new(needs, Mode::Attach);
    let mut report = HostReport { ready: true, ..HostReport::default() };
    let privileged = report
        .attempt("privileges", capture::check_privileges().map(|()| "enough to trace".into()));
    if privileged
        && report.attempt(
            "kernel",
            capture::check_kernel().map(|()| "has eBPF, the ring buffer and uprobes".into()),
        )
    {
        let loaded = report.load_probes(&table);
        report.attempt("probes", loaded);
    }
    if let Some(pid) = pid {
        let surveyed = report.survey(pid, &table, Libraries::new(needs, Mode::Attach));
        report.attempt("process", surveyed);
    }
    report
}

impl HostReport {
    fn note(&mut self, check: &'static str, status: Status, detail: String) {
        self.ready &= status != Status::Failed;
        self.checks.push(Line { check, status, detail });
    }

    fn attempt(&mut self, check: &'static str, outcome: Result<String>) -> bool {
        let worked = outcome.is_ok();
        match outcome {
            Ok(detail) => self.note(check, Status::Ok, detail),
            Err(error) => self.note(check, Status::Failed, format!("{error:#}")),
        }
        worked
    }

    fn load_probes(&mut self, table: &SiteTable) -> Result<String> {
        let mut probes = Probes::load(Sizes { ring_bytes: 1 << 20, threads: 1 }, true)?;
        probes.plan(&table.plans())?;
        for program in program::ALL {
            probes.prepare(program)?;
        }
        if probes.multi_attach() {
            self.note("multi-attach", Status::Ok, "probes are removed at once".into());
        } else {
            let detail = "absent before Linux 6.6, so removing the probes takes some seconds";
            self.note("multi-attach", Status::Limited, detail.into());
        }
        Ok("the kernel accepts them all".into())
    }

    fn note_inspection(&mut self, inspection: Inspection) {
        for (name, why) in inspection.unseen_returns {
            let detail = format!("{name}: {why}, and a missed return counts as a lost record");
            self.note("returns", Status::Limited, detail);
        }
        if !inspection.unknown.is_empty() {
            let detail = cann::describe_unknown(&inspection.unknown);
            self.note("unknown functions", Status::Limited, detail);
        }
        self.unknown_functions = inspection.unknown;
    }

    fn survey(&mut self, pid: u32, table: &SiteTable, mut libraries: Libraries) -> Result<String> {
        let process = Process::open(pid)?;
        let loaded = libraries.load(&process, &process.modules()?, &mut || {})?;
        let modules: Vec<_> =
            loaded.iter().map(|loaded| (&loaded.module, &loaded.opened.library)).collect();
        let survey = Survey::new(table, &modules);
        if !survey.has_cann {
            bail!(live::no_cann(&process, &mut libraries));
        }
        self.note_sites(&survey, &modules);
        let files: Vec<_> = modules.iter().map(|(_, library)| *library).collect();
        self.note_inspection(Inspection::of(table, &files));
        if let Some(blindness) = survey.other_allocator(&process, &mut None) {
            let detail = format!("{}: run it with torch_npu's own allocator", blindness.why);
            self.note("probe sites", Status::Failed, detail);
        }
        self.probes.extend(survey.points.iter().map(|point| {
            let (module, library) = modules[point.module];
            Probe {
                site: table.name(point.site).unwrap_or_default(),
                program: point.program,
                library: module.path.display().to_string(),
                file_offset: point.offset,
                address: library.elf.address_of(point.offset),
            }
        }));
        self.note_stacks(&process, &modules);
        if let Some(advice) = live::workers_below(&process, &mut libraries) {
            self.note("workers", Status::Limited, advice);
        }
        if let Some(debugger) = process.debugger() {
            self.note("debugger", Status::Limited, live::debugger_warning(pid, debugger));
        }
        Ok(format!("{pid} can be attached to, with {} probes", survey.points.len()))
    }

    fn note_sites(&mut self, survey: &Survey, modules: &[(&Module, &Library)]) {
        for (module, library) in modules.iter().filter(|(_, library)| library.site_count() > 0) {
            let sites = counted(library.site_count() as u64, "probe site");
            let detail = format!("{}: {sites}", module.path.display());
            self.note(
                if library.is_torch_npu() { "torch_npu" } else { "library" },
                Status::Ok,
                detail,
            );
        }
        for blindness in &survey.blind {
            let status = if blindness.off { Status::Failed } else { Status::Limited };
            let cure = if blindness.why.contains("libtorch_npu") { CURE } else { cann::CURE };
            self.note("probe sites", status, format!("{}: {cure}", blindness.why));
        }
    }

    fn note_stacks(&mut self, process: &Process, modules: &[(&Module, &Library)]) {
        let elves =
            |(module, library): &(&Module, &Library)| ((*module).clone(), Arc::clone(&library.elf));
        let modules: Vec<_> = modules.iter().map(elves).collect();
        let setup = Stacks::new().inspect(ProcessId(1), process, &modules);
        match setup.problem {
            Some(problem) => self.note("stacks", Status::Limited, problem),
            None if setup.probes.is_empty() => {
                self.note("stacks", Status::Ok, "native frames; it has no Python".into())
            }
            None => self.note("stacks", Status::Ok, "Python's frames can be read".into()),
        }
    }
}

impl Display for HostReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.checks.iter().try_for_each(|Line { check, status, detail }| {
            let status = match status {
                Status::Ok => "ok",
                Status::Limited => "limited",
                Status::Failed => "FAILED",
            };
            writeln!(out, "{status:8}{check}: {}", safe::text(detail))
        })
    }
}
