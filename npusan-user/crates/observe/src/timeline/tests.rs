use npusan_activity::*;
use serde_json::Value;

use super::Timeline;
use crate::script::{MAIN, PID, SIDE, START, Script};

const GRAPH: GraphId = GraphId(0x99);

struct Trace(Vec<Value>);

impl Trace {
    fn of(script: &Script) -> Self {
        let mut text = Vec::new();
        let mut timeline = Timeline::new(&mut text);
        script.play(|activity, catalog| timeline.observe(activity, catalog));
        timeline.mark(START, ProcessId(1), "data race");
        timeline.finish().unwrap();
        Self(serde_json::from_slice(&text).unwrap())
    }

    fn with(&self, key: &'static str, value: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |event| event[key] == value)
    }

    fn lane(&self, event: &Value) -> &str {
        let name = self.with("name", "thread_name").find(|name| name["tid"] == event["tid"]);
        name.unwrap()["args"]["name"].as_str().unwrap()
    }

    /// Each as `lane / name`.
    fn slices(&self, category: &'static str) -> Vec<String> {
        let slices = self.with("ph", "X").filter(|slice| slice["cat"] == category);
        slices.map(|it| format!("{} / {}", self.lane(it), it["name"].as_str().unwrap())).collect()
    }

    /// Each as `from > to`, by the slices that start at its ends.
    fn arrows(&self) -> Vec<String> {
        let slice = |end: &Value| {
            let mut slices = self.with("ph", "X");
            let found = slices.find(|it| it["tid"] == end["tid"] && it["ts"] == end["ts"]);
            found.unwrap()["name"].as_str().unwrap()
        };
        let ends = self.with("ph", "s").zip(self.with("ph", "f"));
        ends.map(|(from, to)| format!("{} > {}", slice(from), slice(to))).collect()
    }
}

#[test]
fn an_arrow_joins_enqueue_and_launch_whichever_is_told_first() {
    let mut script = Script::new();
    script.timing_with(Metric::Queue, "a", 9000, |it| it.launch = 1);
    script.thread = PID + 1;
    script.timing_with(Metric::Launch, "a", 4500, |it| it.launch = 1);
    script.timing_with(Metric::Launch, "b", 4500, |it| it.launch = 2);
    (script.thread, script.time) = (PID, START);
    script.timing_with(Metric::Queue, "b", 9000, |it| it.launch = 2);

    let trace = Trace::of(&script);
    assert_eq!(trace.arrows(), ["enqueue a > a", "enqueue b > b"]);
    let launch = trace.with("cat", "launch").next().unwrap();
    assert_eq!((&launch["ts"], &launch["dur"]), (&(START / 1000 + 40).into(), &4.into()));
    assert_eq!(launch["args"]["host_ns"], 4500);
}

#[test]
fn a_wait_points_to_the_latest_record_but_not_across_a_loss() {
    let mut script = Script::new();
    script.at(5).launch("a", SIDE, &[]);
    script.wait_stream(MAIN, SIDE);
    script.push(Kind::Cut(Cut::Loss(3)));
    script.push(Kind::Wait { event: EventId(7), stream: MAIN });

    let trace = Trace::of(&script);
    assert_eq!(trace.slices("work"), ["stream 0xa1 / a"]);
    assert_eq!(trace.with("cat", "work").next().unwrap()["args"]["line"], "serve.py:5");
    assert_eq!(trace.arrows(), ["record event > wait for event"]);
    let markers: Vec<_> = trace.with("ph", "i").map(|marker| &marker["name"]).collect();
    assert_eq!(markers, ["3 records lost", "data race"]);
}

fn diamond(script: &mut Script) {
    script.capture(GRAPH, |script| {
        script.launch("a", MAIN, &[]);
        script.wait_stream(SIDE, MAIN);
        script.launch("b", SIDE, &[]);
        script.push(Kind::GroupBegin { stream: MAIN });
        script.range("attention", |script| _ = script.launch("c", MAIN, &[]));
        script.push(Kind::GroupEnd { stream: MAIN, group: Some(GroupId(5)) });
        script.wait_stream(MAIN, SIDE);
        script.launch("d", MAIN, &[]);
    });
}

