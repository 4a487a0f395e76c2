//! Kernels that make each output element from the matching input elements.

use abi::memory;
use abi::number::Number::{self, Int, Real};
use abi::value::Value;

use crate::call::{Call, Formula};
use crate::view::View;

pub fn apply(call: &Call, formula: Formula) -> Option<()> {
    let Value::List(outputs) = call.outputs.first()? else {
        return one(&call.inputs, &call.out(0)?, formula);
    };
    outputs.iter().enumerate().try_for_each(|(index, output)| {
        let inputs: Option<Vec<_>> = call.inputs.iter().map(|input| member(input, index)).collect();
        one(&inputs?, &View::of(output)?, formula)
    })
}

/// A Foreach operator's argument for one member. A bare tensor there holds one scalar for all
/// members, or one for each.
fn member(input: &Value, index: usize) -> Option<Value> {
    match input {
        Value::List(members) => members.get(index).cloned(),
        Value::Tensor(_) => {
            let scalars = View::of(input)?.read();
            scalars.get(index).or(scalars.first()).map(|&scalar| Value::Number(scalar))
        }
        other => Some(other.clone()),
    }
}

fn one(inputs: &[Value], out: &View, formula: Formula) -> Option<()> {
    let shape = out.shape();
    let (mut operands, mut walks) = (vec![Real(f64::NAN); inputs.len()], Vec::new());
    for (slot, input) in inputs.iter().enumerate() {
        match input {
            Value::Number(number) => operands[slot] = *number,
            Value::Tensor(_) => {
                let view = View::of(input)?.broadcast(&shape)?;
                walks.push((slot, view.dtype, view.addresses()));
            }
            _ => {}
        }
    }
    for to in out.addresses() {
        for (slot, dtype, addresses) in &mut walks {
            operands[*slot] = dtype.load(addresses.next()?);
        }
        out.dtype.store(to, formula(&operands));
    }
    Some(())
}

/// Copies with broadcasting; bit for bit where the types agree.
pub fn assign(to: &View, from: &View) -> Option<()> {
    for (at, source) in to.addresses().zip(from.broadcast(&to.shape())?.addresses()) {
        if to.dtype == from.dtype {
            memory::copy(at, source, to.dtype.width());
        } else {
            to.dtype.store(at, from.dtype.load(source));
        }
    }
    Some(())
}

pub fn copy(call: &Call) -> Option<()> {
    assign(&call.out(0)?, &call.tensor(1)?)
}

pub fn cast(call: &Call) -> Option<()> {
    assign(&call.out(0)?, &call.tensor(0)?)
}

pub fn arange(call: &Call) -> Option<()> {
    let (start, step) = (call.number(0)?, call.number(2)?);
    call.out(0)?.write((0..).map(|index| start + Int(index) * step));
    Some(())
}

/// A comparison sees a scalar in its tensor's floating type, so that `x == 0.1` can hold.
pub fn compare(call: &Call, formula: Formula) -> Option<()> {
    let (mut inputs, first) = (call.inputs.clone(), call.tensor(0)?);
    if let Some(Value::Number(scalar)) = inputs.get_mut(1)
        && let rounded @ Real(_) = first.dtype.round(*scalar)
    {
        *scalar = rounded;
    }
    one(&inputs, &call.out(0)?, formula)
}

/// The larger; or NaN, if either is.
pub fn larger(a: Number, b: Number) -> Number {
    if a.real().is_nan() || a >= b { a } else { b }
}

pub fn smaller(a: Number, b: Number) -> Number {
    if a.real().is_nan() || a <= b { a } else { b }
}

/// An absent bound arrives as NaN, and bounds nothing.
pub fn clamp(value: Number, low: Number, high: Number) -> Number {
    let raised = if value < low { low } else { value };
    if raised > high { high } else { raised }
}

pub fn power(base: Number, exponent: Number) -> Number {
    match (base, exponent) {
        (Int(base), Int(exponent @ 0..)) => Int(base.wrapping_pow(exponent as u32)),
        _ => Real(base.real().powf(exponent.real())),
    }
}

/// `mode` is 1 to round towards zero, 2 to round down, and otherwise a true division.
pub fn divide(a: Number, b: Number, mode: i64) -> Number {
    match (a, b, mode) {
        (Int(a), Int(b), 1 | 2) if b != 0 => {
            let below = mode == 2 && a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
            Int(a.wrapping_div(b) - i64::from(below))
        }
        (_, _, 1) => Real((a / b).real().trunc()),
        (_, _, 2) => Real((a / b).real().floor()),
        _ => a / b,
    }
}

unsafe extern "C" {
    pub safe fn erf(x: f64) -> f64;
}

pub fn gelu(x: f64, approximate: bool) -> f64 {
    let curve = match approximate {
        true => ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh(),
        false => erf(x / std::f64::consts::SQRT_2),
    };
    0.5 * x * (1.0 + curve)
}
