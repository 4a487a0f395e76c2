use npusan_activity::{
    Kind, LaunchKind, Mode, Origin, Piece, ProcessInfo, Span, StreamId, WordChange,
};

use crate::analysis::{Destinations, Settings};
use crate::finding::Access;
use crate::fixture::{MAIN, Program, SIDE, access, block};
use crate::suppressions::{self, Suppressions};
use crate::{Report, text};

const X: u64 = 0x1000;
const Y: u64 = 0x2000;

/// The lines of each finding's pairs, with the leading pair first.
fn groups(report: &Report) -> Vec<Vec<Vec<u32>>> {
    let lines = |accesses: &[Access]| -> Vec<u32> {
        accesses.iter().map(|access| access.site.frame().unwrap().line).collect()
    };
    let findings = report.findings.iter();
    findings.map(|finding| finding.conflicts().map(|pair| lines(pair.accesses)).collect()).collect()
}

fn write(program: &mut Program, line: u32, stream: StreamId, address: u64) {
    program.at(line, "t.add_(1)").write("aclnnInplaceAdds", stream, address);
}

fn read(program: &mut Program, line: u32, stream: StreamId, address: u64) {
    program.at(line, &format!("t + {line}")).read("aclnnAdds", stream, address);
}

/// The main stream writes two tensors, and the side stream reads both without a wait.
fn two_pairs() -> Program {
    let mut program = Program::new();
    write(&mut program, 10, MAIN, X);
    write(&mut program, 11, MAIN, Y);
    read(&mut program, 20, SIDE, X);
    read(&mut program, 21, SIDE, Y);
    program
}

fn suppressed(program: &Program, rules: &str) -> Report {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rules).unwrap();
    let mut suppressions = Suppressions::default();
    suppressions.load(file.path()).unwrap();
    let settings = Settings { suppressions, ..Settings::default() };
    program.analyse(settings, Destinations::default()).0.report()
}

#[test]
fn one_missing_wait_is_one_finding_with_one_fix() {
    let (analysis, printed) = two_pairs().analyse(Settings::default(), Destinations::default());
    let report = analysis.report();
    assert_eq!(groups(&report), [[[10, 20], [11, 21]]]);
    assert!(text::finding(&report.findings[0], false).contains("serve.py:21"));
    analysis.finish().unwrap();
    assert_eq!(printed.text().matches("wait_stream").count(), 1);
    assert!(printed.text().contains("aclnnAdds at serve.py:21"), "{}", printed.text());
}

#[test]
fn work_issued_after_the_fix_needs_a_wait_of_its_own() {
    let mut program = Program::new();
    write(&mut program, 10, MAIN, X);
    read(&mut program, 11, SIDE, X);
    write(&mut program, 12, MAIN, Y);
    read(&mut program, 13, SIDE, Y);
    assert_eq!(groups(&program.report()), [[[10, 11]], [[12, 13]]]);
}

#[test]
fn a_wait_between_other_streams_cures_nothing() {
    for (writer, reader) in [(SIDE, MAIN), (MAIN, StreamId(2)), (StreamId(2), SIDE)] {
        let mut program = Program::new();
        write(&mut program, 10, MAIN, X);
        write(&mut program, 11, writer, Y);
        read(&mut program, 20, SIDE, X);
        read(&mut program, 21, reader, Y);
        assert_eq!(groups(&program.report()), [[[10, 20]], [[11, 21]]]);
    }
}

#[test]
fn a_pair_of_a_later_step_or_another_rank_joins_if_the_fixed_line_ran_before_it() {
    for (other_rank, fixed_line_runs) in [(false, true), (true, true), (false, false)] {
        let mut program = Program::new();
        write(&mut program, 10, MAIN, X);
        read(&mut program, 20, SIDE, X);
        program.synchronize();
        if other_rank {
            program.process(ProcessInfo { pid: 4001, ..ProcessInfo::default() });
        }
        write(&mut program, 11, MAIN, Y);
        if fixed_line_runs {
            read(&mut program, 20, SIDE, X);
        }
        read(&mut program, 21, SIDE, Y);
        assert_eq!(program.report().findings.len(), if fixed_line_runs { 1 } else { 2 });
    }
}

#[test]
fn pairs_that_share_only_their_first_access_get_a_wait_after_it() {
    let mut program = Program::new();
    for line in [20, 21] {
        write(&mut program, 10, SIDE, X);
        read(&mut program, line, MAIN, X);
        program.synchronize();
    }
    let (analysis, printed) = program.analyse(Settings::default(), Destinations::default());
    assert_eq!(groups(&analysis.report()), [[[10, 20], [10, 21]]]);
    analysis.finish().unwrap();
    let printed = printed.text();
    let (_, revised) = printed.split_once("all the conflicts of finding 1").unwrap();
    let code = "10 | t.add_(1)\n   + <stream 0>.wait_stream(torch.npu.current_stream())";
    assert!(revised.contains(code), "{revised}");
}

