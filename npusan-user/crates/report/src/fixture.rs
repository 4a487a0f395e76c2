//! Small programs as activity streams, with source lines, for the tests of all that reports.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use npusan_activity::*;

use super::Report;
use crate::analysis::{Analysis, Console, Destinations, Output, Settings};

pub const MAIN: StreamId = StreamId(0);
pub const SIDE: StreamId = StreamId(1);

/// Each step happens at the line last given to `at`, a microsecond after the step before.
#[derive(Default)]
pub struct Program {
    pub activities: Vec<Activity>,
    /// Appended to every name, path and source line.
    pub suffix: &'static str,
    pub time: u64,
    process: u32,
    stack: StackId,
    names: Vec<String>,
    stacks: Vec<Vec<Frame>>,
    serial: u64,
}

pub fn frame(file: &str, line: u32, function: &str, source: &str) -> Frame {
    let source = Some(source.into());
    Frame { file: file.into(), line, function: function.into(), native: false, source }
}

pub fn access(mode: Mode, start: u64, shape: &[u64]) -> Access {
    let dim =
        |(index, &size): (usize, &u64)| Dim { size, stride: shape[index + 1..].iter().product() };
    let dims = shape.iter().enumerate().map(dim).collect();
    let region = Region { start, item_size: 4, dtype: Dtype::Float32, dims };
    Access { mode, extent: Extent::Exact, region }
}

impl Program {
    pub fn new() -> Self {
        Self::with_suffix("")
    }

    pub fn with_suffix(suffix: &'static str) -> Self {
        let mut program = Self { suffix, time: 1_700_000_000_000_000_000, ..Self::default() };
        program.process(ProcessInfo { pid: 4000, ..ProcessInfo::default() });
        program
    }

    /// Starts another process, with two streams.
    pub fn process(&mut self, info: ProcessInfo) -> &mut Self {
        self.process += 1;
        self.push(Kind::Process(Box::new(info)));
        for stream in [MAIN, SIDE] {
            let handle = 0x55d0c0 + 0x100 * u64::from(stream.0);
            let info = StreamInfo { handle, device: Some(0), context: Some(1), unsynced: false };
            self.push(Kind::Stream { stream, info });
        }
        self
    }

    pub fn push(&mut self, kind: Kind) -> &mut Self {
        self.time += 1000;
        let (time, process, stack) = (self.time, ProcessId(self.process), self.stack);
        self.activities.push(Activity { time, process, thread: 7, stack, kind });
        self
    }

    pub fn name(&mut self, text: &str) -> NameId {
        let text = format!("{text}{}", self.suffix);
        if !self.names.contains(&text) {
            self.names.push(text.clone());
            self.push(Kind::Name {
                id: NameId(self.names.len() as u32),
                text: text.clone().into(),
            });
        }
        NameId(self.names.iter().take_while(|name| **name != text).count() as u32 + 1)
    }

    pub fn stack(&mut self, frames: Vec<Frame>) -> &mut Self {
        if !self.stacks.contains(&frames) {
            self.stacks.push(frames.clone());
            self.stack = StackId::NONE;
            let id = StackId(self.stacks.len() as u32);
            self.push(Kind::Stack { id, frames: frames.clone().into() });
        }
        self.stack = StackId(self.stacks.iter().take_while(|s| **s != frames).count() as u32 + 1);
        self
    }

    /// A line of `step`, which `main` calls through PyTorch.
    pub fn at(&mut self, line: u32, source: &str) -> &mut Self {
        let [file, function, source] =
            ["/srv/app/serve.py", "step", source].map(|text| format!("{text}{}", self.suffix));
        let module = "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py";
        self.stack(vec![
            frame(&file, line, &function, &format!("    {source}")),
            frame(module, 1787, "_call_impl", "return forward_call(*args, **kwargs)"),
            frame(module, 1776, "_wrapped_call_impl", "return self._call_impl(*args, **kwargs)"),
            frame("/srv/app/main.py", 9, "<module>", "model(batch)"),
        ])
    }

    pub fn launch(
        &mut self,
        kind: LaunchKind,
        op: &str,
        stream: StreamId,
        access: Option<Access>,
        gap: Option<Gap>,
    ) -> &mut Self {
        self.serial += 1;
        let (id, name, accesses) = (self.serial, self.name(op), access.into_iter().collect());
        self.push(Kind::Launch(Launch { id, name, kind, stream, accesses, gap, blocks: 0 }))
    }

    pub fn read(&mut self, op: &str, stream: StreamId, address: u64) -> &mut Self {
        let access = access(Mode::Read, address, &[4, 64]);
        self.launch(LaunchKind::Operator, op, stream, Some(access), None)
    }

