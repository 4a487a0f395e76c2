use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};

use clap::Parser;
use npusan_files::credentials::Credentials;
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
        ("--html @/./new", "--json-lines would overwrite --html: both are @/new"),
        ("--html @/link", "--json would overwrite --html: both are @/old"),
        ("--html - --timeline -", "--html and --timeline cannot both use standard output"),
        ("--suppressions @/no", "cannot read @/no: No such file or directory (os error 2)"),
        (
            "--suppressions @/rules --gen-suppressions @/rules",
            "--gen-suppressions would overwrite --suppressions: both are @/rules",
        ),
        ("--dump @/old", "--dump: cannot save tensors in @/old: Not a directory (os error 20)"),
    ] {
        let arguments = format!("--json @/old --json-lines @/new {arguments}");
        assert_eq!(refusal(&directory, outputs(&directory, &arguments).open(Vec::new())), expected);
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
        outputs(&directory, "--record @/run").open(vec![("the recording", recording.clone())]);
    assert_eq!(
        refusal(&directory, opened),
        "--record would overwrite the recording: both are @/run"
    );
    assert_eq!(fs::read_to_string(recording).unwrap(), "kept");
}

/// User 1234, with a directory of their own.
fn user_with_directory() -> (User, TempDir) {
    assert!(nix::unistd::geteuid().is_root(), "acting as another user needs root");
    let directory = TempDir::new_in("/tmp").unwrap();
    chown(&directory, Some(1234), None).unwrap();
    (User::new(Credentials::new(1234, 5678, Vec::new())), directory)
}

#[test]
fn outputs_are_emptied_and_private_to_the_invoking_user() {
    let (user, directory) = user_with_directory();
    let path = |name| directory.path().join(name);
    fs::write(path("old"), "stale").unwrap();
    chown(path("old"), Some(1234), Some(5678)).unwrap();
    let outputs =
        outputs(&directory, "--json @/old --html @/new --timeline /dev/null --hdr-log /dev/null");
    outputs.open_as(&user, Vec::new()).unwrap();
    for name in ["old", "new"] {
        let file = fs::metadata(path(name)).unwrap();
        assert_eq!(
            (file.uid(), file.gid(), file.len(), file.mode() & 0o777),
            (1234, 5678, 0, 0o600)
        );
    }
}

#[test]
fn another_users_link_is_not_followed_in_any_part_of_a_path() {
    let (user, directory) = user_with_directory();
    let path = |name| directory.path().join(name);
    symlink(".", path("theirs")).unwrap();
    symlink("theirs/new", path("ours")).unwrap();
    for arguments in ["--json @/theirs/new", "--json @/ours"] {
        let open = || outputs(&directory, arguments).open_as(&user, Vec::new());
        lchown(path("theirs"), Some(4321), None).unwrap();
        assert!(refusal(&directory, open()).ends_with("belongs to another user"));
        assert!(!path("new").exists());
        lchown(path("theirs"), Some(1234), None).unwrap();
        open().unwrap();
        fs::remove_file(path("new")).unwrap();
    }
}

#[test]
fn only_what_is_asked_for_is_needed() {
    let directory = TempDir::new().unwrap();
    let needs = |arguments| {
        let needs = outputs(&directory, arguments).open(Vec::new()).unwrap().needs();
        [needs.checks, needs.ranges, needs.downloads]
    };
    assert_eq!(needs("--check-live"), [true, true, false]);
    assert_eq!(needs("--dump @/tensors"), [true, true, true]);
    assert_eq!(needs("--latency-only"), [false, false, false]);
    assert_eq!(needs("--latency-only --latency-by device,annotation"), [false, true, false]);
}
