//! Kernels that move elements: joins, gathers, scatters and masks.
//!
//! An index may come from an operator that computes nothing, so one out of range wraps around.

use abi::memory::store;
use abi::number::Number::{self, Int};
use abi::value::Value;

use crate::call::Call;
use crate::elementwise::assign;
use crate::view::{Dim, View};

/// The bytes from the start of `dim` to the element that `index` names.
fn reach(dim: Dim, index: Number) -> Option<isize> {
    Some(index.int().checked_rem_euclid(dim.size as i64)? as isize * dim.step)
}

fn load_all(out: &View, input: &View, addresses: Vec<usize>) {
    out.write(addresses.into_iter().map(|at| input.dtype.load(at)));
}

pub fn join(call: &Call, stacks: bool) -> Option<()> {
    let out = call.out(0)?;
    let (axis, mut from) = (out.axis(call.int(1)?), 0);
    for mut part in call.list(0).iter().filter_map(View::of).filter(|part| part.count() > 0) {
        if stacks {
            part.dims.insert(axis, Dim { size: 1, step: 0 });
        }
        let size = part.dims.get(axis)?.size;
        assign(&out.narrow(axis, from, size)?, &part)?;
        from += size;
    }
    Some(())
}

/// The addresses of the elements whose dimensions `axes` are picked by `offsets`. The picks take
/// the place of the first of those dimensions if they are adjacent, and otherwise come first.
fn picked(input: &View, axes: &[usize], offsets: &[isize]) -> Option<Vec<usize>> {
    let adjacent = axes.last()? - axes[0] + 1 == axes.len();
    let kept = input.with_last(axes).0.dims;
    let (outer, inner) =
        kept[..kept.len() - axes.len()].split_at(if adjacent { axes[0] } else { 0 });
    let mut addresses = Vec::new();
    for start in (View { dims: outer.to_vec(), ..*input }).addresses() {
        for &offset in offsets {
            let start = start.wrapping_add_signed(offset);
            addresses.extend(View { start, dims: inner.to_vec(), ..*input }.addresses());
        }
    }
    Some(addresses)
}

/// The addresses of the slices of `tensor` along `dim` that `indices` names.
fn slices(tensor: &View, dim: i64, indices: &View) -> Option<Vec<usize>> {
    let axis = tensor.axis(dim);
    let dim = *tensor.dims.get(axis)?;
    let offsets: Option<Vec<_>> = indices.read().into_iter().map(|it| reach(dim, it)).collect();
    picked(tensor, &[axis], &offsets?)
}

fn select(call: &Call, dim: i64, indices: &View) -> Option<()> {
    let input = call.tensor(0)?;
    load_all(&call.out(0)?, &input, slices(&input, dim, indices)?);
    Some(())
}

/// Adds to those slices if it is given a factor, and otherwise replaces them.
pub fn index_update(call: &Call) -> Option<()> {
    let (out, factor) = (call.out(0)?, call.number(4));
    assign(&out, &call.tensor(0)?)?;
    let addresses = slices(&out, call.int(1)?, &call.tensor(2)?)?;
    for (at, value) in addresses.into_iter().zip(call.tensor(3)?.read()) {
        out.dtype.store(at, factor.map_or(value, |factor| out.dtype.load(at) + value * factor));
    }
    Some(())
}

pub fn embedding(call: &Call) -> Option<()> {
    select(call, 0, &call.tensor(1)?)
}

pub fn index_select(call: &Call) -> Option<()> {
    select(call, call.int(1)?, &call.tensor(2)?)
}

