//! The lines above the table, which give the report's main points in brief.

use npusan_observe::units::{bytes, counted, duration, percent, times};
use npusan_report::{Coverage, Finding, Report, Step, steps};

pub fn coverage(coverage: &Coverage) -> String {
    let Coverage { launches, checked, lost_records, watched_ns, unobserved_ns, .. } = *coverage;
    let visible = launches.saturating_sub(coverage.opaque_replays);
    let mut parts = vec![match coverage.opaque_replays {
        _ if coverage.latency_only => "latency only, nothing checked".to_owned(),
        0 => format!("{} of {} checked", percent(checked, launches), counted(launches, "launch")),
        // One opaque replay can hold thousands of launches, so beside it no share is given.
        opaque => {
            let replays = counted(opaque, "graph replay");
            format!(
                "{replays} not seen inside; {checked} of {} checked",
                counted(visible, "other launch")
            )
        }
    }];
    parts.push(format!("{} lost", counted(lost_records, "record")));
    if unobserved_ns > 0 {
        let share = percent(watched_ns.saturating_sub(unobserved_ns), watched_ns);
        parts.push(format!("sampled: {share} of the time observed"));
    }
    let off = coverage.blind.iter().filter(|blind| blind.off);
    parts.extend(off.map(|blind| format!("{} off", blind.check)));
    parts.join(", ")
}

pub fn memory(report: &Report, is_watched: impl Fn(u32) -> bool) -> Option<String> {
    let watched = report.processes.iter().filter(|it| is_watched(it.process.pid));
    let figures: Vec<_> = watched.filter_map(|it| it.memory).collect();
    let allocated = figures.iter().map(|it| it.allocated_bytes).reduce(u64::saturating_add)?;
    let reserved =
        figures.iter().try_fold(0, |sum, it| Some(it.reserved_bytes?.saturating_add(sum)));
    let mut line = match reserved {
        Some(reserved) => {
            format!("memory: {} allocated, {} reserved", bytes(allocated), bytes(reserved))
        }
        None => format!("memory: {} allocated while watched", bytes(allocated)),
    };
    let growing = report.memory.iter().max_by_key(|it| it.growth_per_step_bytes);
    if let Some(growing) = growing.filter(|it| it.growth_per_step_bytes > 0) {
        let place =
            growing.frame().map(|frame| format!(" at {}", frame.brief())).unwrap_or_default();
        line += &format!("; it grows by {} a step{place}", bytes(growing.growth_per_step_bytes));
    }
    Some(line)
}

/// One line for each kind of step, and one for each straggler.
pub fn steps(all: &[Step]) -> Vec<String> {
    let representatives = steps::representatives(all);
    let width = representatives.iter().map(|step| step.name.chars().count()).max().unwrap_or(0);
    let line = |step: &&Step| {
        let share = |part: u64| (part as f64 * 100.0 / step.total_ns.max(1) as f64).round();
        format!(
            "step {:width$}  {:>6}-bound {:>6.1}/s  p50 {:>7}  p99 {:>7}  \
             Python {}%, launching {}%, blocked {}%",
            step.name,
            steps::bound_name(step.bound),
            step.per_second,
            duration(step.p50_ns),
            duration(step.p99_ns),
            share(step.python_ns),
            share(step.launching_ns),
            share(step.blocked_ns),
        )
    };
    let stragglers = representatives.iter().filter(|step| step.straggler);
    let stragglers =
        stragglers.map(|it| format!("straggler in {}: pid {}", it.name, steps::process(it)));
    representatives.iter().map(line).chain(stragglers).collect()
}

pub fn alarms(report: &Report) -> Vec<String> {
    let stalls = report.stalls.iter().filter(|stall| stall.ongoing);
    let mut lines: Vec<_> = stalls.map(|stall| format!("stall: {}", stall.brief())).collect();
    lines.extend(report.findings.iter().chain(&report.warnings).map(finding));
    let shortages = report.out_of_memory.iter().filter(|it| !it.recovered);
    lines.extend(
        shortages.map(|it| format!("out of memory: pid {}: {}", it.process.label(), it.headline())),
    );
    let failures = report.failures.iter().map(|failure| failure.count).reduce(u64::saturating_add);
    lines.extend(failures.map(|count| counted(count, "failed call")));
    lines
}

fn finding(finding: &Finding) -> String {
    let (noun, times) = (finding.severity.noun(), times(finding.count));
    let lines: Vec<_> = finding.accesses.iter().filter_map(|access| access.site.brief()).collect();
    let lines = if lines.is_empty() { String::new() } else { format!(" ({})", lines.join(", ")) };
    format!("{noun} {}, {times}{lines}: {}", finding.id, finding.headline)
}
