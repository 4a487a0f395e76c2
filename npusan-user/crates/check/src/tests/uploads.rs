//! Pinned buffers.

use super::program::*;

/// Two uploads that see different bytes.
fn refill(
    before: impl FnOnce(&mut Program, Tensor, Tensor),
    between: impl FnOnce(&mut Program, Tensor, Tensor),
) -> Program {
    let (mut p, x) = start();
    let host = p.allocate(Origin::Pinned);
    before(&mut p, host, x);
    p.upload(M, host, x, 1);
    between(&mut p, host, x);
    p.upload(M, host, x, 2);
    p
}

fn nothing(_: &mut Program, _: Tensor, _: Tensor) {}

#[test]
fn a_buffer_is_refilled_only_once_its_upload_is_over() {
    let found = refill(nothing, nothing).expect(HostBufferRace);
    assert!(found.accesses.iter().all(|reported| reported.access.mode == Mode::Read));
    refill(nothing, |p, _, _| p.sync(S)).expect(HostBufferRace);
    refill(nothing, |p, _, _| p.sync(M)).expect_clean();
    refill(nothing, |p, _, _| {
        let sent = p.record_event(M);
        p.sync_event(sent);
    })
    .expect_clean();
}

#[test]
fn the_same_bytes_can_be_uploaded_again() {
    let (mut p, x) = start();
    let (host, y) = (p.allocate(Origin::Pinned), p.settled());
    p.upload(S, host, y, 1);
    p.upload(M, host, x, 1);
    p.sync(M);
    p.expect_clean();
    p.upload(M, host, x, 2);
    assert_eq!(p.expect(HostBufferRace).accesses[0].stream, Some(S));
}

#[test]
fn bytes_that_something_else_could_change_prove_nothing() {
    let download = |p: &mut Program, host, x| p.copy(M, x, host);
    let callback = |p: &mut Program, _, _| _ = p.launch(M, LaunchKind::Callback, &[]);
    let opaque = |p: &mut Program, _, _| _ = p.replay(M, GraphId(99));
    let graph = |p: &mut Program, host, x| {
        let graph = p.capture(|p| p.copy(C, x, host));
        p.replay(M, graph);
    };
    let writers: [fn(&mut Program, Tensor, Tensor); 4] = [download, callback, opaque, graph];
    for writer in writers {
        refill(writer, nothing).expect_clean();
        refill(nothing, writer).expect_clean();
        let finished = |p: &mut Program, host, x| {
            writer(p, host, x);
            p.sync(M);
        };
        refill(finished, nothing).expect(HostBufferRace);
    }
    refill(nothing, |p, host, _| _ = p.host(host.write())).expect(DataRace);
}

#[test]
fn a_download_from_before_a_cut_may_still_be_pending() {
    refill(|p, _, _| p.cut(Cut::Attach), nothing).expect_clean();
    let drained = |p: &mut Program, _, _| {
        p.cut(Cut::Attach);
        p.sync(M);
    };
    refill(drained, nothing).expect(HostBufferRace);
}

#[test]
fn copies_race_on_their_host_range() {
    let (mut p, x) = start();
    let (host, y) = (p.allocate(Origin::Pinned), p.settled());
    p.copy(M, x, host);
    p.upload(S, host, y, 1);
    p.expect(DataRace);
}
