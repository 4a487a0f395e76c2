//! The real sudo, with a sudoers file that only the test's own mount namespace sees.

use super::launch::{finish, start};
use super::*;

const SUDOERS: &str = "\
Defaults env_reset, secure_path=/usr/bin:/bin, !fqdn, !syslog, !pam_session, !pam_acct_mgmt
nobody ALL=(ALL) NOPASSWD:SETENV: ALL
";
const REPORT: &str = "#!/bin/sh
echo \"report: $(id -u) $(id -G) | $HOME $LD_LIBRARY_PATH $TYPED $ADDED ${SUDO_USER-} | $PATH\"
";

/// What a command on the user's PATH reports, when the user starts npusan through `sudo`. In
/// that line, `$NPUSAN` stands for npusan, which here is the calling test.
fn report(sudo: &str) -> String {
    if env::var_os("SUDO_UID").is_some() && Path::new("sudoers").exists() {
        std::process::exit(finish(start(&["report"])).0.into());
    }
    assert!(Command::new("sudo").arg("-V").output().is_ok(), "this test needs sudo");
    let directory = directory_with(&[("sudoers", SUDOERS), ("own/report", REPORT)]);
    let script = format!(
        "chmod 440 sudoers; chmod 755 own/report; mount --bind sudoers /etc/sudoers
         exec setpriv --reuid 65534 --regid 65534 --groups 4242 env -i PATH=own:/usr/bin:/bin \
             HOME=/home/user LD_LIBRARY_PATH=/cann NPUSAN=\"$*\" sh -c '{sudo}; :'"
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-ec", &script, "sh"]).args(this_test());
    Puppet::start(unshare.current_dir(directory.path())).hear_after("report:")
}

#[test]
fn the_command_runs_as_the_user_with_the_users_environment() {
    let expected = "65534 65534 4242 | /home/user /cann  yes  | own:/usr/bin:/bin";
    assert_eq!(report("sudo $NPUSAN"), expected);
    assert_eq!(report("sudo timeout 600 $NPUSAN"), expected);
}

#[test]
fn variables_set_on_the_way_are_kept() {
    assert_eq!(
        report("sudo TYPED=1 HOME=/typed env LD_LIBRARY_PATH=/other $NPUSAN"),
        "65534 65534 4242 | /typed /other 1 yes  | own:/usr/bin:/bin"
    );
    assert_eq!(
        report("sudo sh -c \"PATH=./own:/bin $NPUSAN; :\""),
        "65534 65534 4242 | /home/user /cann  yes  | ./own:/bin"
    );
}

#[test]
fn in_a_root_shell_the_command_is_roots() {
    let report = report("echo \"PATH=own:/bin HOME=/admin $NPUSAN\" | sudo sh");
    assert_eq!(report, "0 0 | /admin   yes nobody | own:/bin");
}
