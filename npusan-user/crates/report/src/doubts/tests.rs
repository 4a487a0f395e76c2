use npusan_activity::limit::Cost;
use npusan_activity::*;

use super::{DoubtKind, Verdict};
use crate::analysis::{Destinations, Settings};
use crate::fixture::{MAIN, Program, SIDE, access};

/// A correct program, and then something that gives a doubt of this kind.
fn doubtful(kind: DoubtKind) -> Program {
    let mut program = Program::new();
    program.at(1, "x.add_(1)").write("aclnnInplaceAdds", MAIN, 0x1000);
    program.at(2, "other()");
    match kind {
        DoubtKind::Warning => {
            let unknown = Some(access(Mode::Unknown, 0x1000, &[4]));
            program.launch(LaunchKind::Kernel, "k", SIDE, unknown, Some(Gap::UntypedArguments))
        }
        DoubtKind::LostRecords => program.push(Kind::Cut(Cut::Loss(3))),
        DoubtKind::CheckOff => {
            let blindness = Blindness { check: Check::Races, off: false, why: "a site".into() };
            program.push(Kind::Blind(Box::new(blindness)))
        }
        DoubtKind::OpaqueGraph => program.replay(9),
        DoubtKind::UncheckedLaunch => {
            program.launch(LaunchKind::Operator, "fused", SIDE, None, Some(Gap::UnknownOperator))
        }
        DoubtKind::Limit => {
            let overflow = Overflow { limit: "names".into(), cost: Cost::Hides, count: 2 };
            program.push(Kind::Overflow(Box::new(overflow)))
        }
        DoubtKind::UnwatchedProcess => {
            let (command, cause) = ("worker".into(), UnwatchedCause::NotFollowed);
            program.push(Kind::Unwatched(Box::new(Unwatched { pid: 7, command, cause })))
        }
        DoubtKind::CommandFailed => program.push(Kind::CommandFailed(CommandFailure::Signal(11))),
    };
    program
}

#[test]
fn each_doubt_changes_the_verdict_unless_it_is_allowed() {
    for kind in DoubtKind::ALL {
        let others = DoubtKind::ALL.into_iter().filter(|other| *other != kind).collect();
        for (allowed, verdict) in [(others, Verdict::Incomplete), (vec![kind], Verdict::Clean)] {
            let settings = Settings { allowed, ..Settings::default() };
            let (analysis, printed) = doubtful(kind).analyse(settings, Destinations::default());
            let listed: Vec<_> = analysis.report().doubts.iter().map(|doubt| doubt.kind).collect();
            assert_eq!(listed, [kind]);
            assert_eq!(analysis.finish().unwrap(), verdict, "{kind:?}");
            let text = printed.text();
            let before_verdict = text.lines().nth_back(1).unwrap();
            assert!(before_verdict.starts_with(&format!("  {}", kind.name())), "{text}");
        }
    }
}

#[test]
fn a_limit_that_costs_only_a_detail_is_no_doubt() {
    let mut program = Program::new();
    let overflow = Overflow { limit: "rows".into(), cost: Cost::Detail, count: 2 };
    program.write("aclnnInplaceAdds", MAIN, 0x1000).push(Kind::Overflow(Box::new(overflow)));
    assert_eq!(program.report().verdict, Verdict::Clean);
}

#[test]
fn no_share_is_given_beside_an_opaque_replay() {
    let mut program = doubtful(DoubtKind::OpaqueGraph);
    program.at(3, "y = x + 1").read("aclnnAdds", SIDE, 0x2000);
    let coverage = program.report().coverage;
    assert!(!coverage.sentences().concat().contains('%'), "{:?}", coverage.sentences());
    let row = &coverage.beside_unseen[0];
    assert_eq!((row.op.as_str(), row.line.as_ref().unwrap().line), ("aclnnAdds", 3));
}

#[test]
fn a_doubt_is_named_as_people_type_it() {
    assert_eq!(" Opaque-Graph".parse(), Ok(DoubtKind::OpaqueGraph));
    assert!("graph".parse::<DoubtKind>().unwrap_err().contains("opaque_graph"));
}
