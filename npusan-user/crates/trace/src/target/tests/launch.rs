use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::*;
use crate::target::procfs::{Stat, Status};
use crate::target::{Change, CommandLine, Error, Hold, Launcher};

/// Sends the calling thread what the probe in the loader does.
const LOADED: &str = "
def loaded():
    info = (ctypes.c_int * 32)(signal.SIGURG, 0, 0x80)
    call = {'x86_64': 297, 'aarch64': 240}[os.uname().machine]
    assert 0 == ctypes.CDLL(None).syscall(call, os.getpid(), threading.get_native_id(), info[0], info)
";

pub fn start(words: &[impl AsRef<str>]) -> Launcher {
    try_start(words).unwrap()
}

fn try_start(words: &[impl AsRef<str>]) -> Result<Launcher, Error> {
    Launcher::start(&CommandLine {
        words: words.iter().map(|word| word.as_ref().into()).collect(),
        environment: vec![("ADDED".into(), "yes".into())],
        output_to_stderr: false,
    })
}

/// Waits as npusan does, on the descriptor.
fn next(launcher: &mut Launcher) -> Option<(Change, Hold)> {
    loop {
        let change = launcher.next_change();
        if change.is_some() || launcher.finished() {
            return change;
        }
        let woken = poll(&mut [PollFd::new(launcher.fd(), PollFlags::POLLIN)], 50_000u16);
        assert_ne!(woken, Ok(0), "the command hangs");
    }
}

/// Runs to the end. Gives the exit code, and the changes with processes lettered from `a`.
pub fn finish(mut launcher: Launcher) -> (u8, String) {
    let (mut pids, mut story) = (Vec::new(), Vec::new());
    while let Some((change, _hold)) = next(&mut launcher) {
        let (sign, pid) = match change {
            Change::Appeared(process) => ('+', process.pid()),
            Change::Mapped(process) => ('*', process.pid()),
            Change::Exited(pid) => ('-', pid),
        };
        if !pids.contains(&pid) {
            pids.push(pid);
        }
        let letter = b'a' + pids.iter().position(|&known| known == pid).unwrap() as u8;
        story.push(format!("{sign}{}", char::from(letter)));
    }
    (launcher.status().unwrap(), story.join(" "))
}

fn run(script: &str) -> (u8, String) {
    finish(start(&python(&format!("{LOADED}{script}"))))
}

