use std::io::{self, ErrorKind, Write};

use npusan_activity::recording::Ending;
use npusan_activity::{Blindness, Check, Cut, Gap, Metric, ProcessInfo};
use npusan_testing::recording::decode;

use npusan_activity::LaunchKind;

use super::*;
use crate::fixture::{Buffer, MAIN, Program, destinations};

struct Failing(ErrorKind);

impl Write for Failing {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(self.0.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn failing(kind: ErrorKind) -> Option<Output> {
    Some(Output { name: "out".to_owned(), writer: Box::new(Failing(kind)) })
}

fn racy() -> Program {
    let mut program = Program::new();
    program.race(0x1000);
    program
}

fn exit_code(latency_only: bool, steps: impl FnOnce(&mut Program) -> &mut Program) -> u8 {
    let settings = Settings { latency_only, ..Settings::default() };
    let (analysis, _) = steps(&mut Program::new()).analyse(settings, Destinations::default());
    analysis.finish().unwrap().exit_code()
}

fn blind(check: Check, off: bool) -> Kind {
    Kind::Blind(Box::new(Blindness { check, off, why: "a reason".into() }))
}

#[test]
fn exit_codes_follow_the_contract() {
    let after_a_launch = |kind| exit_code(false, |p| p.read("aclnnAdd", MAIN, 0x1000).push(kind));
    assert_eq!(after_a_launch(Kind::End { exited: true }), 0);
    assert_eq!(after_a_launch(Kind::Cut(Cut::Window { unobserved_ns: 5 })), 0);
    assert_eq!(after_a_launch(blind(Check::Stacks, true)), 0);
    assert_eq!(after_a_launch(blind(Check::Lifetimes, false)), 67);
    assert_eq!(after_a_launch(blind(Check::Lifetimes, true)), 67);
    assert_eq!(after_a_launch(blind(Check::Races, true)), 67);
    assert_eq!(after_a_launch(Kind::Cut(Cut::Loss(1))), 67);
    assert_eq!(exit_code(false, |p| p), 67);
    let unknown = Some(Gap::UnknownOperator);
    assert_eq!(exit_code(false, |p| p.launch(LaunchKind::Operator, "x", MAIN, None, unknown)), 67);
    assert_eq!(exit_code(false, |p| p.race(0x1000)), 66);
    assert_eq!(exit_code(false, |p| p.race(0x1000).push(Kind::Cut(Cut::Loss(1)))), 66);
}

#[test]
fn latency_alone_is_clean_if_anything_was_timed_and_nothing_lost() {
    let timed =
        |kind| exit_code(true, |p| p.race(0x1000).timing(Metric::Launch, "x", 5, 0).push(kind));
    assert_eq!(timed(blind(Check::Races, true)), 0);
    assert_eq!(timed(Kind::Cut(Cut::Loss(1))), 67);
    assert_eq!(exit_code(true, |p| p), 67);
}

#[test]
fn one_bug_in_many_ranks_at_any_address_is_told_once() {
    let mut program = Program::new();
    for rank in 0..16 {
        program.process(ProcessInfo { pid: 500 + rank, rank: Some(rank), ..Default::default() });
        program.race(0x1000).race(0x9000);
    }
    let lines = Buffer::default();
    let to = destinations([("json-lines", lines.output())]);
    let (analysis, printed) = program.analyse(Settings::default(), to);
    assert_eq!(printed.text().matches("error[data_race]").count(), 1);
    assert_eq!(lines.text().lines().count(), 1);
    let [finding] = &analysis.report().findings[..] else { panic!("not one finding") };
    assert_eq!((finding.count, finding.pids.len()), (32, 16));
    assert_eq!(finding.ranks, Vec::from_iter(0..16));
    analysis.finish().unwrap();
    assert_eq!(printed.text().matches("error[data_race]").count(), 1);
    assert!(printed.text().contains("500-515  0-15"), "{}", printed.text());
}

#[test]
fn quiet_holds_findings_back_but_not_their_json_lines() {
    let lines = Buffer::default();
    let to = destinations([("json-lines", lines.output())]);
    let (mut analysis, printed) = Program::default().analyse(Settings::default(), to);
    analysis.quiet();
    racy().activities.iter().for_each(|activity| analysis.activity(activity));
    assert_eq!((printed.text().len(), lines.text().lines().count()), (0, 1));
    analysis.finish().unwrap();
    assert_eq!(printed.text().matches("error[data_race]").count(), 1);
}

#[test]
fn a_replay_gives_what_the_live_run_gave() {
    let outputs = |program: &Program| {
        let (json, record) = (Buffer::default(), Buffer::default());
        let to = destinations([("json", json.output()), ("record", record.output())]);
        let (analysis, printed) = program.analyse(Settings::default(), to);
        analysis.finish().unwrap();
        (json.text(), printed.text(), record.bytes())
    };
    let live = outputs(&Program::tour("\x1b"));
    let (mut replayed, (activities, ending)) = (Program::default(), decode(&live.2));
    replayed.activities = activities;
    assert_eq!(ending.unwrap(), Ending::Whole);
    assert!(outputs(&replayed) == live);
}

#[test]
fn a_crash_leaves_what_was_seen_a_second_before() {
    let (program, record) = (racy(), Buffer::default());
    let to = destinations([("record", record.output())]);
    let (mut analysis, _) = program.analyse(Settings::default(), to);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(analysis.tick().is_continue());
    let (activities, ending) = decode(&record.bytes());
    assert_eq!(activities, program.activities);
    assert!(matches!(ending, Ok(Ending::CutAt(_))));
}

#[test]
fn a_recording_cut_short_is_not_clean() {
    let mut program = Program::new();
    program.read("aclnnAdd", MAIN, 0x1000);
    let (mut analysis, printed) = program.analyse(Settings::default(), Destinations::default());
    analysis.cut_short();
    assert_eq!(analysis.finish().unwrap(), Verdict::Incomplete);
    assert!(printed.text().ends_with("no findings; incomplete: the recording is cut short\n"));
}

#[test]
fn a_full_disk_stops_only_its_own_output() {
    let (full, html) = (|| failing(ErrorKind::StorageFull), Buffer::default());
    let to = destinations([("json", full()), ("json-lines", full()), ("html", html.output())]);
    let (mut analysis, printed) = racy().analyse(Settings::default(), to);
    assert!(analysis.tick().is_continue() && analysis.tick().is_continue());
    assert_eq!(printed.text().matches("npusan: cannot write out").count(), 1);
    assert_eq!(analysis.finish().unwrap_err().to_string().matches("cannot write out").count(), 2);
    assert!(html.text().ends_with("</html>\n"));
    assert!(printed.text().ends_with("npusan: 1 finding\n"));
}

#[test]
fn a_closed_pipe_ends_the_run_only_if_no_output_is_left() {
    for json in [Buffer::default().output(), None] {
        let carries_on = json.is_some();
        let to = destinations([("json", json), ("json-lines", failing(ErrorKind::BrokenPipe))]);
        let console = Console::new(Failing(ErrorKind::BrokenPipe), false);
        let mut analysis = Analysis::new(Settings::default(), to, console).unwrap();
        racy().activities.iter().for_each(|activity| analysis.activity(activity));
        assert_eq!(analysis.tick().is_continue(), carries_on);
        assert_eq!(analysis.finish().unwrap(), Verdict::Findings);
    }
}

#[test]
fn sampling_gives_the_share_of_time_observed() {
    let mut program = Program::new();
    let start = program.activities[1].time;
    program.time += 900_000;
    program.push(Kind::Cut(Cut::Window { unobserved_ns: 900_000 })).read("aclnnAdd", MAIN, 0x1000);
    program.time = start + 1_000_000 - 1000;
    program.push(Kind::End { exited: false });
    let (analysis, printed) = program.analyse(Settings::default(), Destinations::default());
    analysis.finish().unwrap();
    assert!(printed.text().contains("10.0% of the time observed"), "{}", printed.text());
}
