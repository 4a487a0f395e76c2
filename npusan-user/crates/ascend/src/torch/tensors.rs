//! The tensors that torch_npu hashes for its executor cache: on a hit, the only sight of them.
//!
//! Their layouts differ between versions of torch, so every read is validated. What fails is an
//! unreadable tensor, never a guess.

use npusan_activity::{Check, Dim, Dtype, Region, Span, limit};
use npusan_elf::u64_at;
use npusan_trace::capture::{Chunk, Hit, Number, Read, Reads, arg};

use crate::context::Context;
use crate::dtypes;
use crate::locate::TorchSite;
use crate::operands::Tensor;
use crate::site::Purpose;
use crate::site::{Site, SiteTable};

limit!(RANK = "tensor rank": 64, "dimensions of a tensor", Refuses("The launch is not checked"));

pub const OTHER_ALLOCATOR: &str = "tensors do not come from torch_npu's caching allocator (a \
    pluggable one, or PYTORCH_NO_NPU_MEMORY_CACHING), so missing record_stream calls and the reuse \
    of freed blocks are not checked";

/// A `TensorImpl` holds this many sizes and strides itself, and points to more.
const INLINE_RANK: u64 = 5;
/// Where a `TensorImpl` has its rank: up to torch 2.13, and from 2.14. The rest follows it.
const RANK_AT: [usize; 2] = [64, 56];
const STORAGE_AT: usize = 16;
/// This reaches past the format in every version.
const STORAGE_LEN: usize = 304;
const NPU_DEVICE: u8 = 20;
const CPU_DEVICE: u8 = 0;

#[derive(Clone, Copy)]
struct Chunks {
    body: Chunk,
    storage: Chunk,
    outer_dims: [Chunk; 2],
}

pub fn sites(table: &mut SiteTable) {
    for which in [TorchSite::Tensor, TorchSite::TensorWrapper] {
        let mut site = Site::torch(which, 1).purpose(Purpose::Work);
        site.entry.retry_at_next_hit();
        let mut tensor = arg(0);
        if which == TorchSite::TensorWrapper {
            tensor = site.entry.read(Read::new(tensor, 8)).u64(0);
        }
        let chunks = read_tensor(&mut site.entry, tensor);
        table.add_for_checks(site.on_entry(move |cx, hit| {
            let tensor = decode(hit, chunks, &mut cx.process.storage_format_at);
            seen(cx, tensor);
        }));
    }

    // With TASK_QUEUE_ENABLE=2, the queue thread hashes a plain copy of each tensor's facts.
    let mut site = Site::torch(TorchSite::TensorV2, 1).purpose(Purpose::Work);
    site.entry.retry_at_next_hit();
    let pointer = site.entry.read(Read::new(arg(0), 8));
    let body = site.entry.read(Read::new(pointer.u64(0), 88));
    let [sizes, strides] = [40, 64].map(|vector| {
        let len = body.u64(vector + 8).plus_scaled(body.u64(vector), -1, 0);
        site.entry.read(Read::new(body.u64(vector), len).at_most(RANK.size as u16 * 8))
    });
    table.add_for_checks(site.on_entry(move |cx, hit| {
        let absent = hit.u64(pointer, 0) == Some(0);
        seen(
            cx,
            if absent { Some(Tensor::Absent) } else { decode_copy(hit, body, sizes, strides) },
        );
    }));
}

fn read_tensor(reads: &mut Reads, tensor: Number) -> Chunks {
    let pointer = reads.read(Read::new(tensor, 8));
    let body = reads.read(Read::new(pointer.u64(0), 176));
    let storage = reads.read(Read::new(body.u64(STORAGE_AT as u16), STORAGE_LEN as i32));
    let outer_dims = RANK_AT.map(|at| {
        let (rank, dims) = (body.u64(at as u16), body.u64(at as u16 + 8));
        reads.read(Read::new(dims, rank.times(16)).when(rank, INLINE_RANK + 1..=RANK.size as u64))
    });
    Chunks { body, storage, outer_dims }
}

fn seen(cx: &mut Context, tensor: Option<Tensor>) {
    let (prologue, captures) = (cx.thread.prologue, &mut cx.process.since_cut.captures);
    let tensor = tensor.map(|tensor| cx.process.generators.judge(tensor, prologue, captures));
    let has_memory = matches!(&tensor, Some(Tensor::Device(region)) if region.start != 0);
    if has_memory && !cx.process.allocator.has_allocated() && cx.process.since_cut.began.is_none() {
        cx.out.blind(cx.provenance, Check::Lifetimes, true, OTHER_ALLOCATOR);
    }
    let follows_cut = !cx.thread.has_called && cx.process.since_cut.is_recent(cx.provenance.time);
    cx.thread.operands.argument(tensor.unwrap_or(Tensor::Unreadable), follows_cut);
}