/// The addresses that `input[indices]` names. An empty member of `indices` stands for `:`.
fn indexed(input: &View, indices: &[Value]) -> Option<Vec<usize>> {
    let (mut axis, mut axes, mut columns) = (0, Vec::new(), Vec::new());
    for index in indices.iter().map(View::of) {
        let Some(index) = index.filter(|index| index.count() > 0) else {
            axis += 1;
            continue;
        };
        let is_mask = index.dtype == abi::number::Dtype::BOOL;
        let covered = axis..axis + if is_mask { index.dims.len() } else { 1 };
        let dims = input.dims.get(covered.clone())?.to_vec();
        columns.push(if is_mask {
            let places = View { start: 0, dims, ..*input }.addresses().zip(index.read());
            let offsets: Vec<_> =
                places.filter(|it| it.1.truth()).map(|it| it.0 as isize).collect();
            (vec![offsets.len()], offsets)
        } else {
            let offsets = index.read().into_iter().map(|it| reach(dims[0], it));
            (index.shape(), offsets.collect::<Option<_>>()?)
        });
        axis = covered.end;
        axes.extend(covered);
    }
    if columns.is_empty() {
        return Some(Vec::new());
    }
    picked(input, &axes, &broadcast_sum(&columns)?)
}

/// Adds dense arrays of offsets, each given with its shape.
fn broadcast_sum(columns: &[(Vec<usize>, Vec<isize>)]) -> Option<Vec<isize>> {
    let mut shape = vec![1; columns.iter().map(|(shape, _)| shape.len()).max()?];
    for (sizes, _) in columns {
        let pairs = shape.iter_mut().rev().zip(sizes.iter().rev());
        pairs.filter(|(_, size)| **size != 1).for_each(|(common, size)| *common = *size);
    }
    let mut sums = vec![0; shape.iter().product()];
    for (sizes, offsets) in columns {
        let step = |at: usize| sizes[at + 1..].iter().product::<usize>() as isize;
        let dims = (0..sizes.len()).map(|at| Dim { size: sizes[at], step: step(at) }).collect();
        let places = View { start: 0, dtype: abi::number::Dtype::INT8, dims }.broadcast(&shape)?;
        sums.iter_mut().zip(places.addresses()).for_each(|(sum, at)| *sum += offsets[at]);
    }
    Some(sums)
}

pub fn index(call: &Call) -> Option<()> {
    let input = call.tensor(0)?;
    load_all(&call.out(0)?, &input, indexed(&input, call.list(1))?);
    Some(())
}

/// The values are repeated as a whole, which covers broadcasting over leading dimensions.
pub fn index_put(call: &Call) -> Option<()> {
    let (out, values, adds) = (call.out(0)?, call.tensor(2)?.read(), call.int(3)? != 0);
    for (at, &value) in indexed(&out, call.list(1))?.into_iter().zip(values.iter().cycle()) {
        out.dtype.store(at, if adds { out.dtype.load(at) + value } else { value });
    }
    Some(())
}

/// `tensor` cut down to the shape of `index`.
fn cut_to(tensor: &View, index: &View, except: Option<usize>) -> Option<View> {
    let dims = tensor.dims.iter().zip(&index.dims).enumerate().map(|(axis, (dim, wanted))| {
        match except == Some(axis) {
            true => Some(Dim { size: wanted.size, step: 0 }),
            false => (wanted.size <= dim.size).then_some(Dim { size: wanted.size, ..*dim }),
        }
    });
    Some(View { dims: dims.collect::<Option<_>>()?, ..*tensor })
}

/// For each element of `index`, the address in `tensor` that has it in the place of `dim`.
fn along(tensor: &View, dim: i64, index: &View) -> Option<Vec<usize>> {
    let axis = tensor.axis(dim);
    let dim = tensor.dims.get(axis).copied().unwrap_or(Dim { size: 1, step: 0 });
    let starts = cut_to(tensor, index, Some(axis))?.addresses().zip(index.read());
    starts.map(|(start, index)| Some(start.wrapping_add_signed(reach(dim, index)?))).collect()
}

pub fn gather(call: &Call) -> Option<()> {
    let input = call.tensor(0)?;
    load_all(&call.out(0)?, &input, along(&input, call.int(1)?, &call.tensor(2)?)?);
    Some(())
}

/// Of scatter's reductions, which are replacing, adding and multiplying.
pub const ADD: i64 = 1;

pub fn scatter(call: &Call) -> Option<()> {
    scatter_by(call, call.int(4)?)
}

