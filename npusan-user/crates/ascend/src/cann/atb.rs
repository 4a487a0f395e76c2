//! ATB operations, which declare their inputs and outputs but not their stream.
//!
//! The stream follows from settings of the context, the operation and the thread, any of which can
//! be from before the cut. So it is taken from the first kernel that `Execute` launches. That also
//! counts a split execution once: its first call launches nothing.

use npusan_activity::{Dim, LaunchKind, Metric, NameId, Region};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Chunk, Hit, Read, Reads, arg};

use super::dtypes;
use super::models::{self, Sides};
use crate::context::Cx;
use crate::operands::Tensor;
use crate::program::{Handles, Origin};
use crate::site::{Inside, Site, Table};

const EXECUTE: &str = "_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE";

const TENSOR: usize = 104;
/// An `atb::SVector` holds a capacity, a count, room for 65 tensors, and a pointer to the heap,
/// which is used instead if it is set. A `VariantPack` is two of them.
const COUNT_AT: i32 = 8;
const INLINE_AT: i32 = 16;
const HEAP_AT: i32 = INLINE_AT + 65 * TENSOR as i32;
const VECTOR: i32 = HEAP_AT + 8;
const MAX_COUNT: u64 = 256;
/// Of each vector. The rest do not fit in a record.
const MAX_READ: u16 = 38 * TENSOR as u16;

#[derive(Default)]
pub struct State {
    /// By thread.
    executing: Handles<u32, Execution>,
    /// By operation: the tensors of its last call, if that launched nothing.
    prelaunched: Handles<u64, Sides>,
}

struct Execution {
    frame: u64,
    origin: Origin,
    name: NameId,
    sides: Sides,
    /// It is a graph of operations, which can have streams and events of its own.
    composite: bool,
    /// Of its first kernel.
    stream: Option<u64>,
    /// The tensors of an earlier call that launched nothing.
    prelaunched: Option<Sides>,
}

#[derive(Clone, Copy)]
struct Vector {
    /// The chunk that holds its count, and where.
    count: (Chunk, usize),
    /// Only one of the two is read.
    tensors: [Chunk; 2],
}

pub fn sites(table: &mut Table) {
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
        Vector { count, tensors: tensors.map(|read| reads.read(read.at_most(MAX_READ))) }
    })
}

fn begin(cx: &mut Cx, call: &Hit, class: &[u8], sides: Sides) {
    let execution = Execution {
        frame: call.frame(),
        origin: cx.origin,
        name: cx.name(class),
        sides,
        composite: class == b"GraphOperation",
        stream: None,
        prelaunched: cx.program.models.atb.prelaunched.remove(&call.arg(0)),
    };
    cx.program.models.atb.executing.insert(cx.origin.thread, execution);
}

/// The operation that the thread is inside. One that threw has left its entry behind.
fn executing<'a>(cx: &'a mut Cx) -> Option<&'a mut Execution> {
    let execution = cx.program.models.atb.executing.get_mut(&cx.origin.thread)?;
    cx.thread.open.iter().any(|open| open.frame == execution.frame).then_some(execution)
}

/// The thread launches work on `stream` from inside another call.
pub fn launched(cx: &mut Cx, stream: u64) {
    let Some(execution) = executing(cx) else { return };
    if let Some(first) = execution.stream {
        if first != stream {
            execution.sides = [None, None];
        }
        return;
    }
    execution.stream = Some(stream);
    // The second call of a split execution runs on the tensors of the first.
    match execution.prelaunched.take() {
        Some(first) if execution.sides == [None, None] => execution.sides = first,
        Some(first) if execution.sides != first => execution.sides = [None, None],
        _ => {}
    }
    if !execution.composite {
        let sides = std::mem::take(&mut execution.sides);
        let (frame, origin, name) = (execution.frame, execution.origin, execution.name);
        let own = (std::mem::replace(&mut cx.origin, origin), cx.note);
        launch(cx, name, stream, sides);
        if let Some(open) = cx.thread.open.iter_mut().find(|open| open.frame == frame) {
            open.note = cx.note;
        }
        (cx.origin, cx.note) = own;
    }
}

/// The thread records or awaits an event. Between an operation's kernels, that orders only some.
pub fn ordered(cx: &mut Cx) {
    if let Some(execution) = executing(cx).filter(|execution| execution.stream.is_some()) {
        execution.sides = [None, None];
    }
}

fn end(cx: &mut Cx, call: &Hit, exit: &Hit) {
    let state = &mut cx.program.models.atb;
    let Some(Execution { name, sides, composite, stream, prelaunched, .. }) =
        state.executing.remove(&cx.origin.thread)
    else {
        return;
    };
    match stream {
        Some(stream) if composite => launch(cx, name, stream, sides),
        Some(_) => {}
        None if exit.status() != 0 => {}
        None => {
            state.prelaunched.insert(call.arg(0), sides);
            // The call before was no first half, so it launched by a way that is not probed. With
            // no accesses, any stream will do. A queued task accounts for itself.
            if prelaunched.is_some() && !cx.on_queue {
                launch(cx, name, 0, [None, None]);
            }
        }
    }
    cx.time(Metric::Launch, call, exit);
}

fn launch(cx: &mut Cx, name: NameId, stream: u64, sides: Sides) {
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
    let chunk = vector.tensors.into_iter().find(was_read).filter(|_| count <= MAX_COUNT)?;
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
