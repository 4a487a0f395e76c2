//! The roles of a legacy or ATB operator's inputs and outputs, by their positions.

use super::definition::{Definition, Output};
use super::signature::{Agreement, Parameter};
use super::{Effect, Roles};

/// The leading inputs and outputs of one form of an operator. Any further input is read whole, and
/// any further output is written whole.
pub struct Sides {
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
}

/// Takes the form that names the most inputs, among those that name no more than the launch has.
pub fn resolve(forms: &[Sides], definition: &Definition) -> Roles {
    let count = definition.inputs.len();
    let fitting = forms.iter().filter(|form| form.inputs.len() <= count);
    let plain = definition.plain_roles();
    let Some(form) = fitting.max_by_key(|form| form.inputs.len()) else {
        return Roles { complete: false, ..plain };
    };
    let mut agreements: Vec<_> = plain.roles.into_iter().map(Agreement::settled).collect();
    let (inputs, outputs) = agreements.split_at_mut(count);
    let named = inputs.iter_mut().zip(&form.inputs).chain(outputs.iter_mut().zip(&form.outputs));
    for (agreement, parameter) in named {
        *agreement = Agreement::default();
        agreement.propose(parameter);
    }
    let mut roles = Agreement::roles(&agreements);
    // A tensor that is written in part and in place is an input only for the sake of that write.
    for (at, output) in definition.outputs.iter().enumerate() {
        if let Output::InPlace(input) = *output
            && roles.roles[count + at].indexed
        {
            roles.roles[input].effect = Effect::Untouched;
        }
    }
    roles
}
