use super::*;
use crate::target::view::TEXT_BYTES;

/// A paused process that has run `script` in `directory`, in a mount namespace of its own.
fn target(directory: &Path, script: &str) -> (Puppet, Process) {
    let mut puppet =
        Puppet::under(&["unshare", "--mount"], &format!("{script}\npause()"), directory);
    puppet.hear();
    let process = puppet.process();
    (puppet, process)
}

#[test]
fn paths_resolve_inside_the_targets_root_and_never_outside() {
    let directory = directory_with(&[("root/app/main.py", "inside"), ("host.py", "outside")]);
    shell(
        directory.path(),
        "ln -s /app/main.py root/link.py; ln -s $PWD/host.py root/absolute.py
         ln -s ../host.py root/relative.py; mkdir root/proc",
    );
    let script = "assert 0 == os.system('mount -t proc none root/proc')
os.chroot('root')
os.chdir('/app')";
    let (_puppet, process) = target(directory.path(), script);
    for path in ["/app/main.py", "main.py", "../../app/main.py", "/link.py"] {
        assert_eq!(process.source(path).as_deref(), Some(&b"inside"[..]), "{path}");
    }
    let host = directory.path().join("host.py").display().to_string();
    let magic = format!("/proc/self/root{host}");
    for path in [&host, &magic, "/absolute.py", "/relative.py", "../../host.py", "", "a\0.py"] {
        assert_eq!(process.source(path), None, "{path}");
    }
}

#[test]
fn only_regular_python_files_of_a_sane_size_are_read() {
    let directory = directory_with(&[("notes.txt", "private"), ("fine.py", "fine")]);
    let script = format!(
        "ln -s notes.txt alias.py; mkfifo fifo.py; mknod zero.py c 1 5; mkdir package.py
         truncate -s {} huge.py",
        TEXT_BYTES.size + 1
    );
    shell(directory.path(), &script);
    let (_puppet, process) = target(directory.path(), "");
    for path in ["notes.txt", "alias.py", "fifo.py", "zero.py", "package.py", "huge.py"] {
        assert_eq!(process.source(path), None, "{path}");
    }
    assert_eq!(process.source("fine.py").as_deref(), Some(&b"fine"[..]));
}

#[test]
fn the_targets_own_permissions_decide() {
    let names = ["all.py", "group.py", "own.py", "root.py", "closed/all.py"];
    let directory = directory_with(&names.map(|name| (name, "text")));
    shell(
        directory.path(),
        "chgrp 4242 group.py; chmod 640 group.py root.py; chown 65534 own.py; chmod 600 own.py
         chmod 700 closed",
    );
    let readable = |process: &Process| names.map(|name| process.source(name).is_some());

    let (_root, process) = target(directory.path(), "");
    assert_eq!(readable(&process), [true; 5]);

    let nobody = "os.setgroups([4242]); os.setgid(65534); os.setuid(65534)";
    let (_nobody, process) = target(directory.path(), nobody);
    assert_eq!(readable(&process), [true, true, true, false, false]);

    let confined = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    for wrapper in [&confined[..], &["unshare", "--map-root-user"]] {
        let mut puppet = Puppet::under(wrapper, "pause()", directory.path());
        puppet.hear();
        assert_eq!(readable(&puppet.process()), [true, true, false, true, true], "{wrapper:?}");
    }
    // None of that has cost the test its own rights.
    assert!(fs::read(directory.path().join("own.py")).is_ok());
}

#[test]
fn a_volume_is_still_readable_after_its_container_has_gone() {
    let directory = directory_with(&[("volume/.keep", "")]);
    let script = "os.system('mount -t tmpfs none volume && printf mounted > volume/main.py')
os.chdir('volume')";
    let (mut puppet, process) = target(directory.path(), script);
    puppet.end();
    assert_eq!(process.source("main.py").as_deref(), Some(&b"mounted"[..]));
}
