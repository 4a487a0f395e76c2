//! What was last done to one process's device memory: as which type, and who wrote it.

use std::cmp::Reverse;

use npusan_activity::{
    Access, Dim, Dtype, Extent, Gap, Mode, NameId, Region, Span, SpanMap, StackId, limit,
};

limit!(SPANS = "history of values": 65_536, "ranges of a process whose type or last writer is kept",
    Detail("All are forgotten, so a tensor may have no type or no writer"));

/// A launch, a graph's node or a blocking copy.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub name: NameId,
    pub stack: StackId,
    pub range: NameId,
    pub accesses: &'a [Access],
    pub gap: Option<Gap>,
}

#[derive(Clone, Copy)]
pub struct Write {
    pub name: NameId,
    pub stack: StackId,
    pub range: NameId,
    /// The work is known to have written, and nothing unseen can have written since.
    pub certain: bool,
    step: u64,
}

#[derive(Default)]
pub struct History {
    types: SpanMap<Region>,
    writes: SpanMap<Write>,
    step: u64,
    /// The last step that may have written anywhere.
    unseen: u64,
}

/// What is known of some bytes, at one point of the program.
#[derive(Default)]
pub struct Provenance {
    /// The type and the shape, whose dimensions are in the order of memory.
    pub layout: Option<(Dtype, Vec<u64>)>,
    writes: Vec<(Span, Write)>,
}

impl History {
    pub fn apply(&mut self, work: Work) {
        self.make_room();
        self.step += 1;
        if matches!(work.gap, Some(Gap::UnseenTensors | Gap::UnreadableTensor)) {
            self.unseen = self.step;
        }
        // The tensors of such an operator count as reads, for want of better.
        let unsure = matches!(work.gap, Some(Gap::UnknownOperator | Gap::AmbiguousArguments));
        for Access { mode, extent, region } in work.accesses {
            if region.dtype != Dtype::Unknown && matches!(extent, Extent::Exact | Extent::Indexed) {
                self.types.overwrite(region.hull(), region.clone());
            }
            if *mode != Mode::Read || unsure {
                let Work { name, stack, range, .. } = work;
                let certain = *mode == Mode::Write && *extent == Extent::Exact;
                let write = Write { name, stack, range, certain, step: self.step };
                self.writes.overwrite(region.hull(), write);
            }
        }
        self.carry_type(work.accesses);
    }

    /// Something ran whose accesses are not known.
    pub fn apply_unseen(&mut self) {
        self.step += 1;
        self.unseen = self.step;
    }

    /// The bytes now belong to a new tensor.
    pub fn forget(&mut self, span: Span) {
        self.make_room();
        self.types.punch(span);
        self.writes.punch(span);
    }

    pub fn provenance(&self, span: Span) -> Provenance {
        let seen = |(span, write): (Span, &Write)| {
            (span, Write { certain: write.certain && write.step >= self.unseen, ..*write })
        };
        let writes = self.writes.overlapping(span).map(seen).collect();
        Provenance { layout: self.layout(span), writes }
    }

    fn make_room(&mut self) {
        if SPANS.is_reached(self.types.len().max(self.writes.len())) {
            (self.types, self.writes) = Default::default();
        }
    }

    /// A plain copy of a tensor, as `clone()` makes, has that tensor's type.
    fn carry_type(&mut self, accesses: &[Access]) {
        let untyped = |mode| {
            let mut all = accesses.iter();
            all.find(|it| it.mode == mode && it.region.dtype == Dtype::Unknown).map(|it| &it.region)
        };
        let (Some(from), Some(to), 2) = (untyped(Mode::Read), untyped(Mode::Write), accesses.len())
        else {
            return;
        };
        let source = self.types.overlapping(from.hull()).last().map(|(_, region)| region);
        let source = source.filter(|it| it.hull() == from.hull() && it.hull().len == to.hull().len);
        if let Some(source) = source {
            let copy = Region { start: to.start, ..source.clone() };
            self.types.overwrite(copy.hull(), copy);
        }
    }

    /// Every access seen to the bytes must agree on their type.
    fn layout(&self, span: Span) -> Option<(Dtype, Vec<u64>)> {
        let regions = || self.types.overlapping(span).map(|(_, region)| region);
        let region = regions().last()?;
        let size = u64::from(region.dtype.size()?);
        let whole_items =
            span.start.abs_diff(region.start).is_multiple_of(size) && span.len.is_multiple_of(size);
        if !whole_items || regions().any(|other| other.dtype != region.dtype) {
            return None;
        }
        let shape = dense_shape(region).filter(|_| region.hull() == span);
        Some((region.dtype, shape.unwrap_or_else(|| vec![span.len / size])))
    }
}

impl Provenance {
    /// Gives the last write to the byte, or a later uncertain write to another part of the tensor.
    pub fn writer(&self, address: u64) -> Option<Write> {
        let relevant = self
            .writes
            .iter()
            .filter(|(span, write)| (span.start..span.end()).contains(&address) || !write.certain);
        relevant.map(|&(_, write)| write).max_by_key(|write| write.step)
    }
}

/// The sizes of a region with no holes, outermost in memory first.
fn dense_shape(region: &Region) -> Option<Vec<u64>> {
    let mut dims = region.dims.clone();
    if !Dim::are_contiguous(&dims) {
        dims.sort_by_key(|dim| Reverse(dim.stride));
    }
    Dim::are_contiguous(&dims).then(|| dims.iter().map(|dim| dim.size).collect())
}