fn decode(hit: &Hit, chunks: Chunks, format_at: &mut Option<usize>) -> Option<Tensor> {
    let body = hit.chunk(chunks.body)?;
    let storage_address = u64_at(body, STORAGE_AT)?;
    if storage_address == 0 {
        return Some(Tensor::Absent);
    }
    let view = |(at, outer): (usize, Chunk)| view(body.get(at..)?, hit.chunk(outer)?);
    let (mut region, device) = RANK_AT.into_iter().zip(chunks.outer_dims).find_map(view)?;
    if device == CPU_DEVICE {
        return Some(Tensor::Host);
    }
    let storage = hit.chunk(chunks.storage)?;
    if format_at.is_none() {
        *format_at = find_format(storage, storage_address);
    }
    // A read that was cut short at the end of a page may lack the format.
    if storage.len() < format_at.map_or(STORAGE_LEN, |at| at + 8) {
        return None;
    }
    // Only an `NPUStorageImpl` has a format, and its first list always points into itself.
    let format = format_at.and_then(|at| {
        let list = at - FORMAT_AFTER_LISTS;
        let own = u64_at(storage, list + LIST).zip(u64_at(storage, list + 2 * LIST));
        let inline =
            |pointer: u64, list: usize| pointer == storage_address.wrapping_add(list as u64 + 16);
        own.filter(|&(strides, sizes)| {
            inline(strides, list + LIST) || inline(sizes, list + 2 * LIST)
        })?;
        Some(u64_at(storage, at)? as i32)
    });
    let whole = Span { start: u64_at(storage, 16)?, len: u64_at(storage, 48)? };
    region.start = region.start.checked_add(whole.start)?;
    within(region, whole, format)
}

/// The view that starts at a `TensorImpl`'s rank, if its fields agree with each other. Its start
/// is relative to its storage.
fn view(fields: &[u8], outer_dims: &[u8]) -> Option<(Region, u8)> {
    let rank = u64_at(fields, 0).filter(|rank| !RANK.is_passed(*rank))? as usize;
    let (dims, strides_at) = if rank as u64 > INLINE_RANK {
        (outer_dims, rank)
    } else {
        (fields.get(8..)?, INLINE_RANK as usize)
    };
    let dim = |index: usize| {
        Some(Dim {
            size: u64_at(dims, index * 8)?,
            stride: u64_at(dims, (strides_at + index) * 8)?,
        })
    };
    let dims: smallvec::SmallVec<_> = (0..rank).map(dim).collect::<Option<_>>()?;
    let items = dims.iter().try_fold(1u64, |items, dim: &Dim| items.checked_mul(dim.size))?;
    let &[scalar_type, 0, device @ (CPU_DEVICE | NPU_DEVICE), _, 1] = fields.get(104..109)? else {
        return None;
    };
    let (dtype, item_size) = torch_dtype(scalar_type)?;
    let start = u64_at(fields, 88)?.checked_mul(item_size.into())?;
    (items == u64_at(fields, 96)?).then_some((Region { start, item_size, dtype, dims }, device))
}

/// An `NPUStorageDesc` starts with three small vectors of this size.
const LIST: usize = 56;
const FORMAT_AFTER_LISTS: usize = 3 * LIST + 16;

/// Finds those vectors by their pointers to their own inline items.
fn find_format(storage: &[u8], address: u64) -> Option<usize> {
    let inline = |at: usize| u64_at(storage, at) == Some(address.wrapping_add(at as u64 + 16));
    let first = (56..=112).step_by(8).find(|&at| (0..3).all(|index| inline(at + index * LIST)))?;
    Some(first + FORMAT_AFTER_LISTS)
}

fn decode_copy(hit: &Hit, body: Chunk, sizes: Chunk, strides: Chunk) -> Option<Tensor> {
    let rank = hit.u64(body, 48)?.checked_sub(hit.u64(body, 40)?)? / 8;
    let dims = hit.words(sizes, rank)?.zip(hit.words(strides, rank)?);
    let item_size = u8::try_from(hit.u64(body, 24)?).ok().filter(|size| *size > 0)?;
    // The type is CANN's number in newer versions and torch's in older; the item size tells which.
    let number = hit.u32(body, 8)?;
    let dtype = [dtypes::acl(number), torch_dtype(number as u8)].into_iter().flatten();
    let dtype = dtype
        .into_iter()
        .find(|(_, size)| *size == item_size)
        .map_or(Dtype::Unknown, |known| known.0);
    let whole = Span { start: hit.u64(body, 0)?, len: hit.u64(body, 16)? };
    let start = hit.u64(body, 32)?.checked_mul(item_size.into())?.checked_add(whole.start)?;
    let dims = dims.map(|(size, stride)| Dim { size, stride }).collect();
    within(Region { start, item_size, dtype, dims }, whole, Some(hit.u32(body, 12)? as i32))
}

fn within(region: Region, storage: Span, format: Option<i32>) -> Option<Tensor> {
    let hull = region.hull();
    if hull.len > 0 && format.is_some_and(dtypes::is_private_format) {
        return Some(Tensor::Device(dtypes::whole_storage(storage, &region)));
    }
    (hull.len == 0 || hull.end() <= storage.end()).then_some(Tensor::Device(region))
}

/// By `c10::ScalarType`.
fn torch_dtype(number: u8) -> Option<(Dtype, u8)> {
    let dtype = match number {
        0 | 13 => Dtype::Uint8,
        1 | 12 => Dtype::Int8,
        2 => Dtype::Int16,
        3 | 14 => Dtype::Int32,
        4 => Dtype::Int64,
        5 => Dtype::Float16,
        6 => Dtype::Float32,
        7 => Dtype::Float64,
        8 => Dtype::Complex32,
        9 => Dtype::Complex64,
        10 => Dtype::Complex128,
        11 => Dtype::Bool,
        15 => Dtype::Bfloat16,
        23..=26 | 44 => Dtype::Float8,
        27 => Dtype::Uint16,
        28 => Dtype::Uint32,
        29 => Dtype::Uint64,
        22 => return Some((Dtype::Unknown, 2)),
        // Packed and sub-byte types.
        16..=21 | 30..=43 | 45 => return Some((Dtype::Unknown, 1)),
        _ => return None,
    };
    Some((dtype, dtype.size()?))
}
