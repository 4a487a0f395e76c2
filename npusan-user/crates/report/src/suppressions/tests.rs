use super::*;
use crate::Report;
use crate::analysis::{Destinations, Settings, Verdict};
use crate::fixture::Program;

fn parse(text: &str) -> Result<Suppressions> {
    let mut suppressions = Suppressions::default();
    suppressions.add(&user_toml::parse(Path::new("s.toml"), text.as_bytes())?)?;
    Ok(suppressions)
}

fn report(program: &Program, rules: &str) -> Report {
    let settings = Settings { suppressions: parse(rules).unwrap(), ..Settings::default() };
    program.analyse(settings, Destinations::default()).0.report()
}

fn hides_the_race(keys: &str) -> bool {
    let rule = format!("[[suppression]]\nreason = 'known'\n{keys}");
    report(Program::new().race(0x1000), &rule).findings.is_empty()
}

#[test]
fn every_key_of_a_rule_must_match() {
    for keys in [
        "kind = 'data_race'",
        "KIND = 'Data Race'",
        "kind = ['use-after-free', '*race']",
        "operator = 'ACLNNinplace*'",
        "file = 'serve.py'",
        "file = './app/serve.py'",
        r"file = 'app\serve.py'",
        "file = '/srv/**/app/*.py'",
        "file = '**/serve.py'",
        "file = 'main.py'\nfunction = '<module>'",
        "operator = 'aclnnAdds'\nline = 13\nsource = 'y = x*'",
    ] {
        assert!(hides_the_race(keys), "{keys}");
    }
    for keys in [
        "kind = 'use_after_free'",
        "operator = 'aclnn'",
        "file = 'erve.py'",
        "file = 'main.py'\nfunction = 'step'",
        "operator = 'aclnnAdds'\nline = 11",
        "kind = 'data_race'\nsource = 'z*'",
    ] {
        assert!(!hides_the_race(keys), "{keys}");
    }
}

#[test]
fn what_is_suppressed_is_counted_and_leaves_the_run_clean() {
    let rules = "\u{feff}[[Suppressions]]\r\nFile = 'other.py'\r\nReason = 'gone'\r\n\r\n\
                 [[Suppressions]]\r\nKind = 'DATA_RACE'\r\nReason = 'benign'\r\n";
    let report = report(Program::new().race(0x1000).race(0x2000), rules);
    assert_eq!(report.verdict, Verdict::Clean);
    let outcomes: Vec<_> =
        report.suppressions.iter().map(|o| (&*o.rule, o.findings, o.count)).collect();
    assert_eq!(outcomes, [("s.toml:1", 0, 0), ("s.toml:5", 1, 2)]);
    let summary = crate::text::summary(&report, false);
    assert!(summary.contains("s.toml:1  nothing: unused"), "{summary}");
    assert!(summary.ends_with("npusan: no findings, 1 suppressed\n"));
}

#[test]
fn a_bad_rule_gets_its_line_and_cause() {
    for (keys, expected) in [
        ("kind = 'data_race'", "s.toml:1: this rule has no reason"),
        ("reason = 'r'", "s.toml:1: this rule would hide every finding"),
        ("reason = 'r'\nkind = 'deadlock'", "s.toml:3: unknown kind `deadlock`; expected one of"),
        ("reason = 'r'\nfile = 'a[.py'", "s.toml:3: `a[.py` is not a glob"),
        ("reason = 'r'\nfile = ''", "s.toml:3: this is empty"),
        ("reason = 'r'\nfile = []", "s.toml:3: this is empty"),
        ("reason = 'r'\nline = 'ten'", "s.toml:3: `ten` is not a line number"),
        ("reason = 'r'\nfuncton = 'f'", "s.toml:3: unknown key `functon`"),
    ] {
        let error = parse(&format!("[[suppression]]\n{keys}")).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn generated_rules_hide_their_own_findings_and_no_other() {
    for suffix in ["", " [*?]\"'\\\n\x1b\u{202e}\u{feff}\u{fffd} "] {
        let mut program = Program::tour(suffix);
        let found = program.report().findings;
        let rules = generate(&found);
        let after = report(&program, &rules);
        assert_eq!((found.len(), after.findings.len()), (4, 0), "{rules}");
        assert!(after.suppressions.iter().all(|rule| rule.findings == 1));

        use crate::fixture::{MAIN, SIDE};
        program.process(Default::default()).alloc(0x8000, MAIN);
        program.at(20, "z.add_(1)").write("aclnnInplaceAdds", MAIN, 0x8000);
        program.at(21, "z + 1").read("aclnnAdds", SIDE, 0x8000);
        assert_eq!(report(&program, &rules).findings.len(), 1);
    }
}
