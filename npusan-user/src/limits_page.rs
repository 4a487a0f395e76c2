//! Keeps the tables of docs/reference/limits.md equal to the `limit!` declarations. The test is in
//! this package because it alone links every crate.

use std::fs;

use npusan_activity::Limit;
use npusan_activity::limit::Cost;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/limits.md");

/// All that follows this line of the page is generated.
const MARKER: &str =
    "<!-- The rest of this page is generated from the `limit!` declarations. -->\n";

const SECTIONS: [(Cost, &str); 3] = [
    (Cost::Hides, "Limits that can hide a finding"),
    (Cost::Refuses, "Limits past which input is refused or work counts as unseen"),
    (Cost::Detail, "Limits that cost only detail or speed"),
];

fn limits_by_name() -> Vec<&'static Limit> {
    let mut limits: Vec<_> = Limit::all().collect();
    limits.sort_by_key(|limit| limit.name.to_lowercase());
    limits
}

fn tables() -> String {
    let mut text = String::new();
    for (cost, title) in SECTIONS {
        text += &format!("\n## {title}\n\n| Name | Size | When it is passed |\n|---|---|---|\n");
        for limit in limits_by_name().into_iter().filter(|limit| limit.cost == cost) {
            let cells = [limit.name, &size(limit), limit.effect].map(|it| it.replace('|', "\\|"));
            text += &format!("| {} |\n", cells.join(" | "));
        }
    }
    text
}

/// The size with its unit, such as `4,096 streams` or `128 MiB of a block`.
fn size(limit: &Limit) -> String {
    let mut multiples = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")].into_iter();
    let multiple = multiples.find(|(factor, _)| limit.size.is_multiple_of(*factor));
    match (limit.unit.strip_prefix("bytes"), multiple) {
        (Some(rest), Some((factor, symbol))) => format!("{} {symbol}{rest}", limit.size / factor),
        _ => format!("{} {}", npusan_observe::units::number(limit.size as u64), limit.unit),
    }
}

#[test]
fn no_two_limits_share_a_name() {
    let limits = limits_by_name();
    let repeats = limits.windows(2).filter(|pair| pair[0].name.eq_ignore_ascii_case(pair[1].name));
    let names: Vec<_> = repeats.map(|pair| pair[0].name).collect();
    assert!(names.is_empty(), "a report could not tell these limits apart: {names:?}");
}

#[test]
fn the_page_of_limits_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, shown) = page.split_once(MARKER).expect("the page has lost its marker");
    let tables = tables();
    if std::env::var_os("NPUSAN_UPDATE_SNAPSHOTS").is_some() {
        return fs::write(PAGE, [introduction, MARKER, &tables].concat()).unwrap();
    }
    let only_in = |one: &str, other: &str| {
        let lines = one.lines().filter(|line| !other.lines().any(|it| it == *line));
        lines.collect::<Vec<_>>().join("\n")
    };
    assert!(
        shown == tables,
        "`NPUSAN_UPDATE_SNAPSHOTS=1 cargo test -p npusan limits_page` rewrites the page.\n\
         It lacks:\n{}\nIt should not have:\n{}",
        only_in(&tables, shown),
        only_in(shown, &tables),
    );
}
