//! Damaged input, and tables that fill up.

use fastrand::Rng;

use super::program::*;
use super::shapes::region;

/// Few distinct values, so that activities refer to each other, and the extremes among them.
fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..16) {
        0 => u64::MAX - rng.u64(..3),
        1 => 1 << rng.u8(..64),
        2..=5 => 64 * rng.u64(..4),
        _ => rng.u64(..4),
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn accesses(rng: &mut Rng) -> Accesses {
    let count = rng.u8(..4);
    let access = |_| {
        let dims: Vec<_> = (0..rng.u8(..4)).map(|_| (number(rng), number(rng))).collect();
        let region = region(number(rng), pick(rng, [0, 1, 4, 4, 255]), &dims);
        let extents =
            [Extent::Exact, Extent::Exact, Extent::Indexed, Extent::Pointer, Extent::ToEnd];
        let mode = pick(rng, [Mode::Read, Mode::Write, Mode::Unknown]);
        Access { mode, extent: pick(rng, extents), region }
    };
    (0..count).map(access).collect()
}

fn nonsense(rng: &mut Rng) -> Kind {
    let [a, b, c] = [(); 3].map(|()| number(rng));
    let stream = StreamId(pick(rng, [0, 1, 2, u32::MAX]));
    let (event, graph, group) = (EventId(a % 3), GraphId(a % 2), GroupId(a % 2));
    let span = Span { start: b, len: c };
    let pool = Origin::Pool { owner: stream };
    let known_pool =
        Origin::KnownPool { owner: stream, private: rng.bool().then_some(PoolId(a % 2)) };
    let origin = pick(rng, [pool, known_pool, Origin::Device, Origin::Pinned]);
    let block = Block { span, origin, device: None };
    let kinds =
        [LaunchKind::Operator, LaunchKind::Copy, LaunchKind::Callback, LaunchKind::Collective];
    let events = [EventKind::Latest, EventKind::Flag, EventKind::Notify, EventKind::Shared];
    let scopes = [Scope::Stream(stream), Scope::Event(event), Scope::Context(Some(a))];
    let info = StreamInfo { context: Some(b), unsynced: rng.bool(), ..StreamInfo::default() };
    let cuts = [Cut::Attach, Cut::Loss(a), Cut::Window { unobserved_ns: a }];
    match rng.u8(..48) {
        0..=2 => Kind::Alloc(block),
        3 | 4 => Kind::Free { block, guards: Guards::Known([].into_iter().collect()) },
        5 => Kind::Free { block, guards: Guards::Unknown },
        6 => Kind::RecordStream { address: a, stream: Some(stream) },
        7 => Kind::EraseStream { address: a, stream: Some(stream) },
        8 => Kind::HostAccess { name: OP, accesses: accesses(rng) },
        9 => Kind::Sample { stream, pieces: [Piece { span, digest: a }].into() },
        10 => Kind::EventCreated { event, kind: pick(rng, events) },
        11 => Kind::EventDestroyed { event },
        12..=14 => Kind::Record { event, stream },
        15..=17 => Kind::Wait { event, stream },
        18 => Kind::Reset { event, stream },
        19 => Kind::ValueWrite { address: a, value: b, stream },
        20 => Kind::ValueWait { address: a, value: b, until: Condition::AtLeast, stream },
        21 => Kind::SyncBegin(pick(rng, scopes)),
        22 => Kind::SyncEnd { done: rng.bool() },
        23 => Kind::StreamDestroyed { stream },
        24 => Kind::CaptureBegin { stream },
        25 | 26 => Kind::CaptureEnd { stream, graph: Some(graph) },
        27 => Kind::GroupBegin { stream },
        28 => Kind::GroupEnd { stream, group: Some(group) },
        29 if rng.bool() => Kind::UpdateBegin { stream, group },
        30 => Kind::UpdateEnd { stream },
        31..=33 => {
            Kind::Replay(Replay { id: a, graph, stream, callbacks: vec![(b, accesses(rng))] })
        }
        34 if rng.bool() => Kind::GraphDestroyed { graph },
        35 => Kind::Stream { stream, info },
        36 if rng.u8(..16) == 0 => Kind::Cut(pick(rng, cuts)),
        38 => Kind::GraphPool { graph, pool: PoolId(b % 2), sole_user: rng.bool() },
        39 if rng.bool() => {
            let (segments, live) = (vec![span], vec![(Span { start: c, len: a }, stream)]);
            Kind::PoolContents(Box::new(PoolContents { pool: PoolId(b % 2), segments, live }))
        }
        39 => Kind::HostDestination(span),
        40 if rng.bool() => Kind::CallbackBegin(Some(CallbackRun { launch: a, replay: a })),
        40 => Kind::CallbackEnd,
        37 if rng.u8(..8) == 0 => Kind::End { exited: rng.bool() },
        _ => {
            let (kind, accesses) = (pick(rng, kinds), accesses(rng));
            Kind::Launch(Launch { id: a, name: OP, kind, stream, accesses, gap: None, blocks: 0 })
        }
    }
}

#[test]
fn any_sequence_gives_well_formed_findings() {
    let mut rng = Rng::with_seed(3);
    let mut checker = Checker::new(Options { check_live: true });
    for _ in 0..60_000 {
        let (time, process, thread) = (number(&mut rng), ProcessId(rng.u32(..2)), rng.u32(..2));
        let stack = StackId(rng.u32(..8));
        checker.observe(
            &Activity { time, process, thread, stack, kind: nonsense(&mut rng) },
            &Catalog::default(),
        );
    }
    assert!(checker.findings().len() > 50);
    for finding in checker.findings() {
        assert!((1..=2).contains(&finding.accesses.len()) && finding.count > 0, "{finding:?}");
    }
    assert!(checker.coverage().checked <= checker.coverage().launches);
}

/// `M` writes and `S` waits for it, with `flood` between the record and the wait.
#[track_caller]
fn overflows(table: &str, flood: impl FnOnce(&mut Program)) {
    let (mut p, x) = start();
    p.write(M, x);
    let written = p.record_event(M);
    flood(&mut p);
    p.wait(S, written);
    p.write(S, x);
    p.push(Kind::End { exited: true });
    let checker = with_limits_of(1000, || p.observed());
    assert_eq!(checker.findings(), []);
    assert_eq!(Vec::from_iter(checker.coverage().overflows.iter().map(|it| &*it.limit)), [table]);
}

#[test]
fn a_full_table_is_counted_and_invents_nothing() {
    overflows("streams", |p| (10..600).for_each(|stream| _ = p.op(StreamId(stream), &[])));
    overflows("events", |p| (0..1100).for_each(|_| _ = p.record_event(S2)));
    overflows("flags and values", |p| (0..1100).for_each(|at| p.value_write(S2, 8 * at, 1)));
    overflows("waits before their record", |p| {
        p.value_wait(S2, 8, Condition::Equal, 1);
        (0..1100).for_each(|_| _ = p.op(S2, &[]));
    });
    overflows("access history", |p| {
        for _ in 0..1100 {
            let elsewhere = p.old(Origin::Device);
            p.read(S2, elsewhere);
        }
    });
}

#[test]
fn finished_work_makes_room_without_loss() {
    let (mut p, x) = start();
    p.write(M, x);
    for number in 10..600 {
        let stream = StreamId(number);
        for _ in 0..20 {
            let elsewhere = p.old(Origin::Device);
            p.read(stream, elsewhere);
        }
        (0..10).for_each(|_| _ = p.record_event(stream));
        p.sync(stream);
        p.push(Kind::StreamDestroyed { stream });
    }
    p.write(S, x);
    let checker = with_limits_of(1000, || p.observed());
    assert_eq!((checker.findings().len(), checker.coverage().overflows.iter().count()), (1, 0));
}

#[test]
fn warnings_crowd_out_no_finding() {
    let (mut p, x) = start();
    p.write(M, x);
    for stack in 0..1100 {
        p.stack = Some(StackId(stack));
        p.op(S, &[x.pointer()]);
    }
    p.write(S, x);
    let checker = with_limits_of(1000, || p.observed());
    assert_eq!(checker.findings().last().map(|found| found.uncertainty), Some(None));
    let dropped = checker.coverage().overflows.iter().map(|it| (&*it.limit, it.count));
    assert_eq!(Vec::from_iter(dropped), [("warnings", 100)]);
}

#[test]
fn suppressed_findings_crowd_out_no_finding() {
    let (mut p, x) = start();
    p.write(M, x);
    for stack in 0..150 {
        p.stack = Some(StackId(stack));
        p.read(S, x);
    }
    let (mut checker, mut suppressed) = (Checker::new(Options::default()), 0);
    for activity in &p.activities {
        with_limits_of(100, || {
            checker.observe(activity, &Catalog::default());
            if suppressed < checker.findings().len().min(100) {
                checker.suppress(suppressed);
                suppressed += 1;
            }
        });
    }
    assert_eq!((checker.findings().len(), checker.coverage().blindspots()), (150, vec![]));
}
