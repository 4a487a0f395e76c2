use npusan_activity::ProcessInfo;

use super::*;
use crate::target::identity::Clues;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn names(info: &ProcessInfo) -> [Option<&str>; 3] {
    [&info.namespace, &info.pod_name, &info.container_name].map(Option::as_deref)
}

fn alone(clues: Clues) -> ProcessInfo {
    clues.interpret(&[], |_| None)
}

#[test]
fn each_runtimes_container_id_is_found() {
    for cgroup in [
        format!("0::/system.slice/docker-{ID}.scope\n"),
        format!("4:memory:/docker/{ID}\n0::/\n"),
        format!("0::/../../kubepods-pod1_2.slice/cri-containerd-{ID}.scope\n"),
        format!("1:cpu:/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{ID}\n"),
        format!("0::/machine.slice/libpod-{ID}.scope/container\n"),
    ] {
        assert_eq!(alone(Clues { cgroup, ..Clues::default() }).container_id.as_deref(), Some(ID));
    }
    let mount =
        |point| format!("9 8 8:1 /docker/containers/{ID}/hostname {point} rw - ext4 sda rw");
    let found = |point| alone(Clues { mountinfo: mount(point), ..Clues::default() }).container_id;
    assert_eq!((found("/etc/hostname").as_deref(), found("/mnt")), (Some(ID), None));
}

#[test]
fn the_kubelets_names_beat_the_targets_own() {
    let logs = directory_with(&[(&format!("vllm-0_serving_engine-1-{ID}.log"), "")]);
    let clues = Clues {
        cgroup: format!("0::/kubepods/pod1/{ID}"),
        environment: [("HOSTNAME".into(), "other".into())].into(),
        mountinfo: "9 8 8:1 /kubelet/pods/1/containers/own/5f /dev/termination-log rw".into(),
        ..Clues::default()
    };
    let resolver = "search team.svc.cluster.local svc.cluster.local\n";
    let read = |path: &str| (path == "/etc/resolv.conf").then(|| resolver.to_owned());
    let logged = clues.interpret(&[logs.path()], read);
    assert_eq!(names(&logged), ["serving", "vllm-0", "engine-1"].map(Some));
    assert_eq!(names(&clues.interpret(&[], read)), ["team", "other", "own"].map(Some));
    assert_eq!(clues.interpret(&[], |_| Some("a\"}\x1b[2J".into())).namespace, None);
}

#[test]
fn a_host_name_is_no_pod_name() {
    let environment = [("HOSTNAME".into(), "node".into())].into();
    assert_eq!(names(&alone(Clues { environment, ..Clues::default() })), [None; 3]);
}

#[test]
fn a_pods_namespace_is_read_from_its_own_root() {
    let file = "var/run/secrets/kubernetes.io/serviceaccount/namespace";
    let root = directory_with(&[(file, "serving"), ("etc/hostname", "vllm-0\n")]);
    let wrapper = ["-u", "HOSTNAME", "KUBERNETES_SERVICE_HOST=unused"];
    let mut puppet = Puppet::under(&wrapper, "os.chroot('.')\npause()", root.path());
    puppet.hear();
    assert_eq!(names(&puppet.process().info())[..2], [Some("serving"), Some("vllm-0")]);
}

#[test]
fn titles_give_ranks_and_commands_keep_no_secret() {
    let titled = |title: &str| {
        alone(Clues { words: title.split(' ').map(Into::into).collect(), ..Clues::default() })
    };
    assert_eq!(titled("VLLM::Worker_TP12").rank, Some(12));
    assert_eq!(titled("VLLM::EngineCore").rank, None);
    assert_eq!(titled("vllm serve --api-key abc --hf-token=def --max-tokens 9").command, "vllm");
    assert_eq!(titled(&"é".repeat(999)).command.chars().count(), 256);
}
