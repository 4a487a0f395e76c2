//! The checker's speed and memory on synthetic streams. Not a test: it prints, and is run by
//! `cargo test --release -p npusan check::tests::speed -- --ignored --nocapture`.

use std::time::Instant;

use super::program::*;

/// Of the thread's own CPU time, so that other load on the machine counts for little.
fn cpu_ns() -> f64 {
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap();
    std::time::Duration::from(now).as_nanos() as f64
}

fn resident_kb() -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Gives what `p` holds once, and then what `step` adds `rounds` times, with no sync.
fn measure(name: &str, mut p: Program, rounds: usize, step: impl FnOnce(&mut Program)) {
    let mut checker = p.observed();
    p.activities.clear();
    step(&mut p);
    let mut feed = |rounds| {
        for _ in 0..rounds {
            p.activities.iter().for_each(|activity| checker.observe(activity));
        }
    };
    feed(rounds / 10);
    let (memory, started) = (resident_kb(), cpu_ns());
    feed(rounds);
    let (spent, growth) = (cpu_ns() - started, resident_kb() - memory);
    let each = spent / (rounds * p.activities.len()) as f64;
    let round = spent / rounds as f64;
    println!("{name}: {each:.0} ns an activity, {round:.0} ns a round, {growth} kB more memory");
    assert_eq!((checker.findings(), checker.coverage().dropped.len()), (&[][..], 0));
}

/// Each operator reads two live tensors and writes a new one, which is then freed. Every sixteenth
/// moves to the next stream, with a wait.
fn operators(tensors: usize, streams: u32) {
    const OPERATORS: usize = 20_000;
    let (mut p, mut rng) = (Program::default(), fastrand::Rng::with_seed(4));
    let live: Vec<_> = (0..tensors).map(|_| p.empty(M)).collect();
    let outputs: Vec<_> =
        (0..streams).map(|own| p.old(Origin::Pool { owner: StreamId(own) })).collect();
    measure(&format!("{tensors} tensors, {streams} streams"), p, 500, |p| {
        let stream = |index: usize| StreamId((index / 16) as u32 % streams);
        for index in 0..OPERATORS {
            let (own, next) = (stream(index), stream(index + 1));
            let output = p.reuse(outputs[own.0 as usize]);
            let [a, b] = [(); 2].map(|()| live[rng.usize(..tensors)]);
            p.op(own, &[a.read(), b.read(), output.write()]);
            p.free(output);
            if own != next {
                p.wait_stream(next, own);
            }
        }
    });
}

fn replays(nodes: usize, sampler: bool) {
    let mut p = Program::default();
    let weights: Vec<_> = (0..nodes).map(|_| p.empty(M)).collect();
    let (logits, tokens) = (p.empty(M), p.empty(S));
    let graph = p.capture(|p| {
        for weight in &weights {
            p.op(C, &[weight.read(), logits.write()]);
        }
    });
    let beside = if sampler { "beside a sampler" } else { "alone" };
    measure(&format!("a graph of {nodes} nodes, {beside}"), p, 100_000, |p| {
        p.replay(M, graph);
        if sampler {
            p.wait_stream(M, S);
            p.write(S, tokens);
        }
    });
}

#[test]
#[ignore = "a benchmark, for a release build"]
fn speed() {
    let started = Instant::now();
    for (tensors, streams) in [(1000, 1), (10_000, 1), (1000, 4), (10_000, 4), (1000, 40)] {
        operators(tensors, streams);
    }
    for (nodes, sampler) in [(20, false), (2000, false), (20, true), (2000, true)] {
        replays(nodes, sampler);
    }
    println!("all in {:.0?}", started.elapsed());
}
