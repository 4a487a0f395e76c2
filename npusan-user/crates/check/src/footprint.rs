//! The bytes that one access touches, and when two accesses conflict.

use std::rc::Rc;

use npusan_activity::{Access, Extent, Mode, Overflows, Span};

use crate::finding::Uncertainty;
use crate::shape::{Bytes, SEARCH, Shape, encloses, intersection, overlap};

/// An `Access` that touches something, with its extent worked out.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub start: u64,
    pub shape: Rc<Shape>,
    /// Encloses the bytes. It differs from the shape's own hull for a pointer, where it is the
    /// whole allocation; for adjacent slices that were merged; and for the part of an old access
    /// that lies in one block.
    pub hull: Span,
    pub mode: Mode,
    pub extent: Extent,
    pub guess: Option<Guess>,
}

/// Why an access may not happen at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Guess {
    /// It is a word that points into no known allocation, in a process that has unknown ones.
    StrayPointer,
    /// It is memory of an opaque graph's pool that may not be that graph's.
    GraphPool,
}

impl Footprint {
    /// `None` for a shape that does not fit the address space at `start`.
    pub fn new(start: u64, shape: Rc<Shape>, mode: Mode, extent: Extent) -> Option<Self> {
        start.checked_add(shape.len)?;
        let hull = Span { start, len: shape.len };
        Some(Self { start, shape, hull, mode, extent, guess: None })
    }

    pub fn access(&self) -> Access {
        Access { mode: self.mode, extent: self.extent, region: self.shape.at(self.start) }
    }

    /// The hull of what `access` gives: of merged slices, only the one that is described.
    pub fn described_hull(&self) -> Span {
        match self.extent {
            Extent::Exact => {
                intersection(self.hull, Span { start: self.start, len: self.shape.len })
            }
            _ => self.hull,
        }
    }

    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    fn bytes(&self) -> Bytes<'_> {
        if self.shape.is_dense() {
            Bytes::All(self.hull)
        } else {
            Bytes::Strided { start: self.start, shape: &self.shape }
        }
    }

    /// Why it is not known exactly which bytes it reads or writes.
    pub fn uncertainty(&self) -> Option<Uncertainty> {
        match (self.guess, self.extent, self.mode) {
            (Some(Guess::GraphPool), ..) => Some(Uncertainty::GraphPool),
            (_, Extent::Pointer, _) => Some(Uncertainty::UntypedKernel),
            (_, Extent::Indexed, _) => Some(Uncertainty::Indexed),
            (_, _, Mode::Unknown) => Some(Uncertainty::UntypedKernel),
            _ => None,
        }
    }

    /// Why a conflict between the two cannot be proved. Whichever bytes an indexed access picks,
    /// an exact access to its whole tensor touches them too.
    pub fn uncertainty_against(&self, other: &Self) -> Option<Uncertainty> {
        let within =
            |indexed: &Self, whole: &Self| indexed.mode != Mode::Unknown && whole.includes(indexed);
        match (self.uncertainty(), other.uncertainty()) {
            (Some(Uncertainty::Indexed), None) if within(self, other) => None,
            (None, Some(Uncertainty::Indexed)) if within(other, self) => None,
            (own, theirs) => own.or(theirs),
        }
    }

    pub fn conflicts(&self, other: &Self, overflows: &mut Overflows) -> bool {
        // Two equal words that point nowhere known are as likely to be equal numbers.
        let stray = |own: &Self| own.guess == Some(Guess::StrayPointer);
        let harmless = !(self.writes() || other.writes()) || (stray(self) && stray(other));
        if harmless || !overlap(self.hull, other.hull) {
            return false;
        }
        self.bytes().meet(other.bytes()).unwrap_or_else(|| {
            overflows.count(&SEARCH, 1);
            false
        })
    }

    fn same_bytes(&self, other: &Self) -> bool {
        self.start == other.start && self.shape.same_bytes(&other.shape)
    }

    /// Whether its bytes are sure to include all of `other`'s.
    fn includes(&self, other: &Self) -> bool {
        encloses(self.hull, other.hull) && (self.shape.is_dense() || self.same_bytes(other))
    }

    /// Whether whatever conflicts with `older` is sure to conflict with this too, and as provably.
    pub fn subsumes(&self, older: &Self) -> bool {
        if !encloses(self.hull, older.hull) {
            return false;
        }
        if self.uncertainty().is_some() {
            let alike = (self.mode, self.extent) == (older.mode, older.extent);
            return alike && (self.extent == Extent::Pointer || self.same_bytes(older));
        }
        (self.mode == Mode::Write || older.mode == Mode::Read) && self.includes(older)
    }

    /// Whether `next` is the same access to the slice that follows this one's last.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        let plain = |own: &Self| own.extent == Extent::Exact && own.uncertainty().is_none();
        self.hull.end() == next.start
            && (self.hull.start, next.hull.start) == (self.start, next.start)
            && Rc::ptr_eq(&self.shape, &next.shape)
            && self.shape.is_dense()
            && self.mode == next.mode
            && plain(self)
            && plain(next)
    }

    /// Of merged slices, makes the first one that reaches `address` the one that is described.
    pub fn point_at(&mut self, address: u64) {
        if self.extent == Extent::Exact && self.shape.is_dense() && address < self.hull.end() {
            self.start += address.saturating_sub(self.start) / self.shape.len * self.shape.len;
        }
    }
}
