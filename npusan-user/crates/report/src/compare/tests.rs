use npusan_activity::{Cut, Kind, Metric};
use serde_json::{Value, json};

use super::*;
use crate::fixture::{MAIN, Program, SIDE};

fn input(program: &Program) -> Input {
    Input::from_report(&program.report()).unwrap()
}

/// Each race is at two lines of its own, with these numbers and this text.
fn races(lines: &[(u32, &str)]) -> Program {
    let mut program = Program::new();
    program.read("aclnnAdd", MAIN, 0x100);
    for (&(line, name), address) in lines.iter().zip((0x1000..).step_by(0x1000)) {
        program.at(line, &format!("{name}.add_(1)")).write("aclnnAdd", MAIN, address);
        program.at(line + 1, &format!("{name} + 1")).read("aclnnMul", SIDE, address).synchronize();
    }
    program
}

fn counts(before: &[(u32, &str)], after: &[(u32, &str)]) -> ([usize; 3], Verdict) {
    let (before, after) = (input(&races(before)), input(&races(after)));
    let Comparison { findings, verdict, .. } = Comparison::new(&before, &after, &[]);
    ([findings.new.len(), findings.fixed.len(), findings.same.len()], verdict)
}

#[test]
fn a_finding_stays_the_same_when_its_lines_move_or_are_edited() {
    assert_eq!(counts(&[(10, "x")], &[(10, "x")]), ([0, 0, 1], Verdict::Clean));
    assert_eq!(counts(&[(10, "x")], &[(50, "x")]), ([0, 0, 1], Verdict::Clean));
    assert_eq!(counts(&[(10, "x")], &[(10, "y")]), ([0, 0, 1], Verdict::Clean));
    assert_eq!(counts(&[(10, "x")], &[(50, "y")]), ([1, 1, 0], Verdict::Findings));
    assert_eq!(counts(&[(10, "x")], &[]), ([0, 1, 0], Verdict::Clean));
}

#[test]
fn a_copy_of_a_known_bug_is_new() {
    assert_eq!(counts(&[(10, "x")], &[(10, "x"), (50, "x")]), ([1, 0, 1], Verdict::Findings));
}

#[test]
fn a_run_that_saw_less_proves_no_fix() {
    let (before, mut lossy) = (input(&races(&[(10, "x")])), races(&[]));
    let lossy = input(lossy.push(Kind::Cut(Cut::Loss(3))));
    assert_eq!(Comparison::new(&before, &lossy, &[]).verdict, Verdict::Incomplete);
    assert_eq!(Comparison::new(&lossy, &lossy, &[]).verdict, Verdict::Clean);
    assert_eq!(Comparison::new(&before, &lossy, &[DoubtKind::LostRecords]).verdict, Verdict::Clean);
}

#[test]
fn only_a_time_beyond_the_noise_is_a_change() {
    let changes = |before, after| {
        let [before, after] = [before, after].map(|ns| {
            let mut program = Program::new();
            (0..20).for_each(|_| _ = program.timing(Metric::Copy, "aclrtMemcpy", ns, 0));
            input(&program)
        });
        Comparison::new(&before, &after, &[]).changes.len()
    };
    assert_eq!([changes(1_000_000, 3_000_000), changes(3_000_000, 1_000_000)], [1, 1]);
    assert_eq!([changes(1_000_000, 1_500_000), changes(5_000, 50_000)], [0, 0]);
}

