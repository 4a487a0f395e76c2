//! Notes the watched processes that have a debugger, so that the summary can warn of it.
//!
//! The kernel takes a breakpoint at a probed instruction for the probe's own, and removes it with the
//! probe. The debugger is never told.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use npusan_activity::limit;
use npusan_trace::target::Process;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

limit!(DEBUGGED = "debugged processes": 64, "processes", Detail("No further one is mentioned"));

#[derive(Default)]
pub struct Debuggers {
    /// The PID of each debugger, by that of its process.
    seen: BTreeMap<u32, u32>,
    last_look: Option<Instant>,
}

impl Debuggers {
    pub fn is_due(&self) -> bool {
        self.last_look.is_none_or(|time| time.elapsed() >= BETWEEN_LOOKS)
    }

    pub fn look_at<'a>(&mut self, processes: impl Iterator<Item = &'a Process>) {
        self.last_look = Some(Instant::now());
        let debugged = processes.filter_map(|process| Some((process.pid(), process.debugger()?)));
        self.seen.extend(debugged.take(DEBUGGED.size - self.seen.len()));
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.seen.iter().map(|(&pid, &debugger)| debugger_warning(pid, debugger))
    }
}

pub fn debugger_warning(pid: u32, debugger: u32) -> String {
    format!(
        "process {pid} is traced by process {debugger}: a debugger's breakpoint on an instruction \
         that npusan probes is lost, and must be set again once npusan has gone"
    )
}
