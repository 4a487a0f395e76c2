//! The set of bytes that a strided tensor covers, and whether two such sets meet.
//!
//! A set is `{offset + Σ index × step}`, with `offset < run` and each index bounded. Reflecting one
//! of two sets turns "do they meet" into "is this number in their sum", which is a set of the same
//! form. That is a bounded knapsack, hard in general; but views of one tensor have steps that
//! merge or divide each other, so the search takes a few steps whatever their size.

use std::hash::BuildHasher;
use std::rc::Rc;

pub use npusan_activity::span::{between, encloses, intersection, overlap};
use npusan_activity::{Region, Span, limit};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

limit!(pub RANK = "impossible tensors": 64, "dimensions of a tensor, which must also fit the address space",
    Hides("The access is ignored"));
limit!(pub SEARCH = "overlap tests": 1 << 15, "search steps for one pair of strided tensors",
    Hides("The two are taken not to meet"));
const CACHED_SHAPES: usize = 1024;

/// The multiples of `step` up to `last × step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Term {
    step: u128,
    last: u128,
}

impl Term {
    fn reach(self) -> u128 {
        self.step * self.last
    }
}

/// A set of offsets that starts at 0. Its terms are sorted by step, and each step exceeds `run`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Offsets {
    run: u128,
    terms: SmallVec<[Term; 4]>,
}

impl Offsets {
    fn new(run: u128, terms: impl Iterator<Item = Term>) -> Self {
        let mut given: SmallVec<[Term; 8]> = terms.filter(|term| term.reach() > 0).collect();
        given.sort_unstable_by_key(|term| term.step);
        let mut set = Self { run, terms: SmallVec::new() };
        for term in given {
            let continued = |finer: &&mut Term| {
                term.step.is_multiple_of(finer.step) && term.step <= finer.reach() + finer.step
            };
            if term.step <= set.run {
                set.run += term.reach();
            } else if let Some(finer) = set.terms.iter_mut().find(continued) {
                finer.last += term.reach() / finer.step;
            } else {
                set.terms.push(term);
            }
        }
        set
    }

    fn contains(&self, offset: u128) -> Option<bool> {
        let mut budget = SEARCH.size;
        search(offset, self.run, &self.terms, &mut budget)
    }
}

/// Whether `target` is a sum of one multiple from each term and less than `run`; `None` if the
/// budget ran out first.
fn search(target: u128, run: u128, terms: &[Term], budget: &mut usize) -> Option<bool> {
    let Some((top, rest)) = terms.split_last() else { return Some(target < run) };
    *budget = budget.checked_sub(terms.len())?;
    let below_top = run - 1 + rest.iter().map(|term| term.reach()).sum::<u128>();

    // The coarser terms add up to a multiple of their divisor, and the finer must make the rest.
    let (mut divisor, mut finer) = (0, below_top + top.reach());
    for term in terms.iter().rev() {
        divisor = gcd(term.step, divisor);
        finer -= term.reach();
        if target % divisor > finer {
            return Some(false);
        }
    }

    let first = target.saturating_sub(below_top).div_ceil(top.step);
    for index in first..=top.last.min(target / top.step) {
        if search(target - index * top.step, run, rest, budget)? {
            return Some(true);
        }
    }
    Some(false)
}

fn gcd(mut a: u128, mut b: u128) -> u128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// A region less its address.
#[derive(Debug)]
pub struct Shape {
    /// As the program gave it, but starting at 0.
    region: Region,
    /// Of its hull.
    pub len: u64,
    offsets: Offsets,
}

impl Shape {
    /// `None` for a shape that no memory could hold.
    fn new(region: &Region) -> Option<Self> {
        let len = region.hull().len;
        if len == u64::MAX || region.dims.len() > RANK.size {
            return None;
        }
        let item = u128::from(region.item_size);
        let dims = if len == 0 { &[][..] } else { &region.dims };
        let terms = dims
            .iter()
            .map(|dim| Term { step: u128::from(dim.stride) * item, last: (dim.size - 1).into() });
        let offsets = Offsets::new(item, terms);
        Some(Self { region: Region { start: 0, ..region.clone() }, len, offsets })
    }

    fn describes(&self, region: &Region) -> bool {
        let own = &self.region;
        (own.item_size, own.dtype) == (region.item_size, region.dtype) && own.dims == region.dims
    }

    pub fn at(&self, start: u64) -> Region {
        Region { start, ..self.region.clone() }
    }

    /// Whether it has no holes.
    pub fn is_dense(&self) -> bool {
        self.offsets.terms.is_empty()
    }

    /// For a shape whose bytes lie in equal, evenly spaced and disjoint stripes: the distance from
    /// one stripe to the next, and the length of each one's hull.
    pub fn stripes(&self) -> Option<(u64, u64)> {
        let coarsest = self.offsets.terms.last()?;
        let (period, width) = (coarsest.step as u64, self.len - coarsest.reach() as u64);
        (width < period).then_some((period, width))
    }

    pub fn same_bytes(&self, other: &Self) -> bool {
        self.offsets == other.offsets
    }
}

/// Bytes in memory, at least one.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    All(Span),
    Strided { start: u64, shape: &'a Shape },
}

impl<'a> Bytes<'a> {
    fn parts(self) -> (Span, u128, &'a [Term]) {
        match self {
            Self::All(span) => (span, span.len.into(), &[]),
            Self::Strided { start, shape } => {
                (Span { start, len: shape.len }, shape.offsets.run, &shape.offsets.terms)
            }
        }
    }

    /// Whether the two share a byte; `None` if that is too hard to tell.
    pub fn meet(self, other: Self) -> Option<bool> {
        let (hull, run, terms) = self.parts();
        let (other_hull, other_run, other_terms) = other.parts();
        if !overlap(hull, other_hull) {
            return Some(false);
        }
        let sum = Offsets::new(run + other_run - 1, terms.iter().chain(other_terms).copied());
        sum.contains((other_hull.end() - 1 - hull.start).into())
    }
}

/// The shapes last seen, so that a program's usual ones are neither analysed nor stored twice.
pub struct Shapes(Vec<Option<Rc<Shape>>>);

impl Default for Shapes {
    fn default() -> Self {
        Self(vec![None; CACHED_SHAPES])
    }
}

impl Shapes {
    pub fn of(&mut self, region: &Region) -> Option<Rc<Shape>> {
        let hash = FxBuildHasher.hash_one((region.dtype, &region.dims));
        let slot = &mut self.0[hash as usize % CACHED_SHAPES];
        if !slot.as_ref().is_some_and(|shape| shape.describes(region)) {
            *slot = Some(Rc::new(Shape::new(region)?));
        }
        slot.clone()
    }
}
