use npusan_activity::{Blindness, Check};

use super::container::LINGER;
use super::*;
use crate::script::{PID, Script};

fn metrics(script: &Script, max_names: usize) -> Metrics {
    let mut metrics = Metrics::new(max_names, |_| vec![4, 5, 6]);
    script.play(|activity, catalog| metrics.observe(activity, catalog));
    metrics
}

/// The samples whose names start with `prefix`, without it.
fn samples(snapshot: &Snapshot, prefix: &str) -> Vec<String> {
    let mut page = Page::default();
    snapshot.write(&mut page);
    page.into_text()
        .lines()
        .filter_map(|line| Some(line.strip_prefix(prefix)?.to_owned()))
        .collect()
}

fn quiet(metrics: &mut Metrics) -> Snapshot {
    metrics.snapshot(std::iter::empty(), Instant::now())
}

fn in_pod(pid: u32, pod: &str) -> ProcessInfo {
    let [namespace, pod_name, container_name] = ["prod", pod, "vllm"].map(|it| Some(it.to_owned()));
    ProcessInfo { pid, namespace, pod_name, container_name, ..Default::default() }
}

#[test]
fn buckets_are_cumulative_and_hold_their_bound() {
    let mut script = Script::new();
    for time in [5000, 5001, 2_000_000_000] {
        script.timing(Metric::Launch, "a", time);
    }
    let lines = samples(&quiet(&mut metrics(&script, 9)), "npusan_sampled_host_seconds");
    let labels = r#"id="4",metric="launch",name="a""#;
    assert_eq!(lines[0], format!(r#"_bucket{{{labels},le="0.000005"}} 1"#));
    assert_eq!(lines[11], format!(r#"_bucket{{{labels},le="1"}} 2"#));
    assert_eq!(lines[12], format!(r#"_bucket{{{labels},le="+Inf"}} 3"#));
    assert_eq!(
        lines[13..],
        [format!("_sum{{{labels}}} 2.000010001"), format!("_count{{{labels}}} 3")]
    );
}

#[test]
fn names_are_capped_escaped_and_free_of_addresses() {
    let mut script = Script::new();
    for name in ["kernel 0x7f12", "kernel@0xab", "tile10x16\"\\\n", "third", "fourth"] {
        script.timing(Metric::Launch, name, 1);
    }
    script.timing(Metric::Sync, "aclrtSynchronizeStream", 1);
    assert_eq!(
        samples(&quiet(&mut metrics(&script, 2)), r#"npusan_sampled_host_seconds_count{id="4","#),
        [
            r#"metric="launch",name="(unnamed)"} 2"#,
            r#"metric="launch",name="tile10x16\"\\\n"} 1"#,
            r#"metric="launch",name="(other)"} 2"#,
            r#"metric="sync",name="aclrtSynchronizeStream"} 1"#,
        ]
    );
}

#[test]
fn a_finding_stays_with_its_pod_until_that_has_long_been_gone() {
    let mut script = Script::new();
    script.start_process(in_pod(7, "old"));
    script.push(Kind::End { exited: true });
    let mut metrics = metrics(&script, 9);
    let found = || [Found { kind: "data_race", severity: "error", id: 1, pids: &[7] }].into_iter();
    let expected = [
        r#"namespace="prod",pod_name="old",container_name="vllm",id="5",kind="data_race",severity="error"} 1"#,
    ];
    let start = Instant::now();
    assert_eq!(samples(&metrics.snapshot(found(), start), "npusan_findings{"), expected);

    metrics.enrol(ProcessId(9), &in_pod(7, "reuses-the-pid"));
    assert_eq!(
        samples(&metrics.snapshot(found(), start + LINGER / 2), "npusan_findings{"),
        expected
    );
    assert_eq!(samples(&metrics.snapshot(found(), start + LINGER), "npusan_findings{"), [""; 0]);
}

#[test]
fn containers_past_the_cap_share_their_series() {
    let mut script = Script::new();
    for pod in 0..CONTAINERS.size as u32 + 2 {
        script.start_process(in_pod(PID + 1 + pod, &pod.to_string()));
    }
    let lines = samples(&quiet(&mut metrics(&script, 9)), "npusan_processes");
    assert_eq!(lines.len(), CONTAINERS.size + 1);
    assert_eq!(lines[..2], [" 1", r#"{container_name="(other)"} 3"#]);
}

#[test]
fn a_blind_process_stays_blind_when_its_container_is_learnt() {
    let mut script = Script::new();
    let blindness = Blindness { check: Check::Races, off: true, why: String::new() };
    script.push(Kind::Blind(Box::new(blindness)));
    script.push(Kind::Process(Box::new(in_pod(PID, "chat"))));
    let mut blind = samples(&quiet(&mut metrics(&script, 9)), "npusan_blind_processes");
    blind.retain(|line| line.ends_with(" 1"));
    assert!(matches!(&blind[..], [line] if line.contains(r#"pod_name="chat""#)), "{blind:?}");
}
