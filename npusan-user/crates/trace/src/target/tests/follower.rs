use std::path::PathBuf;

use super::*;
use crate::target::{Change, Error, Follower};

/// Polls until the change that `Debug` spells as `wanted`, and gives all up to it.
fn until(follower: &mut Follower, wanted: &str) -> Vec<String> {
    let mut seen = Vec::new();
    eventually(wanted, || {
        seen.extend(follower.poll().iter().map(|change| format!("{change:?}")));
        seen.iter().any(|change| change == wanted).then_some(())
    });
    seen
}

fn appeared(pid: impl ToString) -> String {
    format!("Appeared(Process({}))", pid.to_string())
}

#[test]
fn new_code_and_exec_are_changes_and_new_data_is_not() {
    let mut puppet = Puppet::python(
        "pause()
data = bytearray(1 << 24)
pause()
code = map_code(sys.executable)
pause()
os.execvp('sh', ['sh', '-c', 'echo; read line'])",
    );
    puppet.hear();
    let pid = puppet.pid();
    let mut follower = Follower::pids(&[pid, pid], false).unwrap();
    assert_eq!(until(&mut follower, &appeared(pid)).len(), 1);
    puppet.step();
    assert!(follower.poll().is_empty());
    for _ in ["library", "exec"] {
        puppet.step();
        assert!(matches!(follower.poll()[..], [Change::Mapped(_)]));
    }
    assert!(follower.poll().is_empty() && !follower.finished());
    puppet.end();
    until(&mut follower, &format!("Exited({pid})"));
    assert!(follower.finished());
}

#[test]
fn descendants_are_followed_as_they_are_orphaned_and_restarted() {
    let mut puppet = Puppet::python(
        "pause()
reader, writer = os.pipe()
if os.fork():
    os.read(reader, 1)
    os._exit(0)
pause(os.getpid())
os.write(writer, b'.')
pause()
os.fork() or pause(os.getpid())
os.wait()",
    );
    puppet.hear();
    let mut family = Follower::pids(&[puppet.pid()], true).unwrap();
    let mut parent_only = Follower::pids(&[puppet.pid()], false).unwrap();
    let _stranger = Puppet::python("pause()");
    let child = puppet.step();
    assert_eq!(until(&mut family, &appeared(&child)), [appeared(puppet.pid()), appeared(&child)]);

    puppet.step();
    let exit = format!("Exited({})", puppet.pid());
    until(&mut family, &exit);
    assert!(!until(&mut parent_only, &exit).contains(&appeared(&child)));
    assert!(parent_only.finished() && !family.finished());

    until(&mut family, &appeared(puppet.step()));
    puppet.end();
    eventually("the family's end", || {
        family.poll();
        family.finished().then_some(())
    });
}

#[test]
fn an_orphan_that_was_never_seen_with_its_parent_is_known_by_its_session() {
    let mut puppet = Puppet::python(
        "os.setsid()
if not os.fork():
    parent = os.getpid()
    if os.fork(): os._exit(0)
    while os.getppid() == parent: time.sleep(0.001)
    pause(os.getpid())
time.sleep(600)",
    );
    let orphan = puppet.hear();
    until(&mut Follower::pids(&[puppet.pid()], true).unwrap(), &appeared(orphan));
}

#[test]
fn npusan_never_follows_itself() {
    // Its parent here is `sh`, which the test started.
    if env::var_os("UNDER_SH").is_none() {
        let mut sh = Command::new("sh");
        sh.args(["-c", "\"$@\"; :", "sh"]).args(this_test()).env("UNDER_SH", "1");
        return assert!(Puppet::start(&mut sh).hear_after("test result:").starts_with("ok. 1"));
    }
    let parent = std::os::unix::process::parent_id();
    let changes = Follower::pids(&[parent], true).unwrap().poll();
    assert_eq!(format!("{changes:?}"), format!("[{}]", appeared(parent)));
    assert!(matches!(Follower::pids(&[std::process::id()], false), Err(Error::Myself(_))));
}

/// A new cgroup with one below it, `inner`.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(name: &str) -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("needs cgroup2");
        let mount = Path::new(mount.split(' ').nth(1).unwrap());
        let path = mount.join(format!("npusan-test-{}-{name}", std::process::id()));
        fs::create_dir_all(path.join("inner")).unwrap();
        Self(path)
    }

    fn admit(&self, puppet: &Puppet) {
        fs::write(self.0.join("inner/cgroup.procs"), puppet.pid().to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("inner"));
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_limits_a_node() {
    let cgroup = Cgroup::new("limits");
    let spelled_as_in_proc = Path::new("/").join(cgroup.0.file_name().unwrap());
    let mut follower = Follower::node(Some(&spelled_as_in_proc)).unwrap();
    let mut puppet = Puppet::python("pause()");
    puppet.hear();
    assert!(follower.poll().is_empty());
    cgroup.admit(&puppet);
    assert_eq!(until(&mut follower, &appeared(puppet.pid())).len(), 1);
    puppet.end();
    until(&mut follower, &format!("Exited({})", puppet.pid()));
    assert!(!follower.finished());
    assert!(matches!(Follower::node(Some(Path::new("/etc"))), Err(Error::NoSuchCgroup(_))));
}

#[test]
fn in_a_crowd_a_quiet_process_is_still_noticed() {
    let cgroup = Cgroup::new("crowd");
    let crowd: Vec<_> = (0..70).map(|_| Puppet::start(&mut Command::new("cat"))).collect();
    let mut puppet = Puppet::python("pause()\ncode = map_code(sys.executable)\npause()");
    puppet.hear();
    crowd.iter().chain([&puppet]).for_each(|member| cgroup.admit(member));
    let mut follower = Follower::node(Some(&cgroup.0)).unwrap();
    let kept = follower.poll();
    assert_eq!(kept.len(), 71);
    (0..500).for_each(|_| drop(follower.poll()));

    puppet.step();
    let changes: Vec<_> = (0..=50).flat_map(|_| follower.poll()).collect();
    assert_eq!(format!("{changes:?}"), format!("[Mapped(Process({}))]", puppet.pid()));
    puppet.end();
    assert!(matches!(follower.poll()[..], [Change::Exited(_)]));
}
