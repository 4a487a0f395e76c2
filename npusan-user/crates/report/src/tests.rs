use npusan_activity::{Frame, Guards, Kind, LaunchKind, Mode, Origin};
use npusan_observe::values::Values;
use npusan_testing::checked_in;
use npusan_testing::recording::{decode, encode};

use super::finding::Action::{self, InsertAfter, InsertBefore, Replace};
use super::fixture::*;
use super::*;
use crate::analysis::Settings;

const X: u64 = 0x1000;
const HOSTILE: &str = "</pre></svg><script>document.title='owned'</script><img src=/x onerror=a()>\"'&\x1b[2J\n\u{9b}\u{202e}";

fn only_finding(program: &Program) -> Finding {
    let [finding] = program.report().findings.try_into().expect("one finding");
    finding
}

#[track_caller]
fn assert_fix(program: &Program, action: Action, line: u32, code: &str) {
    let finding = only_finding(program);
    let shown = text::finding(&finding, false);
    let edit = finding.fix.edit.unwrap_or_else(|| panic!("no edit in\n{shown}"));
    assert_eq!((edit.action, edit.at.unwrap().line, &*edit.code), (action, line, code), "{shown}");
}

/// `x` belongs to the main stream, which writes it at line 11.
fn written() -> Program {
    let mut program = Program::new();
    program.at(10, "x = torch.ones(4, 64)").alloc(X, MAIN);
    program.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, X);
    program
}

fn read_aside(program: &mut Program) -> &mut Program {
    program.at(20, "y = x + 1").read("aclnnAdds", SIDE, X)
}

/// Standard error, the JSON, the JSON lines and the page.
fn every_format(program: &Program) -> [String; 4] {
    let [json, lines, html] = std::array::from_fn(|_| Buffer::default());
    let (json_lines, values) = (lines.output(), Some(Values::new(None)));
    let to = destinations([
        ("json", json.output()),
        ("json-lines", json_lines),
        ("html", html.output()),
    ]);
    let (analysis, printed) = program.analyse(Settings { values, ..Default::default() }, to);
    analysis.finish().unwrap();
    [printed, json, lines, html].map(|buffer| buffer.text())
}

#[test]
fn the_text_matches_its_snapshot() {
    let [printed, ..] = every_format(&Program::tour(""));
    let snapshot = String::from_utf8(checked_in("tour.txt", printed.as_bytes())).unwrap();
    assert!(printed == snapshot, "NPUSAN_UPDATE_SNAPSHOTS=1 accepts this:\n{printed}");
}

/// The tests of the page and of the schema replay these.
#[test]
fn the_recorded_tours_are_current() {
    for (name, suffix) in [("tour.npusan", ""), ("hostile.npusan", HOSTILE)] {
        let activities = Program::tour(suffix).activities;
        assert!(decode(&checked_in(name, &encode([&activities[..]]))).0 == activities, "{name}");
    }
}

