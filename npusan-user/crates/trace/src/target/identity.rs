//! Who a process is: its command, container, pod and rank, learnt without asking any API.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use npusan_activity::ProcessInfo;
use npusan_activity::limit;

use super::command_line;
use super::procfs::{self, Status};

limit!(NAME_BYTES = "pod name length": 256, "bytes of a pod's name",
    Detail("The name is left out"));
/// What torchrun, MindSpore, the MPIs and Slurm call a rank; job-wide ones first.
const RANKS: [&str; 6] =
    ["RANK", "RANK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK"];
/// Where the kubelet names every container: seen from the host, and from a pod with `hostPID`.
const KUBELET_LOGS: [&str; 2] = ["/var/log/containers", "/proc/1/root/var/log/containers"];
const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// What /proc says of a process.
#[derive(Default)]
pub struct Clues {
    pub words: Vec<String>,
    pub environment: HashMap<String, String>,
    pub cgroup: String,
    pub mountinfo: String,
}

/// `process` is a directory of /proc, and `read` gives a file of the process's own root.
pub fn describe(pid: u32, process: &Path, read: impl Fn(&str) -> Option<String>) -> ProcessInfo {
    let lossy = |word: &OsStr| word.to_string_lossy().into_owned();
    let clues = Clues {
        words: procfs::words(process.join("cmdline")).iter().map(|word| lossy(word)).collect(),
        environment: procfs::variables(process.join("environ"))
            .map(|(name, value)| (lossy(&name), lossy(&value)))
            .collect(),
        cgroup: procfs::text(process.join("cgroup")).unwrap_or_default(),
        mountinfo: procfs::text(process.join("mountinfo")).unwrap_or_default(),
    };
    let inner_pid = Status::read(process).ok().and_then(|status| status.numbers("NStgid").pop());
    let inner_pid = inner_pid.filter(|&inner| inner != pid);
    ProcessInfo { pid, inner_pid, ..clues.interpret(&KUBELET_LOGS.map(Path::new), read) }
}

impl Clues {
    pub fn interpret(&self, logs: &[&Path], read: impl Fn(&str) -> Option<String>) -> ProcessInfo {
        let container_id = self.container_id();
        // The kubelet's word comes first, since a target cannot forge it.
        let logged = container_id.and_then(|id| logs.iter().find_map(|it| logged_names(it, id)));
        let [pod_name, namespace, container_name] = match logged {
            Some(names) => names.map(Some),
            None if self.in_pod() => self.own_names(read),
            None => [None, None, None],
        };
        ProcessInfo {
            command: command_line::identify(&self.words),
            container_id: container_id.map(str::to_owned),
            container_name,
            pod_name,
            namespace,
            rank: self.rank(),
            ..ProcessInfo::default()
        }
    }

    /// Every runtime puts the id in the cgroup's name, unless a cgroup namespace hides that.
    fn container_id(&self) -> Option<&str> {
        let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|it| it.is_ascii_hexdigit());
        let in_cgroup = self.cgroup.rsplit(['/', '-', '.', ':', '\n']).find(is_id);
        in_cgroup.or_else(|| self.mounted_at("/etc/hostname")?.rsplit('/').find(is_id))
    }

    fn in_pod(&self) -> bool {
        self.cgroup.contains("kubepods")
            || self.environment.contains_key("KUBERNETES_SERVICE_HOST")
            || self.mounted_at("/etc/hosts").is_some_and(|source| source.ends_with("/etc-hosts"))
    }

    /// Pod, namespace and container, from what Kubernetes puts inside every container.
    fn own_names(&self, read: impl Fn(&str) -> Option<String>) -> [Option<String>; 3] {
        let variable = |name: &str| self.environment.get(name).cloned();
        let pod = variable("POD_NAME").or_else(|| variable("HOSTNAME"));
        let namespace = variable("POD_NAMESPACE").or_else(|| read(NAMESPACE_FILE)).or_else(|| {
            let resolver = read("/etc/resolv.conf")?;
            let domain = resolver.lines().find_map(|line| line.strip_prefix("search "))?;
            Some(domain.split_once(".svc.")?.0.to_owned())
        });
        // Its source is pods/UID/containers/NAME/HASH.
        let container = self.mounted_at("/dev/termination-log").and_then(|source| {
            Some(source.rsplit_once("/containers/")?.1.split_once('/')?.0.to_owned())
        });
        [pod.or_else(|| read("/etc/hostname")), namespace, container].map(|it| valid_name(&it?))
    }

    /// The path, within its own file system, of what is mounted at `point`.
    fn mounted_at(&self, point: &str) -> Option<&str> {
        self.mountinfo.lines().rev().find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            fields.next().filter(|_| fields.next() == Some(point))
        })
    }

    fn rank(&self) -> Option<u32> {
        let stated = RANKS.iter().find_map(|name| self.environment.get(*name)?.parse().ok());
        stated.or_else(|| rank_in_title(self.words.first()?))
    }
}

/// vLLM's workers have no variable for their rank. A title such as `VLLM::Worker_TP1_EP1` has the
/// worker's place in each kind of parallelism, and with only one kind that place is its rank.
fn rank_in_title(title: &str) -> Option<u32> {
    let places = title.trim().strip_prefix("VLLM::Worker_")?.split('_');
    // These two only regroup the workers of the other kinds.
    let mut places = places.filter(|place| !place.starts_with("EP") && !place.starts_with("DCP"));
    let only = places.next().filter(|_| places.next().is_none())?;
    only.trim_start_matches(char::is_alphabetic).parse().ok()
}

/// Pod, namespace and container, from a log named POD_NAMESPACE_CONTAINER-ID.log.
fn logged_names(logs: &Path, id: &str) -> Option<[String; 3]> {
    let ending = format!("-{id}.log");
    fs::read_dir(logs).ok()?.flatten().find_map(|entry| {
        let file = entry.file_name();
        let names = file.to_str()?.strip_suffix(&ending)?.split('_').map(valid_name);
        names.collect::<Option<Vec<_>>>()?.try_into().ok()
    })
}

fn valid_name(name: &str) -> Option<String> {
    let name = name.trim();
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    (plain && (1..=NAME_BYTES.size).contains(&name.len())).then(|| name.to_owned())
}
