//! Matches what a hand-written operator hands to libnnopbase, its inputs and then its outputs, to
//! its parameters. A list or a null is one entry here, but the boundary is hidden, and the lists
//! differ between releases of CANN.

use super::signature::{Agreement, Declared, Parameter, READ, Signature, UNTOUCHED};
use super::{Argument, Effect, Role, Roles, arguments};

/// What an operator handed to libnnopbase.
pub struct Listing {
    /// Whether each entry is present.
    pub present: Vec<bool>,
    /// The entries are all the tensors that the caller made for this call, in the order in which it
    /// made them or in the reverse. A compiler evaluates a call's arguments in one of those two.
    pub follows_creation: bool,
}

/// The parameter behind each entry.
type Order = Vec<Parameter>;

pub fn resolve(signature: &Signature, listing: &Listing) -> Roles {
    let (form, count) = (&signature.parameters, listing.present.len());
    let in_call_order = is_in_call_order(form, listing);
    let fits = |order: &Order| {
        order.len() == count && (!in_call_order || keeps_call_order(order, &listing.present))
    };
    if let Some(lists) = &signature.declared {
        let order = declared_order(lists, form);
        if fits(&order) {
            let roles = agreed(&[order], &listing.present);
            let whole = in_call_order || form.iter().all(|parameter| shows(lists, parameter));
            return Roles { complete: roles.complete && whole, ..roles };
        }
    }
    if signature.declared.is_none() || in_call_order {
        let orders: Vec<_> = likely_orders(form).into_iter().filter(fits).collect();
        if !orders.is_empty() {
            return agreed(&orders, &listing.present);
        }
    }
    let by_call = in_call_order.then(|| by_call_order(form, &listing.present)).flatten();
    by_call.unwrap_or_else(|| by_output_count(signature, count))
}

/// Whether the entries are known to stand as they do in the call. Moving outputs behind inputs can
/// reverse two tensors, but never more.
fn is_in_call_order(form: &[Parameter], listing: &Listing) -> bool {
    let tensors = listing.present.iter().filter(|present| **present).count();
    listing.follows_creation && (tensors > 2 || writes_are_last(form))
}

fn writes_are_last(form: &[Parameter]) -> bool {
    form.is_sorted_by_key(|parameter| parameter.role.effect.writes())
}

fn keeps_call_order(order: &Order, present: &[bool]) -> bool {
    let listed = order.iter().zip(present).filter(|(_, present)| **present);
    let positions = listed.map(|(entry, _)| entry.position);
    positions.is_sorted_by(|earlier, later| earlier < later)
}

fn agreed(orders: &[Order], present: &[bool]) -> Roles {
    let mut agreements = vec![Agreement::default(); present.len()];
    for order in orders {
        agreements.iter_mut().zip(order).for_each(|(agreement, p)| agreement.propose(p));
    }
    roles_of_present(agreements, present)
}

/// A doubt about an entry that is null is no doubt.
fn roles_of_present(mut agreements: Vec<Agreement>, present: &[bool]) -> Roles {
    for (agreement, _) in agreements.iter_mut().zip(present).filter(|(_, present)| !**present) {
        *agreement = Agreement::settled(UNTOUCHED);
    }
    Agreement::roles(&agreements)
}

/// Every tensor of the call is there and in its place, so whatever is missing was not passed.
fn by_call_order(form: &[Parameter], present: &[bool]) -> Option<Roles> {
    let strict: Order = form.iter().map(Parameter::as_one_entry).collect();
    // The table calls an input optional only if it can be missing from torch_npu's hash. Where no
    // write stands among the inputs, leaving out another moves no write.
    let lenient = strict.iter().enumerate().map(|(at, &parameter)| {
        let may_be_null = at > 0 && !parameter.role.effect.writes() && writes_are_last(form);
        Parameter { optional: parameter.optional || may_be_null, ..parameter }
    });
    let hits: Vec<_> = present.iter().copied().map(Argument::untyped).collect();
    [strict.clone(), lenient.collect()].into_iter().find_map(|form: Order| {
        let mut agreements = vec![Agreement::default(); present.len()];
        arguments::propose(&form, &hits, &mut agreements)
            .then(|| roles_of_present(agreements, present))
    })
}

/// False for a tensor that is used but which the operator leaves out of both lists.
fn shows(declared: &Declared, parameter: &Parameter) -> bool {
    parameter.role.effect == Effect::Untouched
        || declared.inputs.iter().chain(&declared.outputs).any(|name| *name == parameter.name)
}

fn declared_order(declared: &Declared, form: &[Parameter]) -> Order {
    // A name that is no parameter is a null, or a temporary of the operator's own.
    let other = Parameter { optional: true, ..Parameter::new(form.len(), READ) };
    let find = |name: &&str| form.iter().find(|p| p.name == *name).copied().unwrap_or(other);
    let inputs = declared.inputs.iter().map(|name| {
        if declared.outputs.contains(name) { as_input(find(name)) } else { find(name) }
    });
    inputs.chain(declared.outputs.iter().map(find)).collect()
}

/// The first appearance of a tensor that appears again among the outputs.
fn as_input(parameter: Parameter) -> Parameter {
    let effect = if parameter.role.effect.writes() { Effect::Read } else { parameter.role.effect };
    Parameter { role: Role { effect, ..parameter.role }, ..parameter }
}

/// Without the operator's source, a tensor changed in place may be among its inputs, its outputs
/// or both: CANN has operators of each kind.
fn likely_orders(form: &[Parameter]) -> Vec<Order> {
    let (written, others): (Vec<Parameter>, Vec<Parameter>) =
        form.iter().partition(|p| p.role.effect.writes());
    let mut orders = vec![form.to_vec(), [others, written.clone()].concat()];
    // Any of the trailing writes may be in place, too.
    let trailing = form.iter().rev().take_while(|p| p.role.effect.writes()).count();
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