#[test]
fn the_programs_own_waits_pass_the_fix_on_to_a_third_stream() {
    const THIRD: StreamId = StreamId(2);
    for waits in [true, false] {
        let (mut before, mut after) = (Program::new(), Program::new());
        write(&mut before, 9, THIRD, Y);
        if waits {
            before.wait_stream(MAIN, THIRD);
        }
        write(&mut before, 10, MAIN, X);
        read(&mut before, 20, SIDE, X);
        read(&mut before, 21, SIDE, Y);

        write(&mut after, 9, MAIN, Y);
        write(&mut after, 10, MAIN, X);
        read(&mut after, 20, SIDE, X);
        if waits {
            after.wait_stream(THIRD, SIDE);
        }
        read(&mut after, 21, THIRD, Y);
        let counts = [before, after].map(|program| program.report().findings.len());
        assert_eq!(counts, if waits { [1, 1] } else { [2, 2] });
    }
}

#[test]
fn a_missing_join_takes_in_the_free_that_it_would_protect() {
    let mut program = Program::new();
    program.at(9, "x = torch.empty(4, 64)").alloc(X, MAIN);
    read(&mut program, 10, SIDE, X);
    write(&mut program, 11, SIDE, Y);
    read(&mut program, 20, MAIN, Y);
    program.at(21, "del x").free(X, MAIN);
    write(&mut program, 22, MAIN, 0x3000);
    assert_eq!(groups(&program.report()), [vec![vec![11, 20], vec![10]]]);
}

#[test]
fn a_collectives_handle_does_not_cover_a_later_collective() {
    let mut program = Program::new();
    for (line, address) in [(10, X), (11, Y)] {
        let all = Some(access(Mode::Write, address, &[4, 64]));
        program.at(line, "work = dist.all_reduce(t, async_op=True)");
        program.launch(LaunchKind::Collective, "HcclAllReduce", SIDE, all, None);
    }
    read(&mut program, 20, MAIN, X);
    read(&mut program, 21, MAIN, X);
    read(&mut program, 22, MAIN, Y);
    assert_eq!(groups(&program.report()), [vec![[10, 20], [10, 21]], vec![[11, 22]]]);
}

#[test]
fn the_uploads_of_one_step_share_an_event_after_the_last() {
    let mut program = Program::new();
    program.push(Kind::Alloc(block(X, Origin::Pinned))).push(Kind::Alloc(block(Y, Origin::Pinned)));
    for digest in [1, 2] {
        for (line, start) in [(10, X), (11, Y)] {
            let pieces = [Piece { span: Span { start, len: 64 }, digest }].into();
            program.at(line, "gpu.copy_(cpu, non_blocking=True)");
            program.push(Kind::Sample { stream: MAIN, pieces });
            let source = Some(access(Mode::Read, start, &[4, 64]));
            program.launch(LaunchKind::Copy, "aclrtMemcpyAsync", MAIN, source, None);
        }
    }
    let report = program.report();
    assert_eq!(groups(&report), [[[10, 10], [11, 11]]]);
    assert_eq!(report.findings[0].fix.edit.as_ref().unwrap().at.as_ref().unwrap().line, 11);
}

#[test]
fn a_watched_store_and_the_digest_that_it_changes_are_one_finding() {
    for watched_step in [1, 2] {
        let mut program = Program::new();
        program.push(Kind::Alloc(block(X, Origin::Pinned)));
        let name = program.name("a store");
        for digest in 0..3 {
            if digest == watched_step {
                let (word, change) = (Span { start: X, len: 8 }, WordChange::Changed);
                program.at(9, "cpu.fill_(step)");
                program.push(Kind::HostTouch { name, word, mode: Mode::Write, change });
            }
            let pieces = [Piece { span: Span { start: X, len: 64 }, digest }].into();
            program.at(10, "gpu.copy_(cpu, non_blocking=True)");
            program.push(Kind::Sample { stream: MAIN, pieces });
            let source = Some(access(Mode::Read, X, &[4, 64]));
            program.launch(LaunchKind::Copy, "aclrtMemcpyAsync", MAIN, source, None);
        }
        let sizes: Vec<_> = groups(&program.report()).iter().map(Vec::len).collect();
        assert_eq!(sizes, [2], "watched in step {watched_step}");
    }
}

#[test]
fn a_rule_for_one_pair_hides_no_other() {
    for (line, left) in [(20, [11, 21]), (21, [10, 20])] {
        let rule = format!("[[suppression]]\nline = {line}\nreason = 'known'");
        assert_eq!(groups(&suppressed(&two_pairs(), &rule)), [[left]]);
    }
}

#[test]
fn generated_rules_hide_every_pair() {
    let rules = suppressions::generate(&two_pairs().report().findings);
    assert!(suppressed(&two_pairs(), &rules).findings.is_empty(), "{rules}");
}

#[test]
fn one_line_that_uses_two_downloads_early_is_one_finding() {
    let mut program = Program::new();
    for (line, address) in [(10, X), (11, Y)] {
        program.at(line, "host.copy_(t)").write("aclrtMemcpyAsync", MAIN, address);
    }
    let name = program.name("a store");
    program.at(20, "clear(first, second)");
    for start in [X, Y] {
        let (word, change) = (Span { start, len: 8 }, WordChange::FirstHit);
        program.push(Kind::HostTouch { name, word, mode: Mode::Write, change });
    }
    assert_eq!(groups(&program.report()), [[[10, 20], [11, 20]]]);
}