#[test]
fn hostile_text_stays_text() {
    let [printed, json, lines, html] = every_format(&Program::tour(HOSTILE));
    let unescaped = serde_json::from_str::<serde_json::Value>(&json).unwrap().to_string();
    for output in [&printed, &json, &lines, &html, &unescaped] {
        assert!(output.contains("u{1b}[2J"));
        assert!(!output.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'));
        assert!(!output.contains("[2J\n") && !output.contains("\\u001b"));
    }
    for output in [&json, &lines, &html] {
        assert!(!output.contains("<script") && !output.contains("<img"));
    }
    assert!(unescaped.contains(r#""function":"<module>""#));
}

#[test]
fn colour_changes_nothing_else() {
    let report = Program::tour("").report();
    let render = |color| {
        let findings = report.findings.iter().map(|finding| text::finding(finding, color));
        findings.collect::<String>() + &text::summary(&report, color)
    };
    let colored = render(true);
    let plain: String =
        colored.split('\x1b').filter_map(|part| Some(part.split_once('m')?.1)).collect();
    assert!(colored.starts_with("\x1b[1;31merror["));
    assert_eq!(plain, render(false));
}

#[test]
fn the_json_has_the_contracts_fields() {
    let json = serde_json::to_value(Program::new().race(X).report()).unwrap();
    let (finding, access) = (&json["findings"][0], &json["findings"][0]["accesses"][0]);
    assert_eq!((&json["schema"], &finding["count"]), (&1.into(), &1.into()));
    assert_eq!((&finding["kind"], &finding["pids"]), (&"data_race".into(), &[4000].into()));
    let [op, mode, stream] = ["op", "mode", "stream"].map(|key| access[key].as_str().unwrap());
    assert_eq!((op, mode, stream), ("aclnnInplaceAdds", "write", "0x55d0c0"));
    let frame = &access["stack"][0];
    assert_eq!((&frame["file"], &frame["line"]), (&"/srv/app/serve.py".into(), &11.into()));
    assert_eq!(frame["function"], "step");
    let coverage =
        ["launches", "checked", "lost_records"].map(|key| json["coverage"][key].as_u64());
    assert_eq!(coverage, [Some(2), Some(2), Some(0)]);
}

#[test]
fn the_same_lines_by_other_callers_or_in_the_other_order_are_one_finding() {
    let mut program = Program::new();
    for caller in 1..4 {
        let at =
            |line| vec![frame("a.py", line, "f", "x.add_(1)"), frame("b.py", caller, "g", "f()")];
        program.stack(at(1)).write("aclnnAdd", MAIN, X).stack(at(2)).write("aclnnMul", SIDE, X);
    }
    assert!(only_finding(&program).count >= 3);
}

#[test]
fn the_overlap_is_given_in_each_tensors_items() {
    let mut program = Program::new();
    program.alloc(X, MAIN);
    for (stream, start) in [(MAIN, X), (SIDE, X + 16)] {
        let slice = access(Mode::Write, start, &[8]);
        program.launch(LaunchKind::Operator, "aclnnAdd", stream, Some(slice), None);
    }
    assert_eq!(
        only_finding(&program).overlap.description,
        "bytes 16..32 of a 1,024-byte block, items 4..8 of (1), items 0..4 of (2)"
    );
}

#[test]
fn a_race_gets_a_wait_with_neutral_names() {
    let code = "torch.npu.current_stream().wait_stream(<stream 0>)";
    assert_fix(read_aside(&mut written()), InsertBefore, 20, code);
}

#[test]
fn a_reversed_wait_gets_its_opposite() {
    let mut program = written();
    read_aside(program.at(12, "main.wait_stream(self.side)").wait_stream(MAIN, SIDE));
    assert_fix(&program, InsertBefore, 20, "self.side.wait_stream(main)");
    assert!(only_finding(&program).why.contains("the wrong way round"));
}

#[test]
fn names_from_another_function_are_not_used() {
    let mut program = written();
    program.stack(vec![frame("/srv/app/serve.py", 5, "join", "a.wait_stream(b)")]);
    read_aside(program.wait_stream(MAIN, SIDE));
    assert_fix(&program, InsertBefore, 20, "torch.npu.current_stream().wait_stream(<stream 0>)");
}

#[test]
fn a_stream_that_waits_for_itself_is_mended_there() {
    let mut program = written();
    program.at(12, "side.wait_stream(torch.npu.current_stream())").wait_stream(SIDE, SIDE);
    assert_fix(read_aside(&mut program), Replace, 12, "side.wait_stream(<stream 0>)");
    assert!(only_finding(&program).why.contains("current_stream() is the new one"));
}

#[test]
fn an_early_record_is_moved() {
    let mut program = Program::new();
    let event = program.at(10, "ready.record()").record(MAIN);
    program.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, X);
    program.at(12, "side.wait_event(ready)").push(Kind::Wait { event, stream: SIDE });
    assert_fix(read_aside(&mut program), InsertAfter, 11, "ready.record()");
}

#[test]
fn an_early_wait_stream_is_repeated() {
    let mut program = Program::new();
    program.at(9, "x.zero_()").write("aclnnInplaceZero", MAIN, X);
    program.at(10, "side.wait_stream(main)").wait_stream(SIDE, MAIN);
    program.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, X);
    assert_fix(read_aside(&mut program), InsertBefore, 20, "side.wait_stream(main)");
}

#[test]
fn a_missing_record_stream_names_the_tensor_and_the_stream() {
    assert_fix(Program::new().sampler(X), InsertBefore, 43, "noise.record_stream(main)");
}

#[test]
fn a_tensor_that_the_line_does_not_name_is_left_unnamed() {
    let mut program = written();
    program.synchronize().at(20, "parts[0] + 1").read("aclnnAdds", SIDE, X);
    program.at(21, "del parts").free(X, MAIN).write("aclnnMul", MAIN, 2 * X);
    assert_fix(&program, InsertBefore, 20, "<tensor>.record_stream(torch.npu.current_stream())");
}

#[test]
fn a_variable_that_may_be_a_tuple_is_only_a_hint() {
    let mut program = Program::new();
    program.at(10, "best = logits.topk(2)").alloc(X, MAIN);
    program.at(20, "send(best)").read("aclnnAdds", SIDE, X).at(21, "del best").free(X, MAIN);
    program.write("aclnnMul", MAIN, 2 * X);
    assert_fix(&program, InsertBefore, 20, "<tensor>.record_stream(torch.npu.current_stream())");
    assert!(only_finding(&program).fix.message.contains("serve.py:10, perhaps `best` or a part"));
}

#[test]
fn a_copy_that_is_given_its_stream_is_not_on_the_current_one() {
    let cases = [
        ("out.copy_(x, non_blocking=True)", "torch.npu.current_stream()"),
        ("acl.rt.memcpy_async(to, n, x, n, 2, handle)", "<stream 1>"),
        ("acl.rt.memcpy_async(to, n, x, n, 2, self.side.npu_stream)", "self.side"),
    ];
    for (source, waiter) in cases {
        let (mut program, read) = (written(), Some(access(Mode::Read, X, &[4])));
        program.at(20, source).launch(LaunchKind::Copy, "aclrtMemcpyAsync", SIDE, read, None);
        assert_fix(&program, InsertBefore, 20, &format!("{waiter}.wait_stream(<stream 0>)"));
    }
}

#[test]
fn a_library_that_switches_streams_hides_which_one_is_current() {
    let mut program = written();
    let fsdp = frame("/venv/site-packages/torch/distributed/fsdp/gather.py", 7, "gather", "x + 1");
    program.stack(vec![fsdp, frame("train.py", 20, "step", "model(batch)")]);
    let code = "<stream 1>.wait_stream(<stream 0>)";
    assert_fix(program.read("aclnnAdds", SIDE, X), InsertBefore, 20, code);
}

#[test]
fn a_graphs_stream_is_the_one_that_replays_it() {
    let mut program = Program::new();
    read_aside(program.capture(X, 1).replay(1));
    let message = only_finding(&program).fix.message;
    assert!(message.ends_with("<stream 0> is the one that replays graph 1 at serve.py:64"));
}

#[test]
fn every_test_that_hits_a_bug_is_named() {
    let mut program = Program::new();
    let pytest = frame("/venv/site-packages/_pytest/python.py", 157, "pytest_pyfunc_call", "");
    for (test, address) in [("test_a", X), ("test_b", X + 0x1000)] {
        for (line, stream) in [(1, MAIN), (2, SIDE)] {
            let (own, test) = (frame("a.py", line, "f", "x"), frame("t.py", 9, test, "f()"));
            let decorator = frame("utils.py", 3, "wrapper", "return test()");
            program.stack(vec![own, test, decorator, pytest.clone()]);
            program.write("aclnnAdd", stream, address);
        }
    }
    assert_eq!(only_finding(&program).tests, ["test_a in t.py", "test_b in t.py"]);
    assert!(only_finding(Program::new().race(X)).tests.is_empty());
}

#[test]
fn record_stream_on_the_owner_is_mended_there() {
    // Above the wait, `side` may have no value yet.
    for (recorded, action, fixed) in [(14, Replace, 14), (12, InsertBefore, 20)] {
        let mut program = written();
        program.at(13, "side.wait_stream(main)").wait_stream(SIDE, MAIN);
        program.at(recorded, "x.record_stream(main)");
        read_aside(program.push(Kind::RecordStream { address: X, stream: Some(MAIN) }));
        program.at(21, "del x").free(X, MAIN).write("aclnnMul", MAIN, 2 * X);
        assert_fix(&program, action, fixed, "x.record_stream(side)");
    }
}

#[test]
fn a_collective_is_awaited_by_its_handle() {
    let mut program = Program::new();
    program.at(5, "work = dist.all_reduce(x, async_op=True)");
    program.launch(
        LaunchKind::Collective,
        "HcclAllReduce",
        SIDE,
        Some(access(Mode::Write, X, &[4])),
        None,
    );
    assert_fix(program.at(6, "x + 1").read("aclnnAdds", MAIN, X), InsertBefore, 6, "<work>.wait()");
}

#[test]
fn a_race_with_a_graph_is_mended_at_its_replay() {
    let mut program = Program::new();
    read_aside(program.capture(X, 1)).replay(1);
    assert_fix(&program, InsertBefore, 64, "torch.npu.current_stream().wait_stream(<stream 1>)");
}

#[test]
fn a_program_without_python_gets_a_fix_in_c() {
    let native = Frame { native: true, source: None, ..frame("/srv/infer", 0, "main", "") };
    let (mut program, block) = (Program::new(), block(X, Origin::Device));
    program.stack(vec![native]).push(Kind::Alloc(block)).write("aclnnAdd", MAIN, X);
    program.push(Kind::Free { block, guards: Guards::Known(Default::default()) });
    assert_fix(&program, InsertBefore, 0, "aclrtSynchronizeStream(<stream 0>);");
    let headline = only_finding(&program).headline;
    assert_eq!(headline, "memory is freed while aclnnAdd on stream 0 may still be writing it");
}

#[test]
fn a_failed_call_lists_unfinished_launches_within_a_cap() {
    let mut program = written();
    program.synchronize();
    for line in (100..130).chain([129]) {
        program.at(line, "table[ids]").read("aclnnIndex", MAIN, X);
    }
    for line in 200..220 {
        program.at(line, "stream.synchronize()").fail(MAIN).fail(MAIN);
    }
    let report = program.report();
    assert_eq!((report.failures.len(), report.failures_omitted), (16, 8));
    let failure = &report.failures[0];
    assert_eq!((failure.count, failure.pending.len(), failure.pending_omitted), (2, 20, 10));
    let latest = &failure.pending[0];
    assert_eq!((latest.site.brief().unwrap().as_str(), latest.count), ("serve.py:129", 2));
    assert_eq!(report.verdict, Verdict::Clean);
}

#[test]
fn a_warning_becomes_part_of_a_finding_at_the_same_lines() {
    for proved in [[false, true], [true, false]] {
        let mut program = Program::new();
        for is_proved in proved {
            let mode = if is_proved { Mode::Read } else { Mode::Unknown };
            program.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, 0x1000);
            program.at(13, "y = x + 1");
            program.launch(
                LaunchKind::Operator,
                "aclnnAdds",
                SIDE,
                Some(access(mode, 0x1000, &[4])),
                None,
            );
            program.synchronize();
        }
        let report = program.report();
        assert_eq!((report.warnings.len(), report.doubts.len()), (0, 0));
        assert_eq!((report.findings[0].count, report.findings[0].uncertainty), (2, None));
    }
}

#[test]
fn the_warnings_of_a_group_become_findings_one_by_one() {
    let report = |proved: &[u32]| {
        let mut program = Program::new();
        for (mode, readers) in [(Mode::Unknown, &[13, 14][..]), (Mode::Read, proved)] {
            program.at(11, "x.add_(1)").write("aclnnInplaceAdds", MAIN, 0x1000);
            for &line in readers {
                let read = Some(access(mode, 0x1000, &[4]));
                program.at(line, "x + 1").launch(LaunchKind::Operator, "Add", SIDE, read, None);
            }
            program.synchronize();
        }
        let report = program.report();
        [report.findings, report.warnings]
            .map(|all| all.iter().map(|it| (it.id, it.related.len())).collect::<Vec<_>>())
    };
    assert_eq!(report(&[]), [vec![], vec![(1, 1)]]);
    assert_eq!(report(&[13]), [vec![(1, 0)], vec![(1, 0)]]);
    assert_eq!(report(&[14]), [vec![(1, 0)], vec![(1, 0)]]);
    assert_eq!(report(&[13, 14]), [vec![(1, 1)], vec![]]);
}
