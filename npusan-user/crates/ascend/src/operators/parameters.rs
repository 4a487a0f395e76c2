//! Matches what an operator hands to libnnopbase, its inputs and then its outputs, to its
//! parameters. A list or a null is one entry here, so only the boundary is hidden.

use super::signature::{Agreement, Declared, Length, Parameter, READ, Signature};
use super::{Effect, Role, Roles};

pub fn resolve(signature: &Signature, count: usize) -> Roles {
    let form = &signature.parameters;
    let (mut orders, whole) = match &signature.declared {
        Some(lists) => (vec![declared_order(lists, form)], form.iter().all(|p| shows(lists, p))),
        None => (likely_orders(form), true),
    };
    orders.retain(|order| order.len() == count);
    if orders.is_empty() {
        return by_output_count(signature, count);
    }
    let mut agreements = vec![Agreement::default(); count];
    for order in &orders {
        agreements.iter_mut().zip(order).for_each(|(agreement, p)| agreement.propose(p));
    }
    let roles = Agreement::roles(&agreements);
    Roles { complete: roles.complete && whole, ..roles }
}

/// False for a tensor that is used but which the operator leaves out of both lists.
fn shows(declared: &Declared, parameter: &Parameter) -> bool {
    parameter.role.effect == Effect::Untouched
        || declared.inputs.iter().chain(&declared.outputs).any(|name| *name == parameter.name)
}

fn declared_order(declared: &Declared, form: &[Parameter]) -> Vec<Parameter> {
    // A name that is no parameter is a null, or a temporary of the operator's own.
    let other =
        Parameter { name: "", length: Length::One, optional: true, role: READ, certain: true };
    let find = |name: &&str| form.iter().find(|p| p.name == *name).copied().unwrap_or(other);
    let inputs = declared.inputs.iter().map(|name| {
        if declared.outputs.contains(name) { as_input(find(name)) } else { find(name) }
    });
    inputs.chain(declared.outputs.iter().map(find)).collect()
}

/// The first appearance of a tensor that appears again among the outputs.
fn as_input(parameter: Parameter) -> Parameter {
    match parameter.role.effect {
        Effect::Write => {
            Parameter { role: Role { effect: Effect::Read, ..parameter.role }, ..parameter }
        }
        _ => parameter,
    }
}

/// Without the operator's source, a tensor changed in place may be among its inputs, its outputs
/// or both: CANN has operators of each kind.
fn likely_orders(form: &[Parameter]) -> Vec<Vec<Parameter>> {
    let (written, others): (Vec<Parameter>, Vec<Parameter>) =
        form.iter().partition(|p| p.role.effect == Effect::Write);
    let mut orders = vec![form.to_vec(), [others, written.clone()].concat()];
    // Any of the trailing writes may be in place, too.
    let trailing = form.iter().rev().take_while(|p| p.role.effect == Effect::Write).count();
    for inputs in form.len() - trailing..=form.len() {
        orders.push(form[..inputs].iter().copied().map(as_input).chain(written.clone()).collect());
    }
    orders
}

/// Another release of CANN lists other parameters. Lists grow between releases, so in a longer one
/// the known number of outputs still holds; in a shorter one only the last entry is sure.
fn by_output_count(signature: &Signature, count: usize) -> Roles {
    let mut roles = signature.unresolved(count);
    let Some(Declared { inputs, outputs }) = &signature.declared else { return roles };
    let written = |name: &&str| {
        signature.parameters.iter().any(|p| p.name == *name && p.role.effect == Effect::Write)
    };
    if outputs.iter().all(written) && count > inputs.len() {
        let longer = count > inputs.len() + outputs.len();
        let sure = if longer { outputs.len() } else { outputs.len().min(1) };
        roles.roles.iter_mut().rev().take(sure).for_each(|role| role.effect = Effect::Write);
    }
    roles
}
