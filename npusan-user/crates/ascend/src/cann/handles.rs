//! The calls that make `aclTensor` and `aclTensorList` handles. Only a cache miss makes any.

use npusan_activity::{Dim, Region, Span};
use npusan_trace::capture::{Chunk, Hit, Read, Reads, arg};
use smallvec::SmallVec;

use crate::context::Context;
use crate::dtypes;
use crate::operands::Tensor;
use crate::site::{Site, SiteTable};

/// A list is read in two parts of this many handles.
const LIST_PART: i32 = 500;

pub fn sites(table: &mut SiteTable) {
    let mut create = Site::export("aclCreateTensor", 9);
    let arrays = read_arrays(&mut create.entry, 0);
    table.add_for_checks(create.on_return(move |cx, call, exit| {
        let tensor = describe(call, 0, arrays).map_or(Tensor::Unreadable, Tensor::Device);
        cx.process.since_cut.tensors.insert(exit.result(), tensor.clone(), call.arg(8));
        if !cx.enclosed {
            cx.thread.operands.created(exit.result(), tensor);
        }
    }));
    // It gives a handle another meaning, by the same arguments.
    let mut reuse = Site::export("aclInitTensor", 10);
    let arrays = read_arrays(&mut reuse.entry, 1);
    table.add_for_checks(reuse.on_entry(move |cx, call| {
        let tensor = describe(call, 1, arrays).map_or(Tensor::Unreadable, Tensor::Device);
        cx.process.since_cut.tensors.insert(call.arg(0), tensor, call.arg(9));
    }));

    let mut list = Site::export("aclCreateTensorList", 2);
    let part = |skipped: i32| {
        let (first, len) = (arg(0).plus(skipped * 8), arg(1).times(8).plus(-skipped * 8));
        Read::new(first, len)
            .at_most(LIST_PART as u16 * 8)
            .when(arg(1), skipped as u64 + 1..=u64::MAX)
    };
    let parts = [0, LIST_PART].map(|skipped| list.entry.read(part(skipped)));
    table.add_for_checks(
        list.on_return(move |cx, call, exit| listed(cx, call, parts, exit.result())),
    );

    table.add_for_checks(Site::export("aclSetRawTensorAddr", 2).on_entry(|cx, call| {
        cx.process.since_cut.tensors.move_to(call.arg(0), call.arg(1));
    }));
}

fn listed(cx: &mut Context, call: &Hit, parts: [Chunk; 2], list: u64) {
    let bytes = parts.into_iter().map_while(|part| call.chunk(part));
    let mut members: Vec<u64> =
        bytes.flat_map(|bytes| bytes.chunks_exact(8)).map(bytemuck::pod_read_unaligned).collect();
    if (members.len() as u64) < call.arg(1) {
        // No tensor has this handle, so it stands for the members that were not read.
        members.push(u64::MAX);
    }
    cx.process.since_cut.tensors.insert_list(list, members);
}

/// The sizes, strides and storage sizes of a description that starts at argument `first`.
fn read_arrays(reads: &mut Reads, first: usize) -> [Chunk; 3] {
    [(0, 1), (3, 1), (6, 7)].map(|(array, rank)| {
        reads.read(Read::new(arg(first + array), arg(first + rank).times(8)).at_most(512))
    })
}

fn describe(call: &Hit, first: usize, [sizes, strides, storage]: [Chunk; 3]) -> Option<Region> {
    let (arg, arg32) = (|at| call.arg(first + at), |at| call.arg32(first + at));
    let (dtype, item_size) = dtypes::acl(arg32(2))?;
    let (rank, data) = (arg(1), arg(8));
    let mut dims: SmallVec<[Dim; 3]> =
        call.words(sizes, rank)?.map(|size| Dim { size, stride: 1 }).collect();
    if arg(3) == 0 {
        for index in (1..dims.len()).rev() {
            dims[index - 1].stride = dims[index].stride.checked_mul(dims[index].size)?;
        }
    } else {
        dims.iter_mut()
            .zip(call.words(strides, rank)?)
            .for_each(|(dim, stride)| dim.stride = stride);
    }
    let start = arg(4).checked_mul(item_size.into())?.checked_add(data)?;
    let region = Region { start, item_size, dtype, dims };
    if dtypes::is_private_format(arg32(5) as i32) {
        let len = call.words(storage, arg(7))?.try_fold(item_size.into(), u64::checked_mul)?;
        return Some(dtypes::whole_storage(Span { start: data, len }, &region));
    }
    // Negative sizes and strides, and tensors that have no memory yet.
    let hull = region.hull();
    (hull.len == 0 || data != 0 && hull.len < 1 << 48).then_some(region)
}
