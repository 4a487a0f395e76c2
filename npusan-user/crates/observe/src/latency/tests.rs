use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use npusan_activity::ProcessInfo;

use super::*;
use crate::script::{PID, SIDE, START, Script};

fn rows(script: &Script, by: &[Breakdown]) -> Vec<Row> {
    let mut latency = Latency::new(by);
    let catalog = script.play(|activity, catalog| latency.observe(activity, catalog));
    latency.rows(&catalog)
}

#[test]
fn percentiles_are_within_one_percent_of_the_sorted_times() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut times: Vec<u64> =
        (0..10_000).map(|_| random.u64(1000..) >> random.u32(30..54)).collect();
    let mut script = Script::new();
    times.iter().for_each(|&time| script.timing(Metric::Launch, "aclnnAdd", time));
    times.sort_unstable();

    let [row] = &rows(&script, &[])[..] else { panic!("not one row") };
    assert_eq!((row.count, row.max_ns, row.total_ns), (10_000, times[9999], times.iter().sum()));
    for (got, rank) in
        [(row.p50_ns, 5000), (row.p90_ns, 9000), (row.p99_ns, 9900), (row.p999_ns, 9990)]
    {
        let truth = times[rank - 1];
        assert!((truth..=truth + truth / 100).contains(&got), "{got} for {truth}");
    }
    for Bucket { below_ns, count } in &row.buckets {
        let inside = times.iter().filter(|time| (below_ns / 2..*below_ns).contains(time));
        assert_eq!(*count, inside.count() as u64);
    }
    assert_eq!(row.buckets.iter().map(|bucket| bucket.count).sum::<u64>(), 10_000);
}

#[test]
fn extreme_times_are_counted() {
    let mut script = Script::new();
    for time in [0, u64::MAX, u64::MAX] {
        script.timing(Metric::Copy, "copy", time);
    }
    let row = &rows(&script, &[])[0];
    assert_eq!((row.count, row.p50_ns, row.max_ns), (3, LONGEST_NS, u64::MAX));
    assert_eq!(row.buckets.iter().map(|bucket| bucket.count).sum::<u64>(), 3);
}

#[test]
fn only_syncs_are_split_by_line_and_never_by_the_rest_of_the_stack() {
    let mut script = Script::new();
    for line in [10, 10, 20] {
        script.at(line).timing(Metric::Sync, "aclrtSynchronizeStream", 500);
        script.timing(Metric::Launch, "aclnnAdd", 500);
    }
    let brief = |row: &Row| (row.metric, row.line.as_ref().map(|at| at.line), row.count);
    assert_eq!(
        rows(&script, &[]).iter().map(brief).collect::<Vec<_>>(),
        [("launch", None, 3), ("sync", Some(10), 2), ("sync", Some(20), 1)]
    );
}

#[test]
fn each_breakdown_splits_by_its_own_label() {
    let mut script = Script::new();
    let range = script.name("decode");
    script.timing_with(Metric::Copy, "copy", 900, |it| it.bytes = 1);
    script.timing_with(Metric::Copy, "copy", 200, |it| (it.bytes, it.stream) = (2, Some(SIDE)));
    script.start_process(ProcessInfo { pid: 7, ..Default::default() });
    script.timing_with(Metric::Copy, "copy", 100, |it| (it.bytes, it.range) = (4, range));

    let split = |by| {
        let labels = |row: Row| (row.pid, row.device, row.stream, row.annotation, row.bytes);
        rows(&script, by).into_iter().map(labels).collect::<Vec<_>>()
    };
    let text = |text: &str| Some(text.to_owned());
    assert_eq!(split(&[]), [(None, None, None, None, 7)]);
    assert_eq!(
        split(&[Breakdown::Process]),
        [(Some(PID), None, None, None, 3), (Some(7), None, None, None, 4)]
    );
    assert_eq!(
        split(&[Breakdown::Device, Breakdown::Annotation]),
        [(None, Some(0), None, None, 3), (None, Some(1), None, text("decode"), 4)]
    );
    assert_eq!(
        split(&[Breakdown::Stream]),
        [
            (Some(PID), None, text("0xa0"), None, 1),
            (Some(PID), None, text("0xa1"), None, 2),
            (Some(7), None, text("0xa0"), None, 4)
        ]
    );
}

#[test]
fn timings_past_the_cap_are_counted_in_one_row() {
    let mut script = Script::new();
    for name in (0..ROWS.size + 50).chain([0]) {
        script.timing(Metric::Launch, &name.to_string(), 100);
    }
    let rows = rows(&script, &[]);
    assert_eq!(rows.len(), ROWS.size + 1);
    assert_eq!((&*rows[0].name, rows[0].count), (OTHER, 50));
    assert_eq!((&*rows[1].name, rows[1].count), ("0", 2));
}

#[test]
fn the_interval_log_has_one_histogram_for_each_second_and_tag() {
    let mut script = Script::new();
    script.timing(Metric::Launch, "a, b\n", 2_000_000);
    script.timing(Metric::Queue, "c", 100);
    script.time = START + 1_000_000_000;
    script.timing(Metric::Sync, "ends later", 2_000_000_000);
    script.time = START;
    script.timing(Metric::Queue, "late", 100);

    let mut text = Vec::new();
    let mut log = IntervalLog::new(&mut text);
    script.play(|activity, catalog| log.observe(activity, catalog));
    log.finish().unwrap();

    let entries: Vec<_> = IntervalLogIterator::new(&text).map(Result::unwrap).collect();
    assert_eq!(entries[1], LogEntry::BaseTime(std::time::Duration::from_nanos(START)));
    let intervals = entries[2..].iter().map(|entry| {
        let LogEntry::Interval(it) = entry else { panic!("a second header") };
        (it.start_timestamp().as_secs(), it.tag().unwrap().as_str(), it.max().round())
    });
    assert_eq!(
        intervals.collect::<Vec<_>>(),
        [
            (0, "launch:a__b_", 2.0),
            (0, "queue:c", 0.0),
            (3, "queue:late", 0.0),
            (3, "sync:ends_later", 2005.0)
        ]
    );
}

#[test]
fn the_interval_log_reports_a_full_disk() {
    let mut script = Script::new();
    script.timing(Metric::Launch, "aclnnAdd", 100);
    let mut log = IntervalLog::new(std::fs::File::create("/dev/full").unwrap());
    script.play(|activity, catalog| log.observe(activity, catalog));
    assert_eq!(log.finish().unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}
