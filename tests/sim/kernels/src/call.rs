//! What a kernel is given.

use abi::number::Number;
use abi::value::Value;

use crate::view::View;

/// A kernel's arguments. One that is changed in place is among both the inputs and the outputs.
pub struct Call {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub workspace: usize,
}

/// Gives an output element from the matching element of each input, scalars included.
pub type Formula = fn(&[Number]) -> Number;

impl Call {
    pub(crate) fn tensor(&self, index: usize) -> Option<View> {
        View::of(self.inputs.get(index)?)
    }

    pub(crate) fn out(&self, index: usize) -> Option<View> {
        View::of(self.outputs.get(index)?)
    }

    pub(crate) fn number(&self, index: usize) -> Option<Number> {
        as_number(self.inputs.get(index)?)
    }

    pub(crate) fn int(&self, index: usize) -> Option<i64> {
        self.number(index).map(Number::int)
    }

    pub(crate) fn real(&self, index: usize) -> Option<f64> {
        self.number(index).map(Number::real)
    }

    /// The members of a list; none if it is absent.
    pub(crate) fn list(&self, index: usize) -> &[Value] {
        match self.inputs.get(index) {
            Some(Value::List(members)) => members,
            _ => &[],
        }
    }

    pub(crate) fn ints(&self, index: usize) -> Vec<i64> {
        self.list(index).iter().filter_map(as_number).map(Number::int).collect()
    }
}

fn as_number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => Some(*number),
        _ => None,
    }
}