#[test]
fn a_replay_shows_its_nodes_on_their_lanes_with_their_dependencies() {
    let mut script = Script::new();
    diamond(&mut script);
    script.replay(GRAPH, Vec::new());
    script.launch("after", SIDE, &[]);

    let trace = Trace::of(&script);
    assert_eq!(trace.slices("work"), ["stream 0xa0 / replay graph 1", "stream 0xa1 / after"]);
    assert_eq!(
        trace.slices("node"),
        [
            "graph nodes: stream 0xa0 / a",
            "graph nodes: stream 0xa1 / b",
            "graph nodes: attention / c",
            "graph nodes: stream 0xa0 / d"
        ]
    );
    assert_eq!(trace.arrows(), ["replay graph 1 > a", "a > b", "a > c", "c > d", "b > d"]);
}

#[test]
fn an_update_replaces_a_node_and_keeps_its_annotation() {
    let mut script = Script::new();
    diamond(&mut script);
    script.push(Kind::UpdateBegin { stream: SIDE, group: GroupId(5) });
    script.launch("new", SIDE, &[]);
    script.push(Kind::UpdateEnd { stream: SIDE });
    script.replay(GRAPH, Vec::new());

    let trace = Trace::of(&script);
    assert_eq!(trace.slices("work"), ["stream 0xa0 / replay graph 1"]);
    assert_eq!(trace.slices("node")[2], "graph nodes: attention / new");
}

#[test]
fn an_external_event_draws_no_stream_into_a_capture() {
    let mut script = Script::new();
    script.push(Kind::EventCreated { event: EventId(7), kind: EventKind::Flag });
    script.capture(GRAPH, |script| {
        script.wait_stream(SIDE, MAIN);
        script.launch("eager", SIDE, &[]);
    });
    assert_eq!(Trace::of(&script).slices("work"), ["stream 0xa1 / eager"]);
}

#[test]
fn a_graph_that_may_have_changed_shows_no_nodes() {
    for change in [Kind::GraphDestroyed { graph: GRAPH }, Kind::Cut(Cut::Loss(1))] {
        let mut script = Script::new();
        diamond(&mut script);
        script.push(change);
        script.replay(GRAPH, Vec::new());
        let trace = Trace::of(&script);
        assert_eq!(trace.with("cat", "node").count(), 0);
        let replay = trace.with("cat", "work").next().unwrap();
        assert_eq!(replay["args"]["note"], "its capture was not seen");
    }
}

#[test]
fn ranges_nest_and_end_whatever_the_program_does() {
    let mut script = Script::new();
    let [a, b, never_begun] = ["a", "b", "c"].map(|name| script.name(name));
    script.push(Kind::RangeBegin { name: a });
    script.push(Kind::RangeBegin { name: b });
    script.push(Kind::RangeEnd { name: never_begun });
    script.push(Kind::RangeEnd { name: a });
    script.launch("last", MAIN, &[]);

    let trace = Trace::of(&script);
    let span = |it: &Value| {
        (it["name"].to_string(), it["ts"].as_u64().unwrap() % 1000, it["dur"].as_u64())
    };
    let spans: Vec<_> = trace.with("cat", "annotation").map(span).collect();
    let expected = [("b", 40, 20), ("a", 30, 30), ("b", 60, 10)];
    assert_eq!(spans, expected.map(|(name, ts, dur)| (format!("{name:?}"), ts, Some(dur))));
}

#[test]
fn the_memory_counter_follows_blocks_and_frees_of_unknown_size() {
    let block = |len, origin| Block { span: Span { start: 0x1000, len }, origin, device: None };
    let guards = Guards::Unknown;
    let mut script = Script::new();
    script.push(Kind::Alloc(block(4096, Origin::Device)));
    script.push(Kind::Alloc(block(512, Origin::Pool { owner: MAIN })));
    script.push(Kind::Free { block: block(0, Origin::Device), guards });

    let trace = Trace::of(&script);
    let counts: Vec<_> = trace.with("ph", "C").map(|count| count["args"].to_string()).collect();
    assert_eq!(counts, [r#"{"reserved":4096}"#, r#"{"allocated":512}"#, r#"{"reserved":0}"#]);
}

#[test]
fn a_full_disk_is_reported_at_the_end() {
    let mut timeline = Timeline::new(std::fs::File::create("/dev/full").unwrap());
    Script::new().play(|activity, catalog| timeline.observe(activity, catalog));
    assert_eq!(timeline.finish().unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}
