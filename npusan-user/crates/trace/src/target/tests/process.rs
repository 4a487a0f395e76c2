use std::os::unix::fs::MetadataExt;

use super::*;
use crate::target::Error;
use crate::target::procfs::{self, Stat};

fn refusal(pid: u32) -> String {
    Process::open(pid).unwrap_err().to_string()
}

#[test]
fn what_is_not_a_living_process_is_named_for_what_it_is() {
    assert_eq!(refusal(0), "there is no process 0");
    assert_eq!(refusal(u32::MAX), "there is no process 4294967295");

    let mut puppet =
        Puppet::python("threading.Thread(target=lambda: pause(threading.get_native_id())).start()");
    let (thread, pid) = (puppet.hear().parse().unwrap(), puppet.pid());
    assert_eq!(refusal(thread), format!("{thread} is a thread of process {pid}: use --pid {pid}"));

    let process = puppet.process();
    puppet.go();
    eventually("its exit", || (!process.alive()).then_some(()));
    assert_eq!(refusal(pid), format!("process {pid} has already exited"));
}

#[test]
fn exactly_the_kernels_threads_are_refused_as_such() {
    let flagged = |pid| Stat::of(pid).is_ok_and(|stat| stat.kernel_thread);
    assert!(!flagged(std::process::id()));
    // Inside a container none is visible, and PID 2 is an ordinary process.
    let kthreadd = procfs::text("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n");
    assert_eq!(matches!(Process::open(2), Err(Error::KernelThread(2))), kthreadd);
}

#[test]
fn a_process_without_its_main_thread_is_refused() {
    let mut puppet = Puppet::python(
        "threading.Thread(target=pause).start()\nctypes.CDLL(None).pthread_exit(None)",
    );
    puppet.hear();
    let refused = || matches!(Process::open(puppet.pid()), Err(Error::NoMainThread(_)));
    eventually("the refusal", || refused().then_some(()));
}

#[test]
fn another_users_process_needs_permission() {
    let mut puppet = Puppet::python("pause()");
    puppet.hear();
    let pid = puppet.pid();
    let as_nobody = thread::spawn(move || {
        // SAFETY: the call takes no pointer, and changes only this thread.
        unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) };
        Process::open(pid)
    });
    assert!(matches!(as_nobody.join().unwrap(), Err(Error::NoPermission(_))));
}

#[test]
fn memory_is_read_whole_or_not_at_all() {
    let mut puppet = Puppet::python(
        "page = mmap.PAGESIZE
area = mmap.mmap(-1, 2 * page)
area[page - 4:page] = b'edge'
edge = ctypes.addressof(ctypes.c_char.from_buffer(area)) + page
ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge), page, 0)
pause(edge - 4)",
    );
    let (address, process) = (puppet.hear().parse().unwrap(), puppet.process());
    let mut word = [0; 4];
    process.read(address, &mut word).unwrap();
    assert_eq!(&word, b"edge");
    assert!(process.read(address, &mut [0; 5]).is_err());
    puppet.end();
    assert!(process.read(address, &mut word).is_err());
}

#[test]
fn the_image_changes_at_exec_even_without_address_randomisation() {
    let script = "pause()\nimport json\npause()\nos.execv(sys.executable, open('/proc/self/cmdline').read().split('\\0')[:-1])";
    let mut puppet = Puppet::under(&["setarch", "-R"], script, Path::new("/"));
    puppet.hear();
    let process = puppet.process();
    let first = process.image().unwrap();
    puppet.step();
    assert_eq!(process.image().unwrap(), first);
    puppet.step();
    assert_ne!(process.image().unwrap(), first);
}

#[test]
fn a_reused_pid_is_not_the_process() {
    // Only in a PID namespace of its own can the test choose the next PID.
    if std::process::id() != 1 {
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork", "--mount-proc"]).args(this_test());
        return assert!(
            Puppet::start(&mut unshare).hear_after("test result:").starts_with("ok. 1")
        );
    }
    let mut first = Puppet::python("pause(id(None))");
    let (address, process) = (first.hear().parse().unwrap(), first.process());
    let mut follower = crate::target::Follower::pids(&[first.pid()], true).unwrap();
    follower.poll();
    first.end();
    fs::write("/proc/sys/kernel/ns_last_pid", (first.pid() - 1).to_string()).unwrap();
    let mut second = Puppet::python("os.fork() or os.read(0, 1)\npause(id(None))");
    let theirs = second.hear().parse().unwrap();
    assert_eq!(second.pid(), process.pid());

    assert!(!process.alive() && second.process().alive());
    assert!(process.modules().is_err() && process.descendants().is_empty());
    assert!([address, theirs].iter().all(|&at| process.read(at, &mut [0]).is_err()));
    assert_eq!(format!("{:?}", follower.poll()), format!("[Exited({})]", process.pid()));
    assert!(follower.finished());
}

#[test]
fn a_process_in_a_pid_namespace_has_two_pids() {
    let wrapper = ["RANK=3", "unshare", "--pid", "--fork", "--kill-child"];
    let mut puppet = Puppet::under(&wrapper, "pause()", Path::new("/"));
    puppet.hear();
    let [inner] = &puppet.process().descendants()[..] else { panic!("one child expected") };
    let (info, namespace) = (inner.info(), inner.pid_namespace().unwrap());
    assert_eq!((info.pid, info.inner_pid, info.rank), (inner.pid(), Some(1), Some(3)));
    assert_eq!(namespace.inner_pid, 1);
    assert_eq!(namespace.inode, fs::metadata(format!("/proc/{}/ns/pid", info.pid)).unwrap().ino());
    assert_ne!(namespace.inode, puppet.process().pid_namespace().unwrap().inode);
    assert_eq!(puppet.process().info().inner_pid, None);
}

#[test]
fn a_name_cannot_forge_the_fields_after_it() {
    let mut puppet = Puppet::python("ctypes.CDLL(None).prctl(15, b') Z 1\\nTgid:\\t1')\npause()");
    puppet.hear();
    assert_eq!(Stat::of(puppet.pid()).unwrap().parent, std::process::id());
    assert!(puppet.process().alive());
}
