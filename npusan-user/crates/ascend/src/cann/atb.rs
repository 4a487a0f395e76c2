//! ATB operations, which declare their inputs and outputs but not their stream.
//!
//! The stream follows from settings of the context, the operation and the thread, any of which can
//! be from before the cut. So it is taken from the first kernel that `Execute` launches. That also
//! counts a split execution once: its first call launches nothing.

use npusan_activity::{Dim, LaunchKind, Metric, NameId, Region, limit};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Chunk, Hit, Read, Reads, arg};

use super::models;
use crate::context::Context;
use crate::dtypes;
use crate::operands::Tensor;
use crate::site::{Site, SiteTable};
use crate::state::atb::Call;
use crate::state::calls::Inside;
use crate::state::models::Sides;

const EXECUTE: &str = "_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE";

const TENSOR: usize = 104;
/// An `atb::SVector` holds a capacity, a count, room for 65 tensors, and a pointer to the heap,
/// which is used instead if it is set. A `VariantPack` is two of them.
const COUNT_AT: i32 = 8;
const INLINE_AT: i32 = 16;
const HEAP_AT: i32 = INLINE_AT + 65 * TENSOR as i32;
const VECTOR: i32 = HEAP_AT + 8;
/// A larger count shows that the vector has another layout.
const PLAUSIBLE_COUNT: u64 = 256;

limit!(TENSORS = "ATB tensors": 38, "inputs or outputs of one ATB operation",
    Refuses("The rest do not fit in a record, and the launch is not checked"));

#[derive(Clone, Copy)]
struct Vector {
    /// The chunk that holds its count, and where.
    count: (Chunk, usize),
    /// Only one of the two is read.
    tensors: [Chunk; 2],
}

pub fn sites(table: &mut SiteTable) {
    let mut execute = Site::cann(EXECUTE, 2).owns_work().inside(Inside::Ordering).with(STACK);
    let reads = &mut execute.entry;
    let vectors = read_pack(reads);
    // The operation's class, by its run-time type information.
    let object = reads.read(Read::new(arg(0), 8));
    let vtable = reads.read(Read::new(object.u64(0).plus(-8), 8));
    let type_info = reads.read(Read::new(vtable.u64(0), 16));
    let class = reads.read(Read::new(type_info.u64(8), 80));
    let execute = execute.on_entry(move |cx, call| {
        if !cx.enclosed {
            let class = call.u64(type_info, 8).and_then(|name| cx.text(call, [class], name));
            let class = class.as_deref().and_then(class_name).unwrap_or(b"(ATB operation)");
            begin(cx, call, class, vectors.map(|vector| tensors(call, vector)));
        }
    });
    table.add(execute.on_return(|cx, call, exit| {
        if !cx.enclosed {
            end(cx, call, exit);
        }
    }));
}

fn read_pack(reads: &mut Reads) -> [Vector; 2] {
    let first = reads.read(Read::new(arg(1).plus(COUNT_AT), 8));
    // The inputs' heap, and then the outputs' capacity and count.
    let middle = reads.read(Read::new(arg(1).plus(HEAP_AT), 24));
    let last = reads.read(Read::new(arg(1).plus(VECTOR + HEAP_AT), 8));
    [(0, (first, 0), middle), (VECTOR, (middle, 16), last)].map(|(start, count, heap)| {
        let (len, heap) = (count.0.u64(count.1 as u16).times(TENSOR as i16), heap.u64(0));
        let inline = Read::new(arg(1).plus(start + INLINE_AT), len).when(heap, 0..=0);
        let tensors = [inline, Read::new(heap, len)];
        Vector {
            count,
            tensors: tensors.map(|read| reads.read(read.at_most((TENSORS.size * TENSOR) as u16))),
        }
    })
}

fn begin(cx: &mut Context, call: &Hit, class: &[u8], sides: Sides) {
    let call = Call {
        operation: call.arg(0),
        frame: call.frame(),
        provenance: cx.provenance,
        name: cx.name(class),
        composite: class == b"GraphOperation",
    };
    cx.process.since_cut.atb.begin(call, sides);
}

