//! The overlap test against enumeration, and on tensors too large to enumerate.

use std::collections::BTreeSet;

use npusan_activity::{Dim, Dtype, Region};

use crate::shape::{Bytes, Shapes};

pub fn region(start: u64, item_size: u8, dims: &[(u64, u64)]) -> Region {
    let dims = dims.iter().map(|&(size, stride)| Dim { size, stride }).collect();
    Region { start, item_size, dtype: Dtype::Unknown, dims }
}

pub fn enumerate(region: &Region) -> BTreeSet<u64> {
    let item = u64::from(region.item_size);
    region.dims.iter().fold((region.start..region.start + item).collect(), |bytes, dim| {
        let shifted = |index| bytes.iter().map(move |byte| byte + index * dim.stride * item);
        (0..dim.size).flat_map(shifted).collect()
    })
}

fn meet(shapes: &mut Shapes, one: &Region, other: &Region) -> Option<bool> {
    let (first, second) = (shapes.of(one).unwrap(), shapes.of(other).unwrap());
    let bytes = Bytes::Strided { start: one.start, shape: &first };
    bytes.meet(Bytes::Strided { start: other.start, shape: &second })
}

#[test]
fn overlap_equals_enumeration() {
    let (mut rng, mut shapes) = (fastrand::Rng::with_seed(1), Shapes::default());
    let mut random = || {
        let dims: Vec<_> =
            (0..rng.usize(0..6)).map(|_| (rng.u64(0..9) / 2, rng.u64(0..40))).collect();
        region(rng.u64(0..60), 1 << rng.u8(0..3), &dims)
    };
    let (mut meeting, mut interleaved) = (0, 0);
    for _ in 0..12_000 {
        let (one, other) = (random(), random());
        let (bytes, other_bytes) = (enumerate(&one), enumerate(&other));
        let expected = !bytes.is_disjoint(&other_bytes);
        assert_eq!(meet(&mut shapes, &one, &other), Some(expected), "{one:?} {other:?}");
        let shape = shapes.of(&one).unwrap();
        assert!(!shape.is_dense() || shape.len == bytes.len() as u64, "{one:?}");
        meeting += usize::from(expected);
        let hulls_meet = crate::shape::overlap(one.hull(), other.hull());
        interleaved += usize::from(hulls_meet && !expected);
    }
    assert!(meeting > 1000 && interleaved > 1000, "{meeting} {interleaved}");
}

#[test]
fn views_of_huge_tensors_are_told_apart() {
    const ROWS: u64 = 1 << 30;
    let mut shapes = Shapes::default();
    let mut views = |one: (u64, &[_]), other: (u64, &[_])| {
        meet(&mut shapes, &region(4 * one.0, 4, one.1), &region(4 * other.0, 4, other.1))
    };
    let columns = [(ROWS, 4096), (2048, 1)];
    assert_eq!(views((0, &columns), (2048, &columns)), Some(false));
    assert_eq!(views((0, &columns), (2047, &columns)), Some(true));
    assert_eq!(views((0, &[(ROWS, 2)]), (1, &[(ROWS, 2)])), Some(false));
    assert_eq!(views((0, &[(ROWS, 7)]), (1, &[(ROWS, 11)])), Some(true));
    let (every_second, every_third) = ([(ROWS, 2 * 64), (8, 2)], [(ROWS, 3 * 64), (8, 2)]);
    assert_eq!(views((0, &every_second), (16, &every_third)), Some(false));
    let heads = [(1024, 3 << 30), (32, 128), (1 << 18, 3 * 4096), (128, 1)];
    assert_eq!(views((0, &heads), (4096, &heads)), Some(false));
}

#[test]
fn a_subset_sum_is_given_up() {
    let mut rng = fastrand::Rng::with_seed(2);
    let dims: Vec<_> = (0..40).map(|_| (2, rng.u64(1 << 55..1 << 56))).collect();
    let hard = region(0, 1, &dims);
    assert_eq!(meet(&mut Shapes::default(), &hard, &region(hard.hull().len / 2, 1, &[])), None);
}
