//! Tests against real child processes. They need root, python3, util-linux and sudo.

mod follower;
mod identity;
mod launch;
mod modules;
mod process;
mod source;
mod sudo;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use super::Process;

/// The interpreter itself: `python3` may be a script that starts other processes first.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(asked.expect("these tests need python3").stdout).unwrap().trim().to_owned()
});

/// A script calls `pause` to tell the test something and wait for it.
const PRELUDE: &str = "\
import ctypes, mmap, os, signal, sys, threading, time
def pause(*said):
    print(*said, flush=True)
    if not os.read(0, 1): os._exit(0)
def map_code(path):
    with open(path, 'rb') as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
";

fn python(script: &str) -> Vec<String> {
    [PYTHON.as_str(), "-ISc", &format!("{PRELUDE}{script}")].map(str::to_owned).to_vec()
}

/// A child that takes its steps when the test says, and ends with its standard input.
struct Puppet {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Puppet {
    fn python(script: &str) -> Self {
        Self::under(&[], script, Path::new("/"))
    }

    /// Runs `script` in `directory`, by way of the command `wrapper`.
    fn under(wrapper: &[&str], script: &str, directory: &Path) -> Self {
        let mut command = Command::new("env");
        Self::start(command.args(wrapper).args(python(script)).current_dir(directory))
    }

    fn start(command: &mut Command) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests need root");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn pid(&self) -> u32 {
        self.child.id()
    }

    fn process(&self) -> Process {
        Process::open(self.pid()).unwrap()
    }

    fn hear(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the child ended early");
        line.trim_end().to_owned()
    }

    /// The rest of the next line that holds `marker`.
    fn hear_after(&mut self, marker: &str) -> String {
        loop {
            if let Some((_, rest)) = self.hear().split_once(marker) {
                return rest.trim().to_owned();
            }
        }
    }

    fn go(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    fn step(&mut self) -> String {
        self.go();
        self.hear()
    }

    /// Closes its standard input, and waits for it.
    fn end(&mut self) {
        self.child.wait().unwrap();
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(50);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The command that runs the calling test again, in a process of its own.
fn this_test() -> Vec<String> {
    let program = env::current_exe().unwrap().display().to_string();
    let name = thread::current().name().unwrap().to_owned();
    vec![program, "--exact".into(), name, "--nocapture".into()]
}

/// A directory that any user may enter, holding `files`.
fn directory_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    shell(directory.path(), "chmod -R a+rX .");
    directory
}

fn shell(directory: &Path, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(directory).status();
    assert!(status.unwrap().success(), "failed: {script}");
}
