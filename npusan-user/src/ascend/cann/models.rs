//! Launches that declare their inputs and outputs: legacy operators, compiled models and ATB.

use npusan_common::plan::STACK;

use super::dtypes;
use crate::activity::{Dim, Gap, LaunchKind, Metric, NameId, Region, Span, StreamId};
use crate::ascend::context::Cx;
use crate::ascend::operands::{self, READ, Tensor, WRITE};
use crate::ascend::operators::Role;
use crate::ascend::program::Handles;
use crate::ascend::site::{Site, Table};
use crate::capture::{Chunk, Hit, Read, arg};

const MAX_BUFFERS: usize = 4096;

/// An `atb::SVector` holds a capacity, a count, room for 65 tensors and a pointer.
const ATB_TENSOR: usize = 104;
const ATB_VECTOR: i32 = 16 + 65 * ATB_TENSOR as i32 + 8;

#[derive(Default)]
pub struct State {
    buffers: Handles<u64, Span>,
    datasets: Handles<u64, Vec<u64>>,
    /// By `atb::Context`.
    atb_streams: Handles<u64, u64>,
}

pub fn sites(table: &mut Table) {
    let site = |name, arguments| Site::cann(name, arguments).owns_work().may_throw().with(STACK);
    let timed = |site: Site| site.on_return(|cx, call, exit| cx.time(Metric::Launch, call, exit));
    buffer_sites(table);

    for name in ["aclopCompileAndExecute", "aclopCompileAndExecuteV2"] {
        let mut site = site(name, 12);
        let name = site.entry.text(arg(0));
        let arrays = [1, 4].map(|count| {
            let array = Read::new(arg(count + 2), arg(count).narrow().times(8)).at_most(3072);
            (count, site.entry.read(array))
        });
        table.add(timed(site.on_entry(move |cx, call| {
            let name = cx.name(call.text(name).unwrap_or(b"(legacy operator)"));
            let sides = arrays.map(|(count, array)| {
                call.words(array, call.arg32(count).into()).map(|handles| buffers(cx, handles))
            });
            let stream = cx.stream(call.arg(11));
            launch(cx, LaunchKind::Operator, name, stream, sides);
        })));
    }

    table.add(timed(site("aclmdlExecuteAsync", 4).on_entry(|cx, call| {
        let name = cx.name(format!("model {}", call.arg32(0)));
        let sides = [1, 2].map(|set| {
            Some(buffers(cx, cx.program.models.datasets.get(&call.arg(set))?.iter().copied()))
        });
        let stream = cx.stream(call.arg(3));
        launch(cx, LaunchKind::Model, name, stream, sides);
    })));

    table.add(Site::export("_ZN3atb11ContextBase16SetExecuteStreamEPv", 2).on_entry(|cx, call| {
        cx.program.models.atb_streams.insert(call.arg(0), call.arg(1));
    }));
    let mut execute = site("_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE", 5);
    let reads = &mut execute.entry;
    let vectors = [0, ATB_VECTOR].map(|vector| {
        let count = reads.read(Read::new(arg(1).plus(vector + 8), 8));
        let tensors = Read::new(arg(1).plus(vector + 16), count.u64(0).times(ATB_TENSOR as i16));
        (count, reads.read(tensors.at_most(36 * ATB_TENSOR as u16)))
    });
    // The operation's class, by its run-time type information.
    let object = reads.read(Read::new(arg(0), 8));
    let vtable = reads.read(Read::new(object.u64(0).plus(-8), 8));
    let type_info = reads.read(Read::new(vtable.u64(0), 16));
    let class = reads.text(type_info.u64(8));
    table.add(timed(execute.on_entry(move |cx, call| {
        let name = cx.name(call.text(class).and_then(class_name).unwrap_or(b"AtbOperation"));
        let sides = vectors.map(|(count, tensors)| atb_tensors(call, count, tensors));
        let set = cx.program.models.atb_streams.get(&call.arg(4)).copied();
        let queued = cx.thread.task.as_ref().map(|task| task.stream);
        match set.map(|handle| cx.stream(handle)).or(queued) {
            Some(stream) => launch(cx, LaunchKind::Operator, name, stream, sides),
            // Its context got its stream before the cut. With no accesses, any stream will do.
            None => {
                let stream = cx.stream(0);
                launch(cx, LaunchKind::Operator, name, stream, [None, None]);
            }
        }
    })));
}