pub fn scatter_by(call: &Call, reduction: i64) -> Option<()> {
    let (out, index) = (call.out(0)?, call.tensor(2)?);
    assign(&out, &call.tensor(0)?)?;
    let values = match call.number(3) {
        Some(value) => vec![value],
        None => cut_to(&call.tensor(3)?, &index, None)?.read(),
    };
    for (at, &value) in along(&out, call.int(1)?, &index)?.into_iter().zip(values.iter().cycle()) {
        let old = out.dtype.load(at);
        out.dtype.store(at, [value, old + value, old * value].get(reduction as usize).copied()?);
    }
    Some(())
}

pub fn triangle(call: &Call, lower: bool) -> Option<()> {
    let (input, diagonal) = (call.tensor(0)?, call.int(1)?);
    let &[rows, columns] = input.shape().last_chunk()?;
    call.out(0)?.write(input.read().into_iter().enumerate().map(|(at, value)| {
        let above = (at % columns) as i64 - (at / columns % rows) as i64;
        if above == diagonal || (above < diagonal) == lower { value } else { Int(0) }
    }));
    Some(())
}

pub fn repeat(call: &Call) -> Option<()> {
    let (input, repeats) = (call.tensor(0)?, call.ints(1));
    let mut sizes = vec![1; repeats.len().checked_sub(input.dims.len())?];
    sizes.extend(input.shape());
    let pairs = repeats.iter().zip(input.broadcast(&sizes)?.dims);
    let dims =
        pairs.flat_map(|(&times, dim)| [Dim { size: times as usize, step: 0 }, dim]).collect();
    call.out(0)?.write(View { dims, ..input }.read());
    Some(())
}

pub fn pad(call: &Call) -> Option<()> {
    let (mut input, mut out) = (call.tensor(0)?, call.out(0)?);
    out.write(std::iter::repeat(call.number(2)?));
    for (axis, sides) in (0..input.dims.len()).rev().zip(call.ints(1).chunks_exact(2)) {
        let [before, after] = [sides[0], sides[1]].map(|side| (-side).max(0) as usize);
        let size = input.dims[axis].size.checked_sub(before + after)?;
        input = input.narrow(axis, before, size)?;
        out = out.narrow(axis, sides[0].max(0) as usize, size)?;
    }
    assign(&out, &input)
}

pub fn flip(call: &Call) -> Option<()> {
    let mut input = call.tensor(0)?;
    for dim in call.ints(1) {
        let axis = input.axis(dim);
        let Some(dim) = input.dims.get_mut(axis) else { continue };
        input.start = input.start.wrapping_add_signed((dim.size as isize - 1) * dim.step);
        dim.step = -dim.step;
    }
    assign(&call.out(0)?, &input)
}

/// Writes a result whose shape depends on the data, and leaves that shape in the workspace.
fn reshaped(call: &Call, shape: &[usize], values: Vec<Number>) -> Option<()> {
    let out = call.out(0)?;
    let dense = Dim { size: values.len().min(out.count()), step: out.dtype.width() as isize };
    View { dims: vec![dense], ..out }.write(values);
    store(call.workspace, [shape.len(), shape[0], *shape.last()?]);
    Some(())
}

/// One row for each element found; or, if `transposed`, one row for each dimension.
pub fn nonzero(call: &Call, transposed: bool) -> Option<()> {
    let (input, mut found) = (call.tensor(0)?, Vec::new());
    found.extend(input.read().iter().enumerate().filter(|it| it.1.truth()).map(|it| it.0));
    let (shape, count) = (input.shape(), found.len());
    let rank = shape.len();
    let coordinates = (0..count * rank).map(|at| {
        let (which, axis) =
            if transposed { (at % count, at / count) } else { (at / rank, at % rank) };
        Int((found[which] / shape[axis + 1..].iter().product::<usize>() % shape[axis]) as i64)
    });
    reshaped(call, &if transposed { [rank, count] } else { [count, rank] }, coordinates.collect())
}

pub fn masked_select(call: &Call) -> Option<()> {
    let (input, mask) = (call.tensor(0)?, call.tensor(1)?);
    let mask = mask.broadcast(&input.shape()).unwrap_or(mask);
    let pairs = input.broadcast(&mask.shape())?.read().into_iter().zip(mask.read());
    let values: Vec<_> = pairs.filter(|it| it.1.truth()).map(|it| it.0).collect();
    reshaped(call, &[values.len()], values)
}
