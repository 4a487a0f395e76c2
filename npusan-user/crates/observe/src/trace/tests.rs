use npusan_activity::{Dtype, GraphId, Mode};

use super::*;
use crate::script::{MAIN, SIDE, Script, bytes, tensor};

fn lines(script: &Script, filters: &[&str], whole_stacks: bool) -> Vec<String> {
    let filter = Filter(filters.iter().map(|text| pattern(text).unwrap()).collect());
    let mut trace = Trace::new(filter, whole_stacks);
    script.play(|activity, catalog| trace.observe(activity, catalog));
    trace.tick(true);
    let text = trace.ready();
    let (first, rest) = text.split_once('\n').unwrap();
    assert!(first.contains(" note    process 4000"), "{first}");
    rest.lines().map(str::to_owned).collect()
}

/// Without the time and the PID.
fn events(script: &Script, filters: &[&str]) -> Vec<String> {
    let rest = |line: String| line.splitn(3, ' ').last().unwrap().to_owned();
    lines(script, filters, false).into_iter().map(rest).collect()
}

#[test]
fn an_operator_has_a_start_and_a_finish() {
    let mut script = Script::new();
    script.at(41).range("decode", |script| {
        let accesses =
            [tensor(Mode::Read, 0x100, Dtype::Float16, &[2, 3]), bytes(Mode::Write, 0x200, 9)];
        let id = script.launch("aclnnAdd", SIDE, &accesses);
        script.timing_with(Metric::Queue, "aclnnAdd", 1000, |it| it.launch = id);
        script.timing_with(Metric::Launch, "aclnnAdd", 9100, |it| it.launch = id);
    });
    assert_eq!(
        lines(&script, &[], true),
        [
            "22:13:20.000040 4000 start   #1 aclnnAdd(read float16[2, 3] 0x100, write 9 bytes 0x200) \
             on stream 0xa1 in [decode] at serve.py:41",
            "    /app/serve.py:41 in step",
            "    /app/serve.py:1001 in main",
            "22:13:20.000069 4000 finish  #1 aclnnAdd = 0 <9.10 µs>",
        ]
    );
}

#[test]
fn a_finish_waits_for_its_start_but_not_for_ever() {
    let mut script = Script::new();
    script.timing_with(Metric::Launch, "orphan", 5, |it| (it.launch, it.result) = (9, None));
    script.timing_with(Metric::Launch, "a", 5, |it| it.launch = 1);
    script.capture(GraphId(1), |script| _ = script.launch("a", MAIN, &[]));
    assert_eq!(
        events(&script, &[]),
        ["capture #1 a on stream 0xa0", "finish  #1 a = 0 <5 ns>", "finish  #9 orphan = ? <5 ns>"]
    );
}

#[test]
fn a_filter_hides_operators_but_neither_errors_nor_gaps() {
    let mut script = Script::new();
    for name in ["aclnnAdd", "aclnnMatmul", "aclnnInplaceAdds"] {
        script.launch(name, MAIN, &[]);
    }
    script.timing(Metric::Sync, "aclrtSynchronizeStream", 5);
    let (call, meaning) = (script.name("aclrtFree"), script.name("bad pointer"));
    script.push(Kind::Failure { call, code: 107000, meaning, stream: None });
    script.push(Kind::Cut(Cut::Loss(2)));
    assert_eq!(
        events(&script, &["MATMUL", "*add"]),
        [
            "start   #1 aclnnAdd on stream 0xa0",
            "start   #2 aclnnMatmul on stream 0xa0",
            "error   aclrtFree = 107000 bad pointer",
            "gap     2 records lost"
        ]
    );
}

#[test]
fn a_sync_that_is_told_early_keeps_its_place_in_the_program() {
    let mut script = Script::new();
    let before = script.time;
    script.time += 5000;
    script.timing(Metric::Sync, "sync", 5);
    script.time = before;
    script.launch("a", MAIN, &[]);
    script.launch("b", MAIN, &[]);
    assert_eq!(
        events(&script, &[]),
        [
            "start   #1 a on stream 0xa0",
            "finish  sync = 0 <5 ns> on stream 0xa0",
            "start   #2 b on stream 0xa0"
        ]
    );
}
