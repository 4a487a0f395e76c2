//! Blocks that are used slice by slice.

use fastrand::Rng;

use super::program::*;
use super::shapes::{enumerate, region};

fn cache(p: &mut Program) -> Tensor {
    p.reuse(Tensor::of(Span { start: 1 << 30, len: 1 << 28 }, Origin::Pool { owner: M }))
}

#[test]
fn any_one_of_many_slices_is_remembered() {
    let rows = |x: Tensor, row: u64| x.slice(16 * row, 16 * row + 16);
    let columns = |x: Tensor, column: u64| x.view(column, [(4, 8192), (1, 1)]);
    type Slicer = fn(Tensor, u64) -> Tensor;
    let slicers: [(Slicer, u64); 3] = [(rows, 1), (rows, 2), (columns, 1)];
    for (slice, step) in slicers {
        let mut p = Program::default();
        let x = cache(&mut p);
        (0..3000).for_each(|index| _ = p.write(M, slice(x, step * index)));
        p.read(S, slice(x, step * 3000));
        p.read(S, slice(x, step * 7));
        let checker = p.ended(true);
        let [found] = checker.findings() else { panic!("{:?}", checker.findings()) };
        assert_eq!(found.accesses[0].access, slice(x, step * 7).write());
        assert_eq!(checker.coverage().blindspots(), []);
    }
}

#[test]
fn adjacent_slices_take_no_room() {
    let mut p = Program::default();
    let x = cache(&mut p);
    (0..1000).for_each(|row| _ = p.write(M, x.slice(16 * row, 16 * row + 16)));
    p.read(S, x.slice(0, 1));
    let checker = with_limits_of(32, || p.ended(true));
    assert_eq!((checker.findings().len(), checker.coverage().blindspots()), (1, vec![]));
}

#[test]
fn slices_are_not_merged_across_a_record() {
    for (row, clean) in [(49, true), (50, false)] {
        let mut p = Program::default();
        let x = cache(&mut p);
        for index in 0..100 {
            p.write(M, x.slice(16 * index, 16 * index + 16));
            (index == 49).then(|| p.wait_stream(S, M));
        }
        p.read(S, x.slice(16 * row, 16 * row + 1));
        p.expect_unless(clean, DataRace);
    }
}

#[test]
fn the_index_finds_what_a_comparison_of_bytes_does() {
    let mut outcomes = [0; 2];
    for seed in 0..40 {
        let (mut rng, mut p) = (Rng::with_seed(seed), Program::default());
        let x = cache(&mut p);
        let mut slice = |mode| {
            let dims = [(rng.u64(1..5), [64, 96, 128, 1024][rng.usize(..4)]), (rng.u64(1..4), 1)];
            let region = region(x.address() + 4 * rng.u64(..1500), 4, &dims);
            (enumerate(&region), Access { mode, extent: Extent::Exact, region })
        };
        let writes: Vec<_> = (0..40).map(|_| slice(Mode::Write)).collect();
        writes.iter().for_each(|(_, access)| _ = p.op(M, std::slice::from_ref(access)));
        let mut expected = Vec::new();
        for line in 1000..1040 {
            let (bytes, read) = slice(Mode::Read);
            p.stack = Some(StackId(line));
            p.op(S, &[read]);
            let meets = writes.iter().any(|(written, _)| !written.is_disjoint(&bytes));
            expected.extend(meets.then_some(StackId(line)));
            outcomes[usize::from(meets)] += 1;
        }
        let found: Vec<_> = p.findings().iter().map(|found| lines(found)[1]).collect();
        assert_eq!(found, expected, "seed {seed}");
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn memory_that_is_cut_up_anew_and_overwritten_takes_no_more_room() {
    let mut p = Program::default();
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let cut = 512 * rng.u64(1..8);
        for (start, len) in [(0, cut), (cut, 4096 - cut)] {
            let span = Span { start: (1 << 30) + start, len };
            let x = p.reuse(Tensor::of(span, Origin::Pool { owner: M }));
            p.write(M, x);
            p.free(x);
        }
    }
    let checker = with_limits_of(64, || p.ended(true));
    assert_eq!((checker.findings().len(), checker.coverage().blindspots()), (0, vec![]));
}