#[test]
fn steps_and_memory_are_compared() {
    let report = |p50: u64, peak: u64| {
        let stack = json!([{"file": "a.py", "line": 3, "function": "f"}]);
        let step = json!({"name": "decode", "count": 50, "p10_ns": p50 - 9, "p50_ns": p50, "p90_ns": p50 + 9});
        let memory = json!({"peak_bytes": peak, "stack": stack});
        let report = json!({"schema": 1, "findings": [], "steps": [step], "memory": [memory]});
        Input::from_json(report.to_string().as_bytes()).unwrap()
    };
    let (before, after) = (report(10_000_000, 1 << 20), report(15_000_000, 9 << 20));
    let text = Comparison::new(&before, &after, &[]).text(false);
    assert!(text.contains("decode  median time   10.0 ms   15.0 ms  1.50×"), "{text}");
    assert!(text.contains("a.py:3  peak         1.00 MiB  9.00 MiB  9.00×"), "{text}");
    let after = report(11_000_000, (1 << 20) + 4096);
    assert_eq!(Comparison::new(&before, &after, &[]).text(false), "npusan: no change\n");
}

#[test]
fn workers_without_ranks_are_compared() {
    let report = |times: [u64; 2]| {
        let steps =
            times.map(|ms| json!({"name": "decode", "count": 50, "p50_ns": ms * 1_000_000}));
        let report = json!({"schema": 1, "findings": [], "steps": steps});
        Input::from_json(report.to_string().as_bytes()).unwrap()
    };
    let changes =
        |before, after| Comparison::new(&report(before), &report(after), &[]).changes.len();
    assert_eq!([changes([10, 10], [100, 10]), changes([10, 50], [50, 10])], [1, 0]);
}

#[test]
fn two_runs_that_were_not_checked_are_not_clean() {
    for kind in [DoubtKind::CheckOff, DoubtKind::CommandFailed] {
        let report = json!({"schema": 1, "findings": [], "doubts": [{"kind": kind.name()}]});
        let run = Input::from_json(report.to_string().as_bytes()).unwrap();
        assert_eq!(Comparison::new(&run, &run, &[]).verdict, Verdict::Incomplete);
        assert_eq!(Comparison::new(&run, &run, &[kind]).verdict, Verdict::Clean);
    }
}

#[test]
fn a_report_is_read_however_a_shell_saved_it() {
    let json = serde_json::to_string_pretty(&races(&[(10, "x")]).report()).unwrap();
    let utf16: Vec<_> =
        "\u{feff}".encode_utf16().chain(json.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{}", json.replace('\n', "\r\n")).into_bytes(), utf16] {
        assert_eq!(Input::from_json(&bytes).unwrap().findings.len(), 1);
    }
    let error =
        |value: Value| Input::from_json(value.to_string().as_bytes()).err().unwrap().to_string();
    assert!(error(json!({"schema": 2})).contains("newer npusan"));
    assert!(error(json!([])).contains("neither a recording nor a report"));
}

#[test]
fn the_text_of_a_report_stays_text() {
    let finding = json!({"kind": "\x1b[2J", "accesses": [{"op": "\n", "stack": []}]});
    let report = json!({"schema": 1, "findings": [finding], "doubts": [{"kind": "\x1b"}]});
    let input = Input::from_json(report.to_string().as_bytes()).unwrap();
    let text = Comparison::new(&input, &input, &[]).text(false);
    assert!(text.contains(r"\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}

#[test]
fn an_old_warning_does_not_hide_a_new_one() {
    let report = |files: &[&str]| {
        let warning = |file| {
            let stack = json!([{"file": file, "line": 3, "function": "f"}]);
            json!({"kind": "data_race", "accesses": [{"op": "aclnnAdd", "stack": stack}]})
        };
        let (warnings, doubts) =
            (Vec::from_iter(files.iter().map(warning)), [json!({"kind": "warning"})]);
        let report = json!({"schema": 1, "findings": [], "warnings": warnings, "doubts": doubts});
        Input::from_json(report.to_string().as_bytes()).unwrap()
    };
    let (one, two) = (report(&["a.py"]), report(&["a.py", "b.py"]));
    assert_eq!(Comparison::new(&one, &two, &[]).verdict, Verdict::Incomplete);
    assert_eq!(Comparison::new(&one, &two, &[DoubtKind::Warning]).verdict, Verdict::Clean);
    assert_eq!(Comparison::new(&two, &one, &[]).verdict, Verdict::Clean);
}