    pub fn write(&mut self, op: &str, stream: StreamId, address: u64) -> &mut Self {
        let access = access(Mode::Write, address, &[4, 64]);
        self.launch(LaunchKind::Operator, op, stream, Some(access), None)
    }

    pub fn alloc(&mut self, address: u64, owner: StreamId) -> &mut Self {
        self.push(Kind::Alloc(block(address, Origin::Pool { owner })))
    }

    pub fn free(&mut self, address: u64, owner: StreamId) -> &mut Self {
        let guards = Guards::Known(Default::default());
        self.push(Kind::Free { block: block(address, Origin::Pool { owner }), guards })
    }

    pub fn record(&mut self, stream: StreamId) -> EventId {
        self.serial += 1;
        let event = EventId(self.serial);
        self.push(Kind::Record { event, stream });
        event
    }

    pub fn wait_stream(&mut self, waiter: StreamId, recorder: StreamId) -> &mut Self {
        let event = self.record(recorder);
        self.push(Kind::Wait { event, stream: waiter })
    }

    pub fn synchronize(&mut self) -> &mut Self {
        self.push(Kind::SyncBegin(Scope::Context(None))).push(Kind::SyncEnd { done: true })
    }

    pub fn timing(
        &mut self,
        metric: Metric,
        name: &str,
        duration_ns: u64,
        bytes: u64,
    ) -> &mut Self {
        let (name, range) = (self.name(name), NameId::NONE);
        let (stream, result) = (Some(MAIN), Some(0));
        let timing = Timing { metric, name, duration_ns, stream, launch: 0, bytes, range, result };
        self.push(Kind::Timing(timing))
    }