/// Takes the command's first two changes, which lets it start.
fn begin(launcher: &mut Launcher) -> Process {
    let [(Change::Appeared(process), _), (Change::Mapped(_), _)] =
        [(); 2].map(|()| next(launcher).unwrap())
    else {
        panic!("the command appears, and is then mapped")
    };
    process
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

#[test]
fn exit_codes_pass_through() {
    assert_eq!(finish(start(&["sh", "-c", "exit 7"])), (7, "+a *a -a".into()));
    assert_eq!(finish(start(&["sh", "-c", "kill -TERM $$"])).0, 128 + 15);
    assert_eq!(finish(start(&["sh", "-c", "kill -PIPE $$"])).0, 128 + 13);
    assert_eq!(finish(start(&["sh", "-c", "test $ADDED = yes"])).0, 0);
}

#[test]
fn a_command_that_cannot_run_gets_one_line() {
    let refusal = |word: &str| try_start(&[word]).err().unwrap().to_string();
    assert_eq!(refusal("no-such-program"), "no-such-program: command not found");
    assert_eq!(refusal("/etc/passwd"), "cannot run /etc/passwd: Permission denied (os error 13)");
}

#[test]
fn every_process_and_exec_is_seen_and_no_thread_is() {
    let (status, story) = run("
def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
in_thread(lambda: None)
in_thread(lambda: os.waitpid(os.fork() or os._exit(0), 0))
os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)
in_thread(loaded)
in_thread(lambda: os.execv('/bin/sh', ['sh', '-c', 'exit 3']))");
    assert_eq!((status, &*story), (3, "+a *a +b -b +c *c -c *a *a -a"));
}

#[test]
fn a_thread_stays_stopped_until_its_hold_is_dropped() {
    let mut launcher = start(&python(&format!("{LOADED}loaded()\nos.fork() and os.wait()")));
    let mut held = 0;
    while let Some((change, hold)) = next(&mut launcher) {
        if let Change::Appeared(process) | Change::Mapped(process) = change {
            thread::sleep(Duration::from_millis(20));
            assert_eq!(Stat::of(process.pid()).unwrap().state, 't');
            assert!(hold.kept());
            held += 1;
        }
    }
    assert_eq!((held, launcher.status(), launcher.timeouts()), (4, Some(0), 0));
}

#[test]
fn loads_are_seen_though_npusan_was_started_with_their_signal_blocked() {
    if env::var_os("BLOCKED").is_none() {
        let (words, block) = (this_test(), ["--block-signal=URG", "BLOCKED=1"]);
        return assert!(
            Command::new("env").args(block).args(words).output().unwrap().status.success()
        );
    }
    assert_eq!(run("loaded()"), (0, "+a *a *a -a".into()));
}

#[test]
fn the_programs_own_signals_reach_it() {
    let (status, story) = run("
import socket
got = []
numbers = [signal.SIGURG, signal.SIGTRAP, signal.SIGUSR1, signal.SIGRTMIN + 3]
for number in numbers:
    signal.signal(number, lambda number, _: got.append(number))
    signal.raise_signal(number)
server = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(server.getsockname())
receiver = server.accept()[0]
ctypes.CDLL(None).fcntl(receiver.fileno(), 8, os.getpid())
client.send(b'!', socket.MSG_OOB)
for _ in range(5000):
    if len(got) < 5: time.sleep(0.001)
assert got == numbers + [signal.SIGURG], got");
    assert_eq!((status, &*story), (0, "+a *a *a -a"));
}

#[test]
fn job_control_stops_and_continues() {
    let (status, _) = run("
child = os.fork()
if not child:
    signal.raise_signal(signal.SIGSTOP)
    os._exit(5)
assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
time.sleep(0.1)
assert os.waitpid(child, os.WNOHANG) == (0, 0)
os.kill(child, signal.SIGCONT)
sys.exit(os.WEXITSTATUS(os.waitpid(child, 0)[1]))");
    assert_eq!(status, 5);
}

#[test]
fn a_signal_is_forwarded_and_reaches_even_a_held_command() {
    let mut launcher = start(&["sleep", "600"]);
    begin(&mut launcher);
    launcher.signal(Signal::SIGTERM);
    assert_eq!(finish(launcher).0, 128 + 15);

    let mut launcher = start(&["sleep", "600"]);
    let _hold = next(&mut launcher);
    launcher.signal(Signal::SIGKILL);
    assert_eq!(finish(launcher).0, 128 + 9);
}

#[test]
fn neither_the_command_nor_the_supervisor_keeps_our_descriptors() {
    let ours = tempfile::NamedTempFile::new().unwrap();
    let mut launcher = start(&["sleep", "600"]);
    let (change, _hold) = next(&mut launcher).unwrap();
    let Change::Appeared(command) = change else { panic!("{change:?}") };
    let supervisor = Stat::of(command.pid()).unwrap().parent;
    let open = |pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    assert!(!Path::new(&format!("/proc/{}/fd/{}", command.pid(), ours.as_raw_fd())).exists());
    let plain = Puppet::start(Command::new("sh").args(["-c", "ls /proc/self/fd | wc -l"])).hear();
    // `ls` has one more, for the listing. The supervisor has its socket and its signalfd.
    assert_eq!((open(command.pid()) + 1, open(supervisor)), (plain.parse().unwrap(), 2));
    launcher.signal(Signal::SIGKILL);
}

#[test]
fn descendants_that_outlive_the_command_are_let_go() {
    let mut launcher = start(&python(
        "reader, writer = os.pipe()
os.read(reader, 1) if os.fork() else (os.write(writer, b'.'), time.sleep(600))",
    ));
    begin(&mut launcher);
    let Some((Change::Appeared(child), _)) = next(&mut launcher) else { panic!("no child") };
    assert_eq!(finish(launcher).0, 0);
    assert!(child.alive());
    assert_eq!(Status::of(child.pid()).unwrap().number("TracerPid"), Some(0));
    child.signal(Signal::SIGKILL);
}

#[test]
fn a_killed_supervisor_voids_its_holds() {
    let mut launcher = start(&["sleep", "600"]);
    let Some((Change::Appeared(command), hold)) = next(&mut launcher) else { panic!("no command") };
    kill(pid(Stat::of(command.pid()).unwrap().parent), Signal::SIGKILL).unwrap();
    while next(&mut launcher).is_some() {}
    assert!(!hold.kept() && launcher.status().is_none() && command.alive());
    launcher.signal(Signal::SIGKILL);
}

/// Runs the calling test again as a stand-in for npusan, in a process group of its own. That
/// starts `script`, meets its first library load with `at_load`, and prints how it all ended.
fn stand_in(script: &str, at_load: Option<Signal>) -> Puppet {
    if env::var_os("STAND_IN").is_none() {
        let words = this_test();
        let mut command = Command::new(&words[0]);
        return Puppet::start(command.args(&words[1..]).env("STAND_IN", "1").process_group(0));
    }
    let mut launcher = start(&python(&format!("{LOADED}{script}")));
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    begin(&mut launcher);
    let (_, hold) = next(&mut launcher).unwrap();
    at_load.inspect(|&signal| nix::sys::signal::raise(signal).unwrap());
    let first = hold.kept();
    drop(hold);
    let mut last = first;
    while let Some((change, hold)) = next(&mut launcher) {
        if let Change::Mapped(_) = change {
            last = hold.kept();
            println!("mapped: {last}");
        }
    }
    println!("ended: {:?}, kept {first} then {last}", launcher.status());
    std::process::exit(0)
}

#[test]
fn the_command_outlives_a_killed_npusan() {
    let script = "loaded()\nos.system('true')\npause('alive:', open('/proc/self/status').read().count('TracerPid:\\t0'))";
    assert_eq!(stand_in(script, Some(Signal::SIGKILL)).hear_after("alive:"), "1");
}

#[test]
fn a_stopped_npusan_does_not_stall_the_command_and_learns_of_it() {
    let script = "for _ in range(2000): loaded()\nos.system('true')\npause('ran on')\nloaded()";
    let mut npusan = stand_in(script, Some(Signal::SIGSTOP));
    npusan.hear_after("ran on");
    kill(pid(npusan.pid()), Signal::SIGCONT).unwrap();
    assert_eq!(npusan.hear_after("mapped:"), "false");
    // By its second report it has answered once, so holds are in force again.
    npusan.hear_after("mapped:");
    npusan.go();
    assert_eq!(npusan.hear_after("ended:"), "Some(0), kept false then true");
}

#[test]
fn ctrl_c_reaches_the_command_and_spares_the_supervisor() {
    let script = "signal.signal(signal.SIGINT, lambda *_: (loaded(), os._exit(9)))
loaded()
print('ready', flush=True)
while True: time.sleep(0.01)";
    let mut npusan = stand_in(script, None);
    npusan.hear_after("ready");
    killpg(pid(npusan.pid()), Signal::SIGINT).unwrap();
    assert_eq!(npusan.hear_after("ended:"), "Some(9), kept true then true");
}
