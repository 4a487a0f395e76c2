//! The nodes of a part in a few bytes each.
//!
//! Each number is stored as its difference from that of the node or access before it. A model's
//! layers then give the same bytes again and again, which LZ4 removes.

use std::rc::Rc;

use npusan_activity::{Extent, Gap, LaunchKind, Mode, NameId, Span, StackId, StreamId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::nodes::{CapturedLaunch, Entry, NodeAccess, Nodes, Position};
use crate::clock::{Clock, Epoch, Lane};
use crate::finding::Place;
use crate::footprint::{Footprint, Guess};
use crate::shape::Shape;
use crate::usage::Source;

#[derive(Serialize, Deserialize)]
struct NodeRow {
    /// The differences of its id, its sequence number, its index and the number of its clock.
    deltas: [i64; 4],
    kind: LaunchKind,
    gap: Option<Gap>,
    op: NameId,
    range: NameId,
    stream: Option<StreamId>,
    stack: StackId,
    thread: u32,
    lane: u32,
}

#[derive(Serialize, Deserialize)]
struct AccessRow {
    /// The differences of its node, its start and its private block.
    deltas: [i64; 3],
    shape: usize,
    /// It is `None` if it follows from the start and the shape.
    hull: Option<Span>,
    mode: Mode,
    extent: Extent,
    guess: Option<Guess>,
    is_private: bool,
}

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
        let (nodes, entries, deltas) = rows.expect("these bytes were packed here");
        let (mut counts, mut places, mut times) = Default::default();
        let node =
            |(row, delta)| self.node(row, Deltas::<1>::decode(&mut times, [delta])[0], &mut counts);
        Nodes {
            nodes: nodes.into_iter().zip(deltas).map(node).collect(),
            entries: entries.into_iter().map(|row| self.entry(row, &mut places)).collect(),
        }
    }

    fn node(&self, row: NodeRow, time: u64, counts: &mut Deltas<4>) -> CapturedLaunch {
        let NodeRow { deltas, kind, gap, op, range, stream, stack, thread, lane } = row;
        let [id, seq, index, clock] = counts.decode(deltas);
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
        let AccessRow { deltas, shape, hull, mode, extent, guess, is_private } = row;
        let ([node, start, block], shape) = (places.decode(deltas), self.shapes[shape].clone());
        let hull = hull.unwrap_or(Span { start, len: shape.len });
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
    let deltas = counts.encode([id, seq, index.into(), clocks.number(clock) as u64]);
    NodeRow { deltas, kind, gap, op, range, stream, stack, thread, lane: lane.0 }
}

fn access_row(entry: &Entry, places: &mut Deltas<3>, shapes: &mut Table<Shape>) -> AccessRow {
    let NodeAccess { ref footprint, private } = entry.access;
    let Footprint { start, ref shape, hull, mode, extent, guess } = *footprint;
    let deltas = places.encode([entry.node.into(), start, private.unwrap_or(places.0[2])]);
    let hull = Some(hull).filter(|&hull| hull != Span { start, len: shape.len });
    let (shape, is_private) = (shapes.number(shape), private.is_some());
    AccessRow { deltas, shape, hull, mode, extent, guess, is_private }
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

    fn decode(&mut self, deltas: [i64; N]) -> [u64; N] {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add_signed(deltas[index]));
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
