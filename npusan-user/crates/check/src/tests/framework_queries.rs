//! The framework's own queries make memory safe to reuse, and hide no race.

use super::program::*;

const ASKERS: [Asker; 3] = [Asker::Allocator, Asker::PinnedPool, Asker::Watchdog];

fn query(p: &mut Program, stream: StreamId, asker: Asker) {
    let event = p.record_event(stream);
    p.push(Kind::FrameworkQuery { event, asker });
}

#[test]
fn a_query_orders_no_work() {
    for asker in ASKERS {
        let (mut p, x) = start();
        p.write(S, x);
        query(&mut p, S, asker);
        p.read(M, x);
        p.expect(DataRace);
    }
}

#[test]
fn a_query_does_not_let_the_host_refill_a_source() {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    p.upload(M, host, x, 1);
    query(&mut p, M, Asker::PinnedPool);
    p.upload(M, host, x, 2);
    p.expect(HostBufferRace);
}

#[test]
fn a_device_block_is_released_only_by_the_watchdog_s_query() {
    for asker in ASKERS {
        let (mut p, x) = start();
        p.read(S, x);
        query(&mut p, S, asker);
        p.free(x);
        let next = p.reuse(x);
        p.write(M, next);
        p.expect_unless(asker == Asker::Watchdog, MissingRecordStream);
    }
}

#[test]
fn a_query_after_the_free_comes_too_late() {
    let (mut p, x) = start();
    p.read(S, x);
    p.free(x);
    query(&mut p, S, Asker::Watchdog);
    let next = p.reuse(x);
    p.write(M, next);
    p.expect(MissingRecordStream);
}

#[test]
fn a_pinned_block_is_released_only_by_its_pool_s_query() {
    for (asker, to_the_runtime) in ASKERS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut p, x) = start();
        let host = p.allocate(Origin::Pinned);
        p.copy(M, x, host);
        query(&mut p, M, asker);
        if to_the_runtime {
            p.free(host);
        } else {
            p.push(Kind::PinnedAlloc { name: OP, span: host.block.span });
            p.copy(S, x, host);
        }
        p.expect_unless(asker == Asker::PinnedPool, UseAfterFree);
    }
}

#[test]
fn a_query_is_a_sync_if_blocks_change_hands_unseen() {
    let (mut p, x) = start();
    p.switch_off(Check::Lifetimes);
    p.write(S, x);
    query(&mut p, S, Asker::Watchdog);
    p.write(M, x);
    p.expect_clean();
}

#[test]
fn a_graph_s_block_is_handed_out_again_once_the_allocator_has_seen_its_guard_finish() {
    for asker in ASKERS {
        let mut p = Program::default();
        let output = p.old(Origin::KnownPool { owner: C, private: Some(PoolId(7)) });
        let capture = |p: &mut Program| {
            p.capture(|p| {
                let output = p.reuse(output);
                p.write(C, output);
            })
        };
        capture(&mut p);
        p.read(S, output);
        p.free_guarded(output, &[S]);
        query(&mut p, S, asker);
        let next = capture(&mut p);
        p.replay(M, next);
        p.expect_unless(asker == Asker::Allocator, UseAfterFree);
    }
}
