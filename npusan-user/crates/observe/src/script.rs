//! Writes the activities of a small program, for the observers' tests.

use npusan_activity::*;

pub const PID: u32 = 4000;
/// A whole second since the epoch, in nanoseconds.
pub const START: u64 = 1_700_000_000_000_000_000;
pub const MAIN: StreamId = StreamId(0);
pub const SIDE: StreamId = StreamId(1);

/// Its public fields apply to the activities that follow. Each takes ten microseconds.
pub struct Script {
    pub time: u64,
    pub process: ProcessId,
    pub thread: u32,
    pub stack: StackId,
    activities: Vec<Activity>,
    names: Vec<String>,
    stacks: u32,
    launches: u64,
}

impl Script {
    pub fn new() -> Self {
        let mut script = Self {
            time: START,
            process: ProcessId(0),
            thread: 0,
            stack: StackId::NONE,
            activities: Vec::new(),
            names: Vec::new(),
            stacks: 0,
            launches: 0,
        };
        script.start_process(ProcessInfo {
            pid: PID,
            command: "serve".into(),
            ..Default::default()
        });
        script
    }

    /// With two streams, `0xa0` and `0xa1`, on the device whose number is one less than its id.
    pub fn start_process(&mut self, info: ProcessInfo) {
        let device = Some(self.process.0 as u16);
        (self.process, self.thread) = (ProcessId(self.process.0 + 1), info.pid);
        self.push(Kind::Process(Box::new(info)));
        for stream in [MAIN, SIDE] {
            let info =
                StreamInfo { handle: 0xa0 + u64::from(stream.0), device, ..Default::default() };
            self.push(Kind::Stream { stream, info });
        }
    }

    pub fn push(&mut self, kind: Kind) {
        let Self { time, process, thread, stack, .. } = *self;
        self.activities.push(Activity { time, process, thread, stack, kind });
        self.time = time.saturating_add(10_000);
    }

    pub fn name(&mut self, text: &str) -> NameId {
        if let Some(index) = self.names.iter().position(|name| name == text) {
            return NameId(index as u32 + 1);
        }
        self.names.push(text.to_owned());
        let id = NameId(self.names.len() as u32);
        self.define(Kind::Name { id, text: text.into() });
        id
    }

    /// What follows comes from this line of `serve.py`, through a stack not seen before.
    pub fn at(&mut self, line: u32) -> &mut Self {
        self.stacks += 1;
        self.stack = StackId(self.stacks);
        let frame = |line, function: &str| {
            let (file, function) = ("/app/serve.py".into(), function.into());
            Frame { file, line, function, native: false, source: None }
        };
        let frames = [frame(line, "step"), frame(1000 + self.stacks, "main")].into();
        self.define(Kind::Stack { id: self.stack, frames });
        self
    }

    /// Returns the launch's id.
    pub fn launch(&mut self, name: &str, stream: StreamId, accesses: &[Access]) -> u64 {
        self.launch_with(name, stream, accesses, |_| {})
    }

    pub fn launch_with(
        &mut self,
        name: &str,
        stream: StreamId,
        accesses: &[Access],
        change: impl FnOnce(&mut Launch),
    ) -> u64 {
        self.launches += 1;
        let (id, name, kind) = (self.launches, self.name(name), LaunchKind::Operator);
        let mut launch =
            Launch { id, name, kind, stream, accesses: accesses.into(), gap: None, blocks: 0 };
        change(&mut launch);
        self.push(Kind::Launch(launch));
        id
    }

    pub fn timing(&mut self, metric: Metric, name: &str, duration_ns: u64) {
        self.timing_with(metric, name, duration_ns, |_| {});
    }

    pub fn timing_with(
        &mut self,
        metric: Metric,
        name: &str,
        duration_ns: u64,
        change: impl FnOnce(&mut Timing),
    ) {
        let (name, stream, range) = (self.name(name), Some(MAIN), NameId::NONE);
        let mut timing = Timing {
            metric,
            name,
            duration_ns,
            stream,
            launch: 0,
            bytes: 0,
            range,
            result: Some(0),
        };
        change(&mut timing);
        self.push(Kind::Timing(timing));
    }

    pub fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        let name = self.name(name);
        self.push(Kind::RangeBegin { name });
        inside(self);
        self.push(Kind::RangeEnd { name });
    }

    /// `waiter` waits for all that `recorder` holds.
    pub fn wait_stream(&mut self, waiter: StreamId, recorder: StreamId) {
        self.push(Kind::Record { event: EventId(7), stream: recorder });
        self.push(Kind::Wait { event: EventId(7), stream: waiter });
    }

    pub fn capture(&mut self, graph: GraphId, inside: impl FnOnce(&mut Self)) {
        self.push(Kind::CaptureBegin { stream: MAIN });
        inside(self);
        self.push(Kind::CaptureEnd { stream: MAIN, graph: Some(graph) });
    }

    pub fn replay(&mut self, graph: GraphId, callbacks: Vec<(u64, Accesses)>) {
        self.launches += 1;
        self.push(Kind::Replay(Replay { id: self.launches, graph, stream: MAIN, callbacks }));
    }

    pub fn play(&self, mut observe: impl FnMut(&Activity, &Catalog)) -> Catalog {
        let mut catalog = Catalog::default();
        for activity in &self.activities {
            catalog.observe(activity);
            observe(activity, &catalog);
        }
        catalog
    }

    fn define(&mut self, kind: Kind) {
        let time = self.time;
        self.push(kind);
        self.time = time;
    }
}

/// A contiguous tensor.
pub fn tensor(mode: Mode, start: u64, dtype: Dtype, shape: &[u64]) -> Access {
    let dim = |(index, &size)| Dim { size, stride: shape[index + 1..].iter().product() };
    let dims = shape.iter().enumerate().map(dim).collect();
    let region = Region { start, item_size: dtype.size().unwrap_or(1), dtype, dims };
    Access { mode, extent: Extent::Exact, region }
}

pub fn bytes(mode: Mode, start: u64, len: u64) -> Access {
    tensor(mode, start, Dtype::Unknown, &[len])
}
