//! Matrix products and normalisation.

use std::iter::repeat;

use crate::call::Call;
use crate::view::{Dim, View};

/// The elements of `a @ b`, with leading dimensions broadcast and vectors taken as matrices.
fn product(mut a: View, mut b: View) -> Option<Vec<f64>> {
    const ONE: Dim = Dim { size: 1, step: 0 };
    if a.dims.len() == 1 {
        a.dims.insert(0, ONE);
    }
    if b.dims.len() == 1 {
        b.dims.push(ONE);
    }
    let (a_shape, b_shape) = (a.shape(), b.shape());
    let (a_batch, &[rows, inner]) = a_shape.split_last_chunk()?;
    let (b_batch, &[_, columns]) = b_shape.split_last_chunk()?;
    let size = |batch: &[usize], back| batch.iter().rev().nth(back).copied().filter(|&n| n != 1);
    let backs = (0..a_batch.len().max(b_batch.len())).rev();
    let batch: Vec<_> =
        backs.map(|at| size(a_batch, at).or(size(b_batch, at)).unwrap_or(1)).collect();
    let a = a.broadcast(&[&batch[..], &[rows, inner]].concat())?.reals();
    let b = b.broadcast(&[&batch[..], &[inner, columns]].concat())?.reals();
    let mut result = vec![0.0; batch.iter().product::<usize>() * rows * columns];
    for (row, sums) in result.chunks_mut(columns.max(1)).enumerate() {
        let matrix = b[row / rows * inner * columns..].chunks(columns);
        for (factor, terms) in a[row * inner..][..inner].iter().zip(matrix) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    Some(result)
}

pub fn matmul(call: &Call) -> Option<()> {
    call.out(0)?.write_reals(product(call.tensor(0)?, call.tensor(1)?)?);
    Some(())
}

pub fn addmm(call: &Call) -> Option<()> {
    let (out, beta, alpha) = (call.out(0)?, call.real(3)?, call.real(4)?);
    let bias = call.tensor(0)?.broadcast(&out.shape())?.reals();
    let terms = bias.into_iter().zip(product(call.tensor(1)?, call.tensor(2)?)?);
    out.write_reals(
        terms.map(|(bias, it)| alpha * it + if beta == 0.0 { 0.0 } else { beta * bias }),
    );
    Some(())
}

/// Scales each row of `span` elements by its root mean square, about its mean if `centred`.
/// Gives the rows, their means and their scales.
fn normalise(input: &View, span: usize, epsilon: f64, centred: bool) -> [Vec<f64>; 3] {
    let (mut values, mut means, mut scales) = (input.reals(), Vec::new(), Vec::new());
    for row in values.chunks_mut(span.max(1)) {
        let mean = if centred { row.iter().sum::<f64>() / span as f64 } else { 0.0 };
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / span as f64;
        let scale = (variance + epsilon).sqrt().recip();
        row.iter_mut().for_each(|value| *value = (*value - mean) * scale);
        means.push(mean);
        scales.push(scale);
    }
    [values, means, scales]
}

/// An optional weight or bias, repeated for each row.
fn cycled(tensor: Option<View>, otherwise: f64) -> impl Iterator<Item = f64> {
    tensor.map_or_else(Vec::new, |it| it.reals()).into_iter().cycle().chain(repeat(otherwise))
}

pub fn layer_norm(call: &Call) -> Option<()> {
    let span = call.ints(1).iter().product::<i64>() as usize;
    let [values, means, scales] = normalise(&call.tensor(0)?, span, call.real(4)?, true);
    let terms =
        values.into_iter().zip(cycled(call.tensor(2), 1.0)).zip(cycled(call.tensor(3), 0.0));
    call.out(0)?.write_reals(terms.map(|((value, weight), bias)| value * weight + bias));
    for (out, values) in [(call.out(1), means), (call.out(2), scales)] {
        out.inspect(|out| out.write_reals(values));
    }
    Some(())
}

pub fn rms_norm(call: &Call) -> Option<()> {
    let [values, _, scales] =
        normalise(&call.tensor(0)?, call.tensor(1)?.count(), call.real(2)?, false);
    let terms = values.into_iter().zip(cycled(call.tensor(1), 1.0));
    call.out(0)?.write_reals(terms.map(|(value, weight)| value * weight));
    call.out(1).inspect(|out| out.write_reals(scales));
    Some(())
}
