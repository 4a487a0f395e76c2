//! Measures the table against a libtorch_npu.so, which holds the name of every operator that it
//! can call as a string for `dlsym`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use object::{Object, ObjectSection, SectionKind};

use super::cann;

const REQUIRED_PERCENT: usize = 95;

pub fn check(library: &[u8], table: &str, overrides: &str) -> Result<()> {
    let mut called = BTreeSet::new();
    for section in object::File::parse(library)?.sections() {
        if matches!(section.kind(), SectionKind::ReadOnlyData | SectionKind::ReadOnlyString) {
            called.extend(names(section.data()?));
        }
    }
    judge(&called, table, overrides)
}

pub fn names(strings: &[u8]) -> impl Iterator<Item = &str> {
    let words = strings.split(|byte| !byte.is_ascii_alphanumeric());
    words.filter_map(|word| cann::operator(str::from_utf8(word).ok()?))
}

pub fn judge(called: &BTreeSet<&str>, table: &str, overrides: &str) -> Result<()> {
    ensure!(!called.is_empty(), "it names no aclnn operator; is it libtorch_npu.so?");
    let lines = table.lines().chain(overrides.lines()).filter(|line| !line.starts_with('#'));
    let described = lines.filter_map(|line| line.split_once('='));
    let known: BTreeSet<_> = described.flat_map(|(names, _)| names.split_whitespace()).collect();
    let missing: Vec<_> = called.difference(&known).copied().collect();
    let (covered, total) = (called.len() - missing.len(), called.len());
    let percent = 100.0 * covered as f64 / total as f64;
    println!("the table covers {covered} of {total} operators ({percent:.1}%)");
    if !missing.is_empty() {
        println!("missing: {}", missing.join(" "));
    }
    ensure!(covered * 100 >= total * REQUIRED_PERCENT, "coverage is below {REQUIRED_PERCENT}%");
    Ok(())
}
