use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use clap::Parser;
use tempfile::TempDir;

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    outputs: Outputs,
}

/// `@` stands for the directory.
fn outputs(directory: &TempDir, arguments: &str) -> Outputs {
    let directory = directory.path().to_str().unwrap();
    let arguments = arguments.split(' ').map(|word| word.replace('@', directory));
    Command::parse_from(["npusan".to_owned()].into_iter().chain(arguments)).outputs
}

fn refusal(directory: &TempDir, opened: Result<Analysis>) -> String {
    let error = opened.err().expect("it was not refused");
    format!("{error:#}").replace(directory.path().to_str().unwrap(), "@")
}

#[test]
fn a_refusal_is_one_line_and_changes_no_file() {
    let directory = TempDir::new().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("old"), "kept").unwrap();
    fs::write(path("rules"), "# none").unwrap();
    symlink("old", path("link")).unwrap();
    for (arguments, expected) in [
        ("--html @/no/x", "--html: cannot write @/no/x: No such file or directory (os error 2)"),
        ("--html @", "--html: cannot write @: Is a directory (os error 21)"),
        ("--html @/./new", "--html would overwrite --json-lines: both are @/./new"),
        ("--html @/link", "--html would overwrite --json: both are @/link"),
        ("--html - --timeline -", "--html and --timeline cannot both use standard output"),
        ("--suppressions @/no", "cannot read @/no: No such file or directory (os error 2)"),
        (
            "--suppressions @/rules --gen-suppressions @/rules",
            "--gen-suppressions would overwrite --suppressions: both are @/rules",
        ),
        ("--dump @/old", "--dump: cannot save tensors in @/old: File exists (os error 17)"),
    ] {
        let arguments = format!("--json @/old --json-lines @/new {arguments}");
        assert_eq!(refusal(&directory, outputs(&directory, &arguments).open()), expected);
        assert_eq!(fs::read_to_string(path("old")).unwrap(), "kept");
        assert!(!path("new").exists());
    }
}

#[test]
fn the_replayed_file_is_no_output() {
    let directory = TempDir::new().unwrap();
    let recording = directory.path().join("run");
    fs::write(&recording, "kept").unwrap();
    let opened =
        outputs(&directory, "--record @/run").open_for_replay(&recording, Contents::default());
    assert_eq!(
        refusal(&directory, opened),
        "--record would overwrite the recording: both are @/run"
    );
    assert_eq!(fs::read_to_string(recording).unwrap(), "kept");
}

#[test]
fn outputs_are_emptied_and_given_to_the_invoking_user() {
    assert!(nix::unistd::geteuid().is_root(), "giving a file away needs root");
    let directory = TempDir::new().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("old"), "stale").unwrap();
    let outputs =
        outputs(&directory, "--json @/old --html @/new --timeline /dev/null --hdr-log /dev/null");
    outputs.open_with(Claims::for_owner(Some((1234, Some(5678)))), false).unwrap();
    for name in ["old", "new"] {
        let file = fs::metadata(path(name)).unwrap();
        assert_eq!((file.uid(), file.gid(), file.len()), (1234, 5678, 0));
    }
}

#[test]
fn another_users_link_is_not_followed() {
    assert!(nix::unistd::geteuid().is_root(), "giving a link away needs root");
    let directory = TempDir::new().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("victim"), "kept").unwrap();
    symlink("victim", path("link")).unwrap();
    lchown(path("link"), Some(4321), None).unwrap();
    let outputs = outputs(&directory, "--json @/link");
    let opened = outputs.open_with(Claims::for_owner(Some((1234, None))), false);
    assert!(refusal(&directory, opened).ends_with("belongs to another user"));
    assert_eq!(fs::read_to_string(path("victim")).unwrap(), "kept");
    outputs.open_with(Claims::for_owner(Some((4321, None))), false).unwrap();
}

#[test]
fn only_what_is_asked_for_is_needed() {
    let directory = TempDir::new().unwrap();
    let needs = |arguments| {
        let needs = outputs(&directory, arguments).open().unwrap().needs();
        [needs.checks, needs.ranges, needs.downloads]
    };
    assert_eq!(needs("--check-live"), [true, true, false]);
    assert_eq!(needs("--dump @/tensors"), [true, true, true]);
    assert_eq!(needs("--latency-only"), [false, false, false]);
    assert_eq!(needs("--latency-only --latency-by device,annotation"), [false, true, false]);
}

#[test]
fn colour_needs_a_terminal_and_honours_no_color() {
    let with = |name: &'static str, value: &'static str| {
        move |key: &str| (key == name).then(|| value.into())
    };
    assert!(wants_color(ColorChoice::Auto, true, with("NO_COLOR", "")));
    assert!(!wants_color(ColorChoice::Auto, true, with("NO_COLOR", "1")));
    assert!(!wants_color(ColorChoice::Auto, true, with("TERM", "dumb")));
    assert!(!wants_color(ColorChoice::Auto, false, with("TERM", "xterm")));
    assert!(wants_color(ColorChoice::Always, false, with("NO_COLOR", "1")));
}
