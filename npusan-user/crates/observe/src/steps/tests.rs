use npusan_activity::{Dtype, Mode, ProcessInfo, StackId};

use super::*;
use crate::script::{MAIN, Script, tensor};

const MS: u64 = 1_000_000;

/// A script in which each line keeps its stack, as a real program's does.
struct Program {
    script: Script,
    stacks: FxHashMap<u32, StackId>,
}

impl Program {
    fn new() -> Self {
        Self { script: Script::new(), stacks: FxHashMap::default() }
    }

    fn at(&mut self, line: u32) -> &mut Script {
        self.script.stack = *self.stacks.entry(line).or_insert_with(|| self.script.at(line).stack);
        &mut self.script
    }

    fn launch(&mut self, lines: impl IntoIterator<Item = u32>) -> &mut Self {
        lines.into_iter().for_each(|line| self.at(line).timing(Metric::Launch, "add", 4000));
        self
    }

    fn sync(&mut self, line: u32, blocked_ns: u64) -> &mut Self {
        self.at(line).timing(Metric::Sync, "sync", blocked_ns);
        self.sleep(blocked_ns)
    }

    fn sleep(&mut self, duration_ns: u64) -> &mut Self {
        self.script.time += duration_ns;
        self
    }

    fn repeat(&mut self, times: usize, mut body: impl FnMut(&mut Self) -> &mut Self) -> &mut Self {
        (0..times).for_each(|_| _ = body(self));
        self
    }

    fn rows(&self) -> Vec<Row> {
        let mut steps = Steps::default();
        let catalog = self.script.play(|activity, catalog| steps.observe(activity, catalog));
        steps.summary(&catalog).rows
    }

    /// Each kind's count of steps, with its launches in one step.
    fn kinds(&self) -> Vec<(u64, u64)> {
        self.rows().iter().map(|row| (row.count, row.launches)).collect()
    }
}

#[test]
fn set_up_and_tear_down_are_no_part_of_any_step() {
    let mut program = Program::new();
    program.launch([1, 2, 2, 2]).sync(3, MS).launch([4]);
    program.repeat(20, |p| p.launch([10, 11, 11, 11, 12]).sync(13, MS)).launch([20]).sync(21, MS);
    assert_eq!(program.kinds(), [(20, 5)]);
}

#[test]
fn a_step_of_which_a_part_was_seen_is_left_out() {
    let mut program = Program::new();
    program.launch([10]).sync(13, MS).repeat(5, |p| p.launch([10; 3]).sync(13, MS)).launch([10; 3]);
    assert_eq!(program.kinds(), [(5, 3)]);
}

#[test]
fn the_count_is_exact_across_batches() {
    let mut program = Program::new();
    program.repeat(3000, |p| p.launch(1..30).sync(40, MS).launch([41]).sync(42, 0));
    assert_eq!(program.kinds(), [(3000, 30)]);
}

#[test]
fn a_sync_in_each_layer_ends_no_step() {
    for after_sync in [&[13][..], &[]] {
        let layer =
            |p: &mut Program| _ = p.launch([10, 11]).sync(12, MS).launch(after_sync.to_vec());
        let mut program = Program::new();
        program.repeat(6, |p| {
            p.launch([1]);
            (0..4).for_each(|_| layer(p));
            p.launch([20]).sync(21, MS)
        });
        assert_eq!(program.kinds(), [(6, 10 + 4 * after_sync.len() as u64)]);
    }
}

#[test]
fn steps_with_syncs_of_their_own_are_kinds_of_their_own() {
    let mut program = Program::new();
    program
        .repeat(4, |p| p.launch(1..9).sync(9, MS).repeat(7, |p| p.launch([20, 21]).sync(22, MS)));
    assert_eq!(program.kinds(), [(28, 2), (4, 8)]);
}

#[test]
fn a_sync_in_some_steps_ends_none() {
    let mut program = Program::new();
    let decode = |p: &mut Program| _ = p.sync(1, 0).launch([2]).sync(10, MS).launch([11, 30]);
    program.repeat(3, |p| {
        p.sync(1, 0).launch([2, 3, 4, 5, 30]);
        (0..5).for_each(|_| decode(p));
        p
    });
    assert_eq!(program.kinds(), [(15, 3), (3, 5)]);
}

#[test]
fn a_program_that_never_syncs_has_steps_too() {
    let mut program = Program::new();
    program.launch([1, 2]).repeat(9, |p| p.launch([10, 11, 11, 11, 12]).sleep(MS)).sync(20, MS);
    assert_eq!(program.kinds(), [(9, 5)]);
}

