//! Reads the ring into the decoder, and adds what npusan itself has to say about processes.

use anyhow::Result;
use npusan_activity::{
    Blindness, Check, Kind, ProcessId, ProcessInfo, Sink, Unwatched, UnwatchedCause,
};
use npusan_ascend::Decoder;
use npusan_trace::capture::Probes;
use npusan_trace::target::Process;
use npusan_trace::target::background::{self, Outcome};
use npusan_trace::watchpoints::Watchpoints;

use super::Heartbeat;

/// How many records are read between looks at the clock and the signals.
const BATCH: usize = 4096;

pub struct Tracer {
    probes: Probes,
    decoder: Decoder,
    heartbeat: Heartbeat,
    last_id: u32,
    /// They are tried when they are first wanted.
    watchpoints: Option<Result<Watchpoints, String>>,
}

impl Tracer {
    pub fn new(mut probes: Probes, mut decoder: Decoder, heartbeat: Heartbeat) -> Result<Self> {
        probes.plan(&decoder.table().plans())?;
        decoder.stacks().connect(|name| probes.take_map(name))?;
        Ok(Self { probes, decoder, heartbeat, last_id: 0, watchpoints: None })
    }

    pub fn probes(&mut self) -> &mut Probes {
        &mut self.probes
    }

    pub fn decoder(&mut self) -> &mut Decoder {
        &mut self.decoder
    }

    /// The error says why there can be none.
    pub fn watchpoints(&mut self) -> Result<&Watchpoints, String> {
        // The verifier's log can follow the first line.
        let brief = |error| format!("{error:#}").lines().next().unwrap_or_default().to_owned();
        let tried =
            self.watchpoints.get_or_insert_with(|| self.probes.watchpoints().map_err(brief));
        tried.as_ref().map_err(String::clone)
    }

    pub fn multi_attach(&self) -> bool {
        self.probes.multi_attach()
    }

    pub fn new_id(&mut self) -> ProcessId {
        self.last_id += 1;
        ProcessId(self.last_id)
    }

    /// Reads a batch of records, and tells whether more may be waiting.
    pub fn read(&mut self, sink: &mut dyn Sink) -> bool {
        let count = self.probes.drain(BATCH, |record| {
            self.decoder.record(record);
            if self.decoder.has_ready() {
                self.decoder.deliver(sink);
            }
        });
        self.decoder.deliver(sink);
        self.heartbeat.beat();
        count == BATCH
    }

    /// Reads all that is in the ring now, however fast other processes refill it.
    pub fn read_all(&mut self, sink: &mut dyn Sink) {
        let start = Decoder::now();
        while self.read(sink) && self.decoder.latest_hit() < start {}
    }

    /// The target can make this slow, so the ring is read meanwhile.
    pub fn identify(&mut self, process: &Process, sink: &mut dyn Sink) -> ProcessInfo {
        let asked = process.clone();
        match background::run(move || asked.info(), &mut || self.read_all(sink)) {
            Ok(Outcome::Done(info)) => info,
            _ => ProcessInfo { pid: process.pid(), ..ProcessInfo::default() },
        }
    }

    /// Reports that races could not be checked in a process. The report uses an id of its own, so that
    /// what was found in the process at other times still stands.
    pub fn report_blind(&mut self, process: &Process, why: String, sink: &mut dyn Sink) {
        let process = self.identify(process, sink);
        let (id, blindness) = (self.new_id(), Blindness { check: Check::Races, off: true, why });
        let decoder = &mut self.decoder;
        decoder.announce(id, Kind::Process(Box::new(process)));
        decoder.announce(id, Kind::Blind(Box::new(blindness)));
        decoder.announce(id, Kind::End { exited: false });
    }

    pub fn report_unwatched(
        &mut self,
        process: &Process,
        cause: UnwatchedCause,
        sink: &mut dyn Sink,
    ) {
        let command = self.identify(process, sink).command;
        self.report(Kind::Unwatched(Box::new(Unwatched { pid: process.pid(), command, cause })));
    }

    /// Adds an activity that belongs to no process.
    pub fn report(&mut self, kind: Kind) {
        self.decoder.announce(ProcessId::default(), kind);
    }
}
