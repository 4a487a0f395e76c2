//! Kernels that work along dimensions: sums, extremes, sorts and softmax.

use std::cmp::Ordering;

use abi::number::Number::{self, Int, Real};

use crate::call::Call;
use crate::elementwise::{larger, smaller};
use crate::view::View;

pub type Fold = fn(&[Number]) -> Number;

pub const SUM: Fold = |row| row.iter().fold(Int(0), |sum, &value| sum + value);
pub const PRODUCT: Fold = |row| row.iter().fold(Int(1), |product, &value| product * value);
pub const MEAN: Fold = |row| SUM(row) / Int(row.len() as i64);
pub const MAX: Fold = |row| row.iter().copied().reduce(larger).unwrap_or(Int(0));
pub const MIN: Fold = |row| row.iter().copied().reduce(smaller).unwrap_or(Int(0));
pub const ANY: Fold = |row| row.iter().any(|value| value.truth()).into();
pub const ALL: Fold = |row| row.iter().all(|value| value.truth()).into();
pub const ARG_MAX: Fold = |row| position(row, MAX(row));
pub const ARG_MIN: Fold = |row| position(row, MIN(row));

fn position(row: &[Number], wanted: Number) -> Number {
    Int(row.iter().position(|&value| value == wanted || value.real().is_nan()).unwrap_or(0) as i64)
}

/// The axes that argument `index` names: one, a list, or, if there are none, all.
fn axes(call: &Call, index: usize, input: &View) -> Vec<usize> {
    let dims = call.int(index).map_or_else(|| call.ints(index), |dim| vec![dim]);
    match dims.is_empty() {
        true => (0..input.dims.len()).collect(),
        false => dims.into_iter().map(|dim| input.axis(dim)).collect(),
    }
}

fn fold_into(out: &View, input: &View, axes: &[usize], fold: impl Fn(&[Number]) -> Number) {
    let (rows, span) = input.with_last(axes);
    match span {
        0 => out.write(std::iter::repeat(fold(&[]))),
        _ => out.write(rows.read().chunks(span).map(fold)),
    }
}

/// Folds the first input along the axes of the second argument, into one output for each fold.
pub fn reduce(call: &Call, folds: &[Fold]) -> Option<()> {
    let input = call.tensor(0)?;
    for (index, fold) in folds.iter().enumerate() {
        fold_into(&call.out(index)?, &input, &axes(call, 1, &input), fold);
    }
    Some(())
}

pub fn norm(call: &Call) -> Option<()> {
    let (input, order) = (call.tensor(0)?, call.real(1)?);
    fold_into(&call.out(0)?, &input, &axes(call, 2, &input), |row| {
        let sizes = row.iter().map(|value| value.real().abs());
        Real(match order {
            f64::INFINITY => sizes.fold(0.0, f64::max),
            _ => sizes.map(|size| size.powf(order)).sum::<f64>().powf(order.recip()),
        })
    });
    Some(())
}

pub fn equal(call: &Call) -> Option<()> {
    let (a, b) = (call.tensor(0)?, call.tensor(1)?);
    call.out(0)?.write([(a.shape() == b.shape() && a.read() == b.read()).into()]);
    Some(())
}

/// Maps each row along `dim` to the matching row of an output.
fn map_rows(
    call: &Call,
    dim: i64,
    out: usize,
    map: impl Fn(&[Number]) -> Vec<Number>,
) -> Option<()> {
    let input = call.tensor(0)?;
    let axis = [input.axis(dim)];
    let (rows, span) = input.with_last(&axis);
    call.out(out)?.with_last(&axis).0.write(rows.read().chunks(span.max(1)).flat_map(map));
    Some(())
}

pub fn cumsum(call: &Call) -> Option<()> {
    map_rows(call, call.int(1)?, 0, |row| {
        let add = |sum: &mut Number, &value| {
            *sum = *sum + value;
            Some(*sum)
        };
        row.iter().scan(Int(0), add).collect()
    })
}

pub fn softmax(call: &Call, logarithm: bool) -> Option<()> {
    map_rows(call, call.int(1)?, 0, |row| {
        let top = MAX(row).real();
        let total = row.iter().map(|value| (value.real() - top).exp()).sum::<f64>().ln();
        let logs = row.iter().map(|value| value.real() - top - total);
        logs.map(|log| Real(if logarithm { log } else { log.exp() })).collect()
    })
}

/// Writes the first `keep` values of each sorted row, and where they came from. NaN is largest.
fn rank(call: &Call, dim: i64, descending: bool, keep: usize) -> Option<()> {
    let order = |row: &[Number]| {
        let is_nan = |value: Number| value.real().is_nan();
        let compare = |a: Number, b| a.partial_cmp(&b).unwrap_or(is_nan(a).cmp(&is_nan(b)));
        let turn = if descending { Ordering::reverse } else { |order| order };
        let mut order: Vec<usize> = (0..row.len()).collect();
        order.sort_by(|&a, &b| turn(compare(row[a], row[b])));
        order.into_iter().take(keep)
    };
    map_rows(call, dim, 1, |row| order(row).map(|at| Int(at as i64)).collect())?;
    map_rows(call, dim, 0, |row| order(row).map(|at| row[at]).collect())
}

pub fn sort(call: &Call) -> Option<()> {
    rank(call, call.int(2)?, call.int(3)? != 0, usize::MAX)
}

pub fn top_k(call: &Call) -> Option<()> {
    rank(call, call.int(2)?, call.int(3)? != 0, call.int(1)? as usize)
}