    /// A write on the main stream at line 11, and an unordered read on the side stream at line 13.
    pub fn race(&mut self, x: u64) -> &mut Self {
        self.at(10, "x = torch.ones(4, 64, device='npu')").alloc(x, MAIN);
        self.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, x);
        self.at(13, "y = x + 1").read("aclnnAdds", SIDE, x).synchronize()
    }

    /// Noise made on the side stream is freed, and made again, while the main stream reads it.
    pub fn sampler(&mut self, noise: u64) -> &mut Self {
        for _ in 0..3 {
            self.at(41, "noise = torch.empty_like(probs).exponential_()").alloc(noise, SIDE);
            self.write("aclnnInplaceUniform", SIDE, noise);
            self.at(42, "main.wait_stream(side)").wait_stream(MAIN, SIDE);
            self.at(43, "probs.div_(noise)").read("aclnnInplaceDiv", MAIN, noise);
            self.at(44, "del noise").free(noise, SIDE);
        }
        self.synchronize()
    }

    /// Captures a write at line 61, as graph `graph`.
    pub fn capture(&mut self, x: u64, graph: u64) -> &mut Self {
        self.at(60, "with torch.npu.graph(graph):").push(Kind::CaptureBegin { stream: SIDE });
        self.at(61, "logits.copy_(model(ids))").write("aclnnInplaceCopy", SIDE, x);
        self.push(Kind::CaptureEnd { stream: SIDE, graph: Some(GraphId(graph)) })
    }

    pub fn replay(&mut self, graph: u64) -> &mut Self {
        self.serial += 1;
        let (id, graph) = (self.serial, GraphId(graph));
        let replay = Replay { id, graph, stream: MAIN, callbacks: Vec::new() };
        self.at(64, "graph.replay()").push(Kind::Replay(replay))
    }

    /// Uploads a pinned buffer twice, with other bytes in it the second time.
    pub fn refill(&mut self, host: u64) -> &mut Self {
        self.at(70, "host = torch.zeros(4, 64).pin_memory()");
        self.push(Kind::Alloc(block(host, Origin::Pinned)));
        for digest in [1, 2] {
            let pieces = [Piece { span: Span { start: host, len: 64 }, digest }].into();
            self.at(73, "offsets.copy_(host, non_blocking=True)");
            self.push(Kind::Sample { stream: MAIN, pieces });
            let source = access(Mode::Read, host, &[4, 64]);
            self.launch(LaunchKind::Copy, "aclrtMemcpyAsync", MAIN, Some(source), None);
        }
        self.synchronize()
    }

    pub fn fail(&mut self, stream: StreamId) -> &mut Self {
        let (call, meaning) = (self.name("aclrtSynchronizeStream"), self.name("AI Core error"));
        self.push(Kind::Failure { call, code: 507015, meaning, stream: Some(stream) })
    }

    /// Something for every part of a report.
    pub fn tour(suffix: &'static str) -> Self {
        let mut program = Self { suffix, time: 1_700_000_000_000_000_000, ..Self::default() };
        for rank in 0..3 {
            let text = |text: &str| Some(format!("{text}{suffix}"));
            program.process(ProcessInfo {
                pid: 4000 + rank,
                inner_pid: Some(17),
                command: format!("serve{suffix}"),
                container_id: text("3f9a1c0de2b4773a"),
                container_name: text("vllm"),
                pod_name: text("decode-0"),
                namespace: text("prod"),
                rank: Some(rank),
            });
            let name = program.name("sample");
            program.push(Kind::RangeBegin { name }).sampler(0x1000).push(Kind::RangeEnd { name });
        }
        program.race(0x2000).refill(0x3000);
        program.at(59, "logits = torch.empty(4, 64, device='npu')").alloc(0x4000, MAIN);
        program.capture(0x4000, 1).replay(1);
        program.at(65, "del logits").free(0x4000, MAIN).synchronize().replay(1).synchronize();
        program.tour_gaps();
        program.tour_observers();
        program.push(Kind::End { exited: true });
        program
    }

    fn tour_gaps(&mut self) {
        let (indexed, operator) = (Some(Gap::Indexed), LaunchKind::Operator);
        let part = Access { extent: Extent::Indexed, ..access(Mode::Write, 0x5000, &[4, 64]) };
        self.at(80, "cache = torch.empty(4, 64, device='npu')").alloc(0x5000, MAIN);
        self.at(81, "cache[slots] = key").launch(
            operator,
            "aclnnIndexPut",
            MAIN,
            Some(part),
            indexed,
        );
        // The indices may miss these rows, which makes the conflict a warning.
        let rows = Some(access(Mode::Read, 0x5000, &[2, 64]));
        self.at(83, "cache[:2].sum()").launch(operator, "aclnnReduceSum", SIDE, rows, None);
        self.synchronize();
        self.replay(99).synchronize();
        self.at(90, "fused(x)").launch(
            operator,
            "aclnnFused",
            MAIN,
            None,
            Some(Gap::UnknownOperator),
        );
        self.at(91, "table[ids]").read("aclnnIndex", MAIN, 0x2000);
        self.at(92, "stream.synchronize()").fail(MAIN).fail(MAIN);
        let why = format!("its Python is of an unknown version{}", self.suffix);
        self.push(Kind::Blind(Box::new(Blindness { check: Check::Stacks, off: false, why })));
    }

    fn tour_observers(&mut self) {
        for step in 1..=100 {
            self.timing(Metric::Launch, "aclnnAdds", 8000 + step * step * 3, 0);
            self.timing(Metric::Launch, "aclnnInplaceDiv", 3000 + step * 20, 0);
        }
        self.timing(Metric::Sync, "aclrtSynchronizeStream", 21_000_000, 0);
        self.timing(Metric::Copy, "aclrtMemcpyAsync", 40_000, 2048);
        self.synchronize().at(95, "loss = x / 0").alloc(0x6000, MAIN).write(
            "aclnnDivs",
            MAIN,
            0x6000,
        );
        self.at(96, "loss.cpu()").synchronize();
        let source = Span { start: 0x6000, len: 1024 };
        let read =
            Access { mode: Mode::Read, extent: Extent::Exact, region: Region::bytes(source) };
        let name = self.name("aclrtMemcpy");
        self.push(Kind::HostAccess { name, accesses: [read].into_iter().collect() });
        let data = [1.5, f32::NAN].map(f32::to_le_bytes).as_flattened().repeat(128);
        self.push(Kind::Download(Box::new(Download { source, data })));
    }

    /// The analysis once it has seen all, and its standard error.
    pub fn analyse(&self, settings: Settings, to: Destinations) -> (Analysis, Buffer) {
        let printed = Buffer::default();
        let mut analysis =
            Analysis::new(settings, to, Console::new(printed.clone(), false)).unwrap();
        self.activities.iter().for_each(|activity| analysis.activity(activity));
        (analysis, printed)
    }

    pub fn report(&self) -> Report {
        self.analyse(Settings::default(), Destinations::default()).0.report()
    }
}

pub fn block(start: u64, origin: Origin) -> Block {
    Block { span: Span { start, len: 1024 }, origin, device: Some(0) }
}

/// The outputs that are there, each after its option's name.
pub fn destinations<const N: usize>(outputs: [(&str, Option<Output>); N]) -> Destinations {
    let named = |(option, output)| Some((crate::outputs::Format::named(option).unwrap(), output?));
    outputs.into_iter().filter_map(named).collect()
}

/// An output that a test can read back.
#[derive(Clone, Default)]
pub struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    pub fn output(&self) -> Option<Output> {
        Some(Output { name: "a buffer".to_owned(), writer: Box::new(self.clone()) })
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