#[test]
fn passes_over_a_model_are_steps_however_seldom_the_program_syncs() {
    let mut program = Program::new();
    program.repeat(3, |p| {
        p.repeat(20, |p| p.launch([1]).repeat(8, |p| p.launch(10..20)).launch([30])).sync(40, MS)
    });
    assert_eq!(program.kinds(), [(60, 82)]);
}

#[test]
fn the_layers_of_a_large_model_are_no_steps() {
    for embedding in [&[1][..], &[]] {
        let mut program = Program::new();
        program.repeat(3, |p| {
            p.launch(embedding.to_vec()).repeat(20, |p| p.launch(100..180)).sync(200, MS)
        });
        assert_eq!(program.kinds(), [(3, 1600 + embedding.len() as u64)]);
    }
}

#[test]
fn the_bound_follows_the_delay() {
    let row = |python_ns, device_ns| {
        let mut program = Program::new();
        program.repeat(10, |p| p.launch([1]).sleep(python_ns).launch([2]).sync(3, device_ns));
        program.rows().remove(0)
    };
    let (host, device) = (row(9 * MS, MS), row(MS, 9 * MS));
    assert_eq!((host.bound, device.bound), (Bound::Host, Bound::Device));
    assert_eq!((device.total_ns, device.blocked_ns), (10 * (10 * MS + 30_000), 90 * MS));
    assert_eq!((device.launching_ns, device.python_ns), (80_000, 10 * MS + 220_000));
    assert_eq!(device.blocked_by[0].line.as_ref().map(|line| line.line), Some(3));
}

#[test]
fn waiting_for_work_lowers_the_rate_and_lengthens_no_step() {
    let mut program = Program::new();
    program.repeat(2, |p| p.repeat(10, |p| p.sleep(MS).launch([1]).sync(2, MS)).sleep(960 * MS));
    let row = program.rows().remove(0);
    assert_eq!((row.count, row.max_ns, row.per_second.round()), (20, 2 * MS + 20_000, 20.0));
}

#[test]
fn an_annotation_names_a_step_unless_it_spans_several() {
    let mut program = Program::new();
    let [serve, small] = ["serve", "small"].map(|name| program.script.name(name));
    program.script.push(Kind::RangeBegin { name: serve });
    for step in 0..12 {
        let name =
            program.script.name(&if step < 2 { "warm".into() } else { format!("step {step}") });
        program.script.push(Kind::RangeBegin { name: small });
        program.launch([1]).script.push(Kind::RangeEnd { name: small });
        program.script.push(Kind::RangeBegin { name });
        program.launch([2, 3]).sync(4, MS).script.push(Kind::RangeEnd { name });
    }
    program.script.push(Kind::RangeEnd { name: serve });
    let named: Vec<_> = program.rows().into_iter().map(|row| (row.name, row.count)).collect();
    assert_eq!(named, [("step *".into(), 10), ("warm".into(), 2)]);
}

#[test]
fn shapes_tell_a_prefill_from_a_decode() {
    let mut program = Program::new();
    for tokens in [13, 3, 3, 3, 7, 3] {
        program.launch([1]);
        for (name, mode, shape) in [
            ("aclnnFusedInferAttentionScore", Mode::Read, &[tokens, 4, 16][..]),
            ("aclnnArgMax", Mode::Write, &[3]),
        ] {
            program.script.launch(name, MAIN, &[tensor(mode, 0x1000, Dtype::Int64, shape)]);
        }
        program.launch([2]).sync(3, MS);
    }
    let named: Vec<_> = program.rows().into_iter().map(|row| (row.name, row.count)).collect();
    assert_eq!(named, [("decode".into(), 4), ("prefill".into(), 2)]);
}

#[test]
fn the_straggler_is_the_rank_that_the_others_wait_for() {
    let stragglers = |python_ms: [u64; 3]| {
        let mut program = Program::new();
        for (rank, python_ms) in (0..).zip(python_ms) {
            program.script.start_process(ProcessInfo { rank: Some(rank), ..Default::default() });
            let (python, blocked) = (python_ms * MS, (10 - python_ms) * MS);
            program.repeat(5, |p| p.launch([1]).sleep(python).launch([2]).sync(3, blocked));
        }
        program
            .rows()
            .iter()
            .filter(|row| row.straggler)
            .filter_map(|row| row.rank)
            .collect::<Vec<_>>()
    };
    assert_eq!((stragglers([2, 8, 3]), stragglers([5, 6, 5])), (vec![1], vec![]));
}
