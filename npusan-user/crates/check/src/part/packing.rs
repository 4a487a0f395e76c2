//! The nodes of a part in a few bytes each.
//!
//! Each number is stored as its difference from that of the node or access before it. A model's
//! layers then give the same bytes again and again, which LZ4 removes.

use std::rc::Rc;

use npusan_activity::{Extent, Gap, LaunchKind, Mode, NameId, Span, StackId, StreamId};
use rustc_hash::FxHashMap;

use super::nodes::{CapturedLaunch, Entry, NodeAccess, Nodes, Position};
use crate::clock::{Clock, Epoch, Lane};
use crate::finding::Place;
use crate::footprint::{Footprint, Guess};
use crate::shape::Shape;
use crate::usage::Source;

/// The numbers that count up, and then the fields that are stored as they are.
type NodeRow =
    ([i64; 4], LaunchKind, Option<Gap>, [NameId; 2], Option<StreamId>, StackId, [u32; 2]);
type AccessRow = ([i64; 3], usize, Option<Span>, Mode, Extent, Option<bool>, bool);
/// The times come apart, since they do not repeat.
type Rows = (Vec<NodeRow>, Vec<AccessRow>, Vec<i64>);

pub struct Packed {
    bytes: Box<[u8]>,
    shapes: Box<[Rc<Shape>]>,
    clocks: Box<[Rc<Clock>]>,
}

impl Packed {
    pub fn new(Nodes { nodes, entries }: &Nodes) -> Self {
        let (mut shapes, mut clocks) = (Table::default(), Table::default());
        let (mut counts, mut places, mut times) = Default::default();
        let rows: Rows = (
            nodes.iter().map(|node| node_row(node, &mut counts, &mut clocks)).collect(),
            entries.iter().map(|entry| access_row(entry, &mut places, &mut shapes)).collect(),
            nodes
                .iter()
                .map(|node| Deltas::<1>::encode(&mut times, [node.source.at.time])[0])
                .collect(),
        );
        let bytes = postcard::to_stdvec(&rows).expect("a vector takes any number of bytes");
        let bytes = lz4_flex::compress_prepend_size(&bytes)[..].into();
        Self { bytes, shapes: shapes.items.into(), clocks: clocks.items.into() }
    }

    pub fn unpack(&self) -> Nodes {
        let bytes = lz4_flex::decompress_size_prepended(&self.bytes).ok();
        let rows = bytes.and_then(|bytes| postcard::from_bytes::<Rows>(&bytes).ok());
        let (nodes, entries, steps) = rows.expect("these bytes were packed here");
        let (mut counts, mut places, mut times) = Default::default();
        let node =
            |(row, step)| self.node(row, Deltas::<1>::decode(&mut times, [step])[0], &mut counts);
        Nodes {
            nodes: nodes.into_iter().zip(steps).map(node).collect(),
            entries: entries.into_iter().map(|row| self.entry(row, &mut places)).collect(),
        }
    }

    fn node(&self, row: NodeRow, time: u64, counts: &mut Deltas<4>) -> CapturedLaunch {
        let (steps, kind, gap, [op, range], stream, stack, [thread, lane]) = row;
        let [id, seq, index, clock] = counts.decode(steps);
        let source = Source { op, stream, at: Place { time, thread, stack }, range };
        let (epoch, clock) = (Epoch { lane: Lane(lane), seq }, self.clocks[clock as usize].clone());
        CapturedLaunch {
            id,
            kind,
            gap,
            source,
            position: Position { epoch, clock, index: index as u32 },
        }
    }

    fn entry(&self, row: AccessRow, places: &mut Deltas<3>) -> Entry {
        let (steps, shape, hull, mode, extent, is_stray, is_private) = row;
        let ([node, start, block], shape) = (places.decode(steps), self.shapes[shape].clone());
        let hull = hull.unwrap_or(Span { start, len: shape.len });
        let guess = is_stray.map(|it| if it { Guess::StrayPointer } else { Guess::GraphPool });
        let footprint = Footprint { start, shape, hull, mode, extent, guess };
        Entry {
            node: node as u32,
            access: NodeAccess { footprint, private: is_private.then_some(block) },
        }
    }
}

fn node_row(node: &CapturedLaunch, counts: &mut Deltas<4>, clocks: &mut Table<Clock>) -> NodeRow {
    let CapturedLaunch { id, kind, gap, source, ref position } = *node;
    let Source { op, stream, at: Place { time: _, thread, stack }, range } = source;
    let Position { epoch: Epoch { lane, seq }, ref clock, index } = *position;
    let steps = counts.encode([id, seq, index.into(), clocks.number(clock) as u64]);
    (steps, kind, gap, [op, range], stream, stack, [thread, lane.0])
}

fn access_row(entry: &Entry, places: &mut Deltas<3>, shapes: &mut Table<Shape>) -> AccessRow {
    let NodeAccess { ref footprint, private } = entry.access;
    let Footprint { start, ref shape, hull, mode, extent, guess } = *footprint;
    let steps = places.encode([entry.node.into(), start, private.unwrap_or(places.0[2])]);
    let hull = Some(hull).filter(|&hull| hull != Span { start, len: shape.len });
    let is_stray = guess.map(|guess| match guess {
        Guess::StrayPointer => true,
        Guess::GraphPool => false,
    });
    (steps, shapes.number(shape), hull, mode, extent, is_stray, private.is_some())
}

/// The numbers of the row before.
struct Deltas<const N: usize>([u64; N]);

impl<const N: usize> Default for Deltas<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Deltas<N> {
    fn encode(&mut self, numbers: [u64; N]) -> [i64; N] {
        let before = std::mem::replace(&mut self.0, numbers);
        std::array::from_fn(|index| numbers[index].wrapping_sub(before[index]) as i64)
    }

    fn decode(&mut self, steps: [i64; N]) -> [u64; N] {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add_signed(steps[index]));
        self.0
    }
}

/// Numbers the shared values that the rows refer to.
struct Table<T> {
    items: Vec<Rc<T>>,
    numbers: FxHashMap<*const T, usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T> Table<T> {
    fn number(&mut self, item: &Rc<T>) -> usize {
        *self.numbers.entry(Rc::as_ptr(item)).or_insert_with(|| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
