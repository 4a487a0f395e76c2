use npusan_activity::{Asker, Block, Cut, EventId, Guards, Holdings, Metric, Origin, Scope, Span};

use super::*;
use crate::script::{MAIN, SIDE, Script};
use crate::steps::Steps;

const ID: ProcessId = ProcessId(1);
const POOL: Origin = Origin::Pool { owner: MAIN };

fn block(start: u64, len: u64, origin: Origin) -> Block {
    Block { span: Span { start, len }, origin, device: None }
}

fn free(start: u64, len: u64) -> Kind {
    Kind::Free { block: block(start, len, POOL), guards: Guards::Known(Default::default()) }
}

/// Each row's line, live bytes, peak and growth.
fn play(script: &Script) -> (Holders, Vec<(u32, u64, u64, u64)>) {
    let (mut holders, mut steps) = (Holders::default(), Steps::default());
    let catalog = script.play(|activity, catalog| {
        holders.observe(activity, catalog);
        steps.observe(activity, catalog);
    });
    let row = |Row { holder, growth_per_step, .. }| {
        let line = catalog.culprit(holder.line).map_or(0, |frame| frame.line);
        (line, holder.live_bytes, holder.peak_bytes, growth_per_step)
    };
    let rows = holders.rows(&steps.summary(&catalog).periods).into_iter().map(row).collect();
    (holders, rows)
}

#[test]
fn only_the_line_that_keeps_its_blocks_grows() {
    let mut script = Script::new();
    script.at(1).push(Kind::Alloc(block(0, 1 << 20, Origin::Device)));
    script.push(Kind::Alloc(block(0, 500, POOL)));
    let [launch, temporary, leak] = [2, 3, 4].map(|line| script.at(line).stack);
    for step in 1..=30 {
        script.stack = launch;
        script.timing(Metric::Launch, "add", 5);
        for (stack, start, len) in [(temporary, 600, 50), (leak, step * 1000, 100)] {
            script.stack = stack;
            script.push(Kind::Alloc(block(start, len, POOL)));
        }
        script.push(free(600, 50));
        script.timing(Metric::Sync, "sync", 5);
    }
    script.push(Kind::ShuttingDown);
    script.push(free(1000, 100));
    let (holders, rows) = play(&script);
    assert_eq!(rows, [(4, 3000, 3000, 100), (1, 500, 500, 0), (3, 0, 50, 0)]);
    let (reserved_bytes, older_bytes) = (Some(1 << 20), Some(0));
    let figures = Figures { allocated_bytes: 3500, peak_bytes: 3550, reserved_bytes, older_bytes };
    assert_eq!(holders.figures(ID).unwrap().0, figures);
}

#[test]
fn a_block_that_changed_while_the_allocator_was_read_is_not_old() {
    let mut script = Script::new();
    script.push(Kind::Cut(Cut::Attach));
    script.at(1).push(Kind::Alloc(block(100, 1, POOL)));
    script.push(free(200, 2));
    let live = [(100, 1), (200, 2), (300, 4), (400, 8)].map(|(start, len)| Span { start, len });
    script.push(Kind::Holdings(Box::new(Holdings { live: live.into(), cached: 16 })));
    script.push(free(300, 4));
    let figures = play(&script).0.figures(ID).unwrap().0;
    assert_eq!(
        (figures.allocated_bytes, figures.older_bytes, figures.reserved_bytes),
        (9, Some(8), Some(31))
    );
}

#[test]
fn a_block_whose_free_may_have_been_missed_is_no_leak() {
    let mut script = Script::new();
    script.at(1).push(Kind::Alloc(block(100, 64, POOL)));
    script.push(Kind::Cut(Cut::Loss(1)));
    let (holders, rows) = play(&script);
    assert_eq!((rows, holders.figures(ID).unwrap().0.older_bytes), (vec![(1, 0, 64, 0)], None));
}

#[test]
fn a_shortage_lists_the_blocks_whose_events_are_not_done() {
    let mut script = Script::new();
    for (line, len) in [(1, 10), (2, 20), (4, 40)] {
        let (block, guards) = (block(len, len, POOL), Guards::Known([SIDE].into_iter().collect()));
        script.at(line).push(Kind::Alloc(block));
        script.push(Kind::Free { block, guards });
        script.push(Kind::Record { event: EventId(len), stream: SIDE });
    }
    for (event, done) in [(10, true), (20, false)] {
        script.push(Kind::SyncBegin(Scope::Event(EventId(event))));
        script.push(Kind::SyncEnd { done });
    }
    script.push(Kind::FrameworkQuery { event: EventId(40), asker: Asker::Allocator });
    script.at(3).push(Kind::OutOfMemory { bytes: 99 });
    let shortage = |script: &Script| play(script).0.shortage(ID).cloned().unwrap();
    let delayed: Vec<_> = shortage(&script).delayed.iter().map(|it| it.live_bytes).collect();
    assert_eq!((delayed, shortage(&script).recovered), (vec![20], false));
    script.push(Kind::Alloc(block(1000, 99, Origin::Device)));
    assert!(shortage(&script).recovered);
}