fn buffer_sites(table: &mut Table) {
    table.check(Site::export("aclCreateDataBuffer", 2).on_return(|cx, call, exit| {
        cx.program
            .models
            .buffers
            .insert(exit.result(), Span { start: call.arg(0), len: call.arg(1) });
    }));
    table.check(Site::export("aclUpdateDataBuffer", 3).on_entry(|cx, call| {
        cx.program
            .models
            .buffers
            .insert(call.arg(0), Span { start: call.arg(1), len: call.arg(2) });
    }));
    table.check(Site::export("aclmdlCreateDataset", 0).on_return(|cx, _, exit| {
        cx.program.models.datasets.insert(exit.result(), Vec::new());
    }));
    table.check(Site::export("aclmdlAddDatasetBuffer", 2).on_entry(|cx, call| {
        let set = cx.program.models.datasets.get_mut(&call.arg(0));
        set.filter(|set| set.len() < MAX_BUFFERS).into_iter().for_each(|set| set.push(call.arg(1)));
    }));
}

fn buffers(cx: &Cx, handles: impl Iterator<Item = u64>) -> Vec<Tensor> {
    let tensor = |handle| match cx.program.models.buffers.get(&handle) {
        Some(span) if span.start != 0 => Tensor::Device(Region::bytes(*span)),
        None if handle != 0 => Tensor::Unreadable,
        _ => Tensor::Absent,
    };
    handles.map(tensor).collect()
}

/// `sides` are its inputs and its outputs, where they were seen.
fn launch(
    cx: &mut Cx,
    kind: LaunchKind,
    name: NameId,
    stream: StreamId,
    sides: [Option<Vec<Tensor>>; 2],
) {
    if cx.enclosed {
        return;
    }
    let indexed = cx.shared.operators.indexed(cx.shared.names.text(name));
    let gap = sides.iter().any(Option::is_none).then_some(Gap::UnseenTensors);
    let tensors = sides.into_iter().zip([READ, WRITE]).flat_map(|(side, role)| {
        side.into_iter().flatten().map(move |tensor| (tensor, Role { indexed, ..role }))
    });
    let work = operands::work(tensors, gap);
    cx.launch(kind, name, stream, work);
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
fn atb_tensors(call: &Hit, count: Chunk, tensors: Chunk) -> Option<Vec<Tensor>> {
    let tensor = |index: usize| {
        let at = index * ATB_TENSOR;
        let (start, len) = (call.u64(tensors, at + 80)?, call.u64(tensors, at + 96)?);
        let rank = call.u64(tensors, at + 72).filter(|rank| *rank <= 8)? as usize;
        if start == 0 {
            return Some(Tensor::Absent);
        }
        let (dtype, item_size) = dtypes::acl(call.u32(tensors, at)?)?;
        let mut region = Region { start, item_size, dtype, dims: Default::default() };
        let mut stride = 1u64;
        for dim in (0..rank).rev() {
            let size = call.u64(tensors, at + 8 + dim * 8)?;
            region.dims.insert(0, Dim { size, stride });
            stride = stride.checked_mul(size)?;
        }
        (region.hull().len <= len).then_some(Tensor::Device(region))
    };
    let count = call.u64(count, 0).filter(|count| (1..=64).contains(count))?;
    Some((0..count as usize).map(|index| tensor(index).unwrap_or(Tensor::Unreadable)).collect())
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