/// The thread launches work on `stream` from inside another call.
pub fn launched(cx: &mut Context, stream: u64) {
    let first =
        cx.process.since_cut.atb.launched(cx.provenance.thread, &mut cx.thread.calls, stream);
    let Some((&Call { frame, provenance, name, .. }, sides)) = first else { return };
    // The launch belongs to the call of `Execute`, and not to the kernel's.
    let timed = cx.on_behalf_of(provenance, |cx| launch(cx, name, stream, sides));
    if let Some(execute) = cx.thread.calls.at_frame(frame) {
        execute.timed = timed;
    }
}

fn end(cx: &mut Context, call: &Hit, exit: &Hit) {
    match cx.process.since_cut.atb.end(cx.provenance.thread, exit.status() == 0) {
        Some((name, Some(stream), sides)) => launch(cx, name, stream, sides),
        // With no accesses, any stream will do. A queued task accounts for itself.
        Some((name, None, sides)) if !cx.on_queue => launch(cx, name, 0, sides),
        _ => {}
    }
    cx.emit_timing(Metric::Launch, call, exit);
}

fn launch(cx: &mut Context, name: NameId, stream: u64, sides: Sides) {
    let stream = cx.stream(stream);
    models::launch(cx, LaunchKind::Operator, name, stream, sides);
}

/// The last name of a mangled type, as in `N3atb15LinearOperationE`.
fn class_name(mangled: &[u8]) -> Option<&[u8]> {
    let mut rest = mangled.strip_prefix(b"N").unwrap_or(mangled);
    let mut last = None;
    while let digits @ 1.. = rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        let len: usize = str::from_utf8(&rest[..digits]).ok()?.parse().ok()?;
        let (name, after) = rest[digits..].split_at_checked(len)?;
        (last, rest) = (Some(name), after);
    }
    last
}

/// The vector's layout differs between versions, so each tensor must agree with its own size.
fn tensors(call: &Hit, vector: Vector) -> Option<Vec<Tensor>> {
    let count = call.u64(vector.count.0, vector.count.1)?;
    let was_read = |chunk: &Chunk| call.chunk(*chunk).is_some_and(|bytes| !bytes.is_empty());
    let chunk = vector.tensors.into_iter().find(was_read).filter(|_| count <= PLAUSIBLE_COUNT)?;
    let each = |index| tensor(call, chunk, index * TENSOR).unwrap_or(Tensor::Unreadable);
    Some((0..count as usize).map(each).collect())
}

fn tensor(call: &Hit, chunk: Chunk, at: usize) -> Option<Tensor> {
    let (start, len) = (call.u64(chunk, at + 80)?, call.u64(chunk, at + 96)?);
    let rank = call.u64(chunk, at + 72).filter(|rank| *rank <= 8)? as usize;
    if start == 0 || rank == 0 {
        return Some(Tensor::Absent);
    }
    let (dtype, item_size) = dtypes::acl(call.u32(chunk, at)?)?;
    let mut region = Region { start, item_size, dtype, dims: Default::default() };
    let mut stride = 1u64;
    for dim in (0..rank).rev() {
        let size = call.u64(chunk, at + 8 + dim * 8)?;
        region.dims.insert(0, Dim { size, stride });
        stride = stride.checked_mul(size)?;
    }
    (region.hull().len <= len).then_some(Tensor::Device(region))
}

#[cfg(test)]
mod tests {
    use super::class_name;

    #[test]
    fn a_class_is_named_without_its_namespaces() {
        assert_eq!(class_name(b"N3atb15LinearOperationE"), Some(&b"LinearOperation"[..]));
        assert_eq!(class_name(b"5Plain"), Some(&b"Plain"[..]));
        assert_eq!(class_name(b"N3atb99ShortE"), None);
        assert_eq!(class_name(b""), None);
    }
}
