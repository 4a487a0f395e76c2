//! What can give a step a name: the program's annotations, and the shapes of a language model.
//!
//! A prefill and a decode may launch the very same operators. What tells them apart is that a decode
//! takes in one token for each token that it samples, and a prefill takes in more.

use npusan_activity::{Activity, Catalog, Kind, Launch, Mode, NameId, Operation};
use rustc_hash::FxHashMap;

use crate::ranges::Ranges;

#[derive(Clone, Copy)]
struct Annotation {
    begin: u64,
    end: u64,
    name: NameId,
}

#[derive(Clone, Copy)]
struct Shape {
    time: u64,
    operation: Operation,
    /// The tokens that it takes in, or for a sampler those that it chooses.
    tokens: Option<u64>,
}

/// The times of a step's launches, and those of the launches just before and after it.
pub struct Extent<'a> {
    pub before: u64,
    pub launches: &'a [u64],
    pub after: u64,
}

#[derive(Clone, Default)]
pub struct Hints {
    annotations: Vec<Annotation>,
    shapes: Vec<Shape>,
}

/// Gathers the hints of one process from its activities.
#[derive(Default)]
pub struct Gatherer {
    ranges: Ranges,
    operations: FxHashMap<NameId, Option<Operation>>,
    /// The launches that replace a graph's nodes have padded shapes.
    updating: bool,
}

impl Gatherer {
    #[inline]
    pub fn observe(&mut self, activity: &Activity, catalog: &Catalog, hints: &mut Hints) {
        match &activity.kind {
            Kind::Launch(launch) if !self.updating => {
                let look_up = || catalog.operation(launch.name);
                if let Some(operation) = *self.operations.entry(launch.name).or_insert_with(look_up)
                {
                    let tokens = tokens(operation, launch);
                    hints.shapes.push(Shape { time: activity.time, operation, tokens });
                }
            }
            Kind::UpdateBegin { .. } => self.updating = true,
            Kind::UpdateEnd { .. } => self.updating = false,
            Kind::RangeBegin { .. } | Kind::RangeEnd { .. } | Kind::Cut(_) => {
                self.updating &= !matches!(activity.kind, Kind::Cut(_));
                let ended = self.ranges.observe(activity).into_iter();
                let annotation = |(begin, name)| Annotation { begin, end: activity.time, name };
                hints
                    .annotations
                    .extend(ended.map(|range| (range.begin, range.name)).map(annotation));
            }
            _ => {}
        }
    }
}

fn tokens(operation: Operation, launch: &Launch) -> Option<u64> {
    let tensors = |mode| launch.accesses.iter().filter(move |access| access.mode == mode);
    let (tensor, item_dims) = match operation {
        Operation::Embedding => (tensors(Mode::Write).next()?, 1),
        // Only the layout with tokens, heads and items says how many tokens there are.
        Operation::CachedAttention => {
            (tensors(Mode::Read).next().filter(|it| it.region.dims.len() == 3)?, 2)
        }
        Operation::Sampling => (tensors(Mode::Write).next()?, 0),
    };
    let dims = tensor.region.dims.iter().rev().skip(item_dims);
    Some(dims.map(|dim| dim.size).fold(1, u64::saturating_mul))
}

impl Hints {
    pub fn len(&self) -> usize {
        self.annotations.len().max(self.shapes.len())
    }

    pub fn sort(&mut self) {
        self.annotations.sort_by_key(|annotation| annotation.begin);
        self.shapes.sort_by_key(|shape| shape.time);
    }

    pub fn forget_before(&mut self, time: u64) {
        self.annotations.retain(|annotation| annotation.begin >= time);
        self.shapes.retain(|shape| shape.time >= time);
    }

    /// The outermost annotation that holds most of the step's launches, and none of another step's.
    pub fn annotation(&self, &Extent { before, launches, after }: &Extent) -> Option<NameId> {
        let first = self.annotations.partition_point(|annotation| annotation.begin <= before);
        let begun = self.annotations[first..].iter().take_while(|it| it.begin < after);
        let before_time = |time| launches.partition_point(|&launch| launch < time);
        let mut inside = begun.filter(|annotation| annotation.end < after);
        let holds_most = |it: &&Annotation| {
            2 * before_time(it.end).saturating_sub(before_time(it.begin)) > launches.len()
        };
        inside.find(holds_most).map(|annotation| annotation.name)
    }

    /// `prefill` or `decode`, if the step is one of a language model that serves requests.
    pub fn phase(&self, extent: &Extent, replays_a_graph: bool) -> Option<&'static str> {
        let first = self.shapes.partition_point(|shape| shape.time <= extent.before);
        let last = self.shapes.partition_point(|shape| shape.time < extent.after);
        let shapes = self.shapes.get(first..last)?;
        let of = |operation| shapes.iter().filter(move |shape| shape.operation == operation);
        let sampled = of(Operation::Sampling).next_back()?.tokens?;
        if !replays_a_graph && of(Operation::CachedAttention).next().is_none() {
            return None;
        }
        let mut inputs = of(Operation::Embedding).chain(of(Operation::CachedAttention));
        let taken = inputs.find_map(|shape| shape.tokens);
        Some(if taken.is_some_and(|taken| taken > sampled) { "prefill" } else { "decode" })
    }
}
