//! Checks what `npusan doctor --library` finds in released wheels against tests/probe-sites.json.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{shell, wheels};

/// One version of each kind. The old one hides its tensor hooks and has two of one name; the new
/// one is linked so that addresses differ from offsets, and has two `recordStream`s.
const USUAL_VERSIONS: [&str; 2] = ["2.1.0.post17", "2.14.0"];

#[derive(clap::Args, Default)]
pub struct Args {
    /// Check every listed wheel, and not just an old and a new one for each architecture
    #[arg(long)]
    all: bool,
    /// Use a release build, whose times are the ones that users see
    #[arg(long)]
    release: bool,
}

#[derive(Deserialize)]
struct Wheel {
    torch_npu: String,
    python: String,
    #[serde(flatten)]
    expected: Sites,
}

/// The part of `doctor`'s report that is compared.
#[derive(Deserialize, Default, Clone)]
struct Sites {
    arch: String,
    build_id: String,
    file_offsets: BTreeMap<String, u64>,
    pool_layout: BTreeMap<String, u64>,
    #[serde(default)]
    missing: BTreeMap<String, String>,
    /// These are shown, and not compared.
    #[serde(default)]
    single_stepped: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut wheels = listed()?;
    wheels.retain(|wheel| args.all || USUAL_VERSIONS.contains(&wheel.torch_npu.as_str()));
    let npusan = shell::npusan(args.release)?;
    let mut wrong = 0;
    for Wheel { torch_npu, python, expected } in &wheels {
        let library = wheels::library(torch_npu, &expected.arch, python)?;
        let (found, time) = doctor(&npusan, &library)?;
        let faults = differences(expected, &found);
        let verdict = if faults.is_empty() { "ok" } else { "WRONG" };
        println!("{torch_npu:<14} {:<8} {:.2} s  {verdict}", expected.arch, time.as_secs_f64());
        println!("    single-stepped: {}", found.single_stepped.join(", "));
        for fault in &faults {
            println!("    {fault}");
        }
        wrong += usize::from(!faults.is_empty());
    }
    ensure!(wrong == 0, "the probe sites of {wrong} of {} wheels are wrong", wheels.len());
    Ok(())
}

fn listed() -> Result<Vec<Wheel>> {
    let path = shell::root().join("tests/probe-sites.json");
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// `doctor`'s report and how long it took. It exits non-zero for a missing site, but still reports.
fn doctor(npusan: &Path, library: &Path) -> Result<(Sites, Duration)> {
    let mut command = Command::new(npusan);
    command.args(["doctor", "--json", "-", "--library"]).arg(library).stdin(Stdio::null());
    let start = Instant::now();
    let output = command.output().with_context(|| format!("cannot start {}", npusan.display()))?;
    let time = start.elapsed();
    let complaint = || {
        let stderr = String::from_utf8_lossy(&output.stderr);
        format!("doctor ended with {} on {}: {}", output.status, library.display(), stderr.trim())
    };
    let found: Sites = serde_json::from_slice(&output.stdout).with_context(complaint)?;
    ensure!(output.status.success() || !found.missing.is_empty(), complaint());
    Ok((found, time))
}

fn differences(expected: &Sites, found: &Sites) -> Vec<String> {
    if (&found.arch, &found.build_id) != (&expected.arch, &expected.build_id) {
        return vec![format!("this is another build: {} for {}", found.build_id, found.arch)];
    }
    let offset = |sites: &Sites, name| {
        let offset = sites.file_offsets.get(name).or(sites.pool_layout.get(name));
        offset.map_or("nothing".to_owned(), |offset| offset.to_string())
    };
    let names: BTreeSet<_> = [expected, found]
        .into_iter()
        .flat_map(|sites| sites.file_offsets.keys().chain(sites.pool_layout.keys()))
        .collect();
    let moved =
        names.into_iter().filter(|name| !found.missing.contains_key(*name)).filter_map(|name| {
            let (expected, found) = (offset(expected, name), offset(found, name));
            (expected != found).then(|| format!("{name}: expected {expected}, found {found}"))
        });
    moved.chain(found.missing.iter().map(|(name, why)| format!("{name}: {why}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_versions_are_listed_for_both_architectures() {
        let wheels = listed().unwrap();
        let usual = wheels.iter().filter(|wheel| USUAL_VERSIONS.contains(&&*wheel.torch_npu));
        let kinds: BTreeSet<_> =
            usual.map(|wheel| (&wheel.torch_npu, &wheel.expected.arch)).collect();
        assert_eq!(kinds.len(), 4);
    }

    #[test]
    fn every_kind_of_difference_is_told() {
        let offsets = |pairs: &[(&str, u64)]| pairs.iter().map(|&(k, v)| (k.into(), v)).collect();
        let file_offsets = offsets(&[("alloc", 1), ("free", 2), ("tensor", 3)]);
        let expected = Sites { file_offsets, ..Sites::default() };
        assert!(differences(&expected, &expected).is_empty());

        let found = Sites {
            file_offsets: offsets(&[("alloc", 9), ("enqueue", 4)]),
            pool_layout: offsets(&[("use_count", 16)]),
            missing: [("free".into(), "it is ambiguous".into())].into(),
            ..Sites::default()
        };
        let faults = [
            "alloc: expected 1, found 9",
            "enqueue: expected nothing, found 4",
            "tensor: expected 3, found nothing",
            "use_count: expected nothing, found 16",
            "free: it is ambiguous",
        ];
        assert_eq!(differences(&expected, &found), faults);

        let rebuilt = Sites { build_id: "ff".into(), ..expected.clone() };
        assert_eq!(differences(&expected, &rebuilt).len(), 1);
    }
}
