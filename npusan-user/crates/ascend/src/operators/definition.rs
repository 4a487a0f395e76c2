//! Matches a launch that states its own inputs and outputs to an operator's parameters.
//!
//! Generated aclnn operators, legacy operators and ATB's all state them. That is not the whole
//! answer: it does not say which tensors are indexed, and some operators write a tensor that they
//! call an input. The call takes the inputs in their order, and then the outputs that are not
//! inputs too. A definition is often shared by several versions of an operator, so it can end in
//! inputs and outputs that this version leaves null.

use super::signature::{Agreement, Parameter, READ, Signature, UNTOUCHED, WRITE};
use super::{Argument, Effect, Role, Roles, arguments};

/// The inputs and outputs of one launch. A tensor list counts as one.
pub struct Definition {
    /// Whether each input is present.
    pub inputs: Vec<bool>,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Absent,
    Separate,
    /// It is the input at this position.
    InPlace(usize),
}

/// Who described the operator. Only a user may overrule what it says of its own outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    User,
    OperatorTable,
}

impl Definition {
    /// The roles if the definition is all that is known.
    pub fn plain_roles(&self) -> Roles {
        self.uniform_roles(READ, WRITE, true)
    }

    fn uniform_roles(&self, input: Role, output: Role, complete: bool) -> Roles {
        let roles = [vec![input; self.inputs.len()], vec![output; self.outputs.len()]];
        Roles { roles: roles.concat(), complete }
    }

    /// The positions of the outputs that `keep` accepts.
    fn outputs_where(&self, keep: fn(Output) -> bool) -> Vec<usize> {
        (0..self.outputs.len()).filter(|&at| keep(self.outputs[at])).collect()
    }
}

/// A role for each input, and then for each output.
pub fn resolve(signature: &Signature, author: Author, definition: &Definition) -> Roles {
    let form: Vec<_> = signature.parameters.iter().map(Parameter::as_one_entry).collect();
    // An absent output may be an absent input again, and a caller may pass one tensor twice.
    let choices: [fn(Output) -> bool; 3] =
        [|output| !matches!(output, Output::InPlace(_)), |it| it == Output::Separate, |_| true];
    let fit = |keep| fit(&form, author, definition, &definition.outputs_where(keep));
    choices.into_iter().find_map(fit).unwrap_or_else(|| misfit(&form, author, definition))
}

/// The roles if the call's tensors are the inputs and then the outputs at the positions `passed`.
fn fit(
    form: &[Parameter],
    author: Author,
    definition: &Definition,
    passed: &[usize],
) -> Option<Roles> {
    let Definition { inputs, outputs } = definition;
    let present: Vec<_> = passed.iter().map(|&at| outputs[at] != Output::Absent).collect();
    // The first split that fits takes the fewest inputs for written ones.
    let mut splits = if author == Author::User && form.len() == inputs.len() + passed.len() {
        inputs.len()..=inputs.len()
    } else {
        form.iter().rposition(is_only_read).map_or(0, |last| last + 1)..=form.len()
    };
    let (mut all, results) = splits.find_map(|split| {
        let results: Vec<_> = form[split..].iter().copied().map(as_output).collect();
        Some((one_side(&form[..split], inputs)?, one_side(&results, &present)?))
    })?;
    all.resize(inputs.len() + outputs.len(), Agreement::settled(UNTOUCHED));
    for (at, output) in outputs.iter().enumerate() {
        match (passed.iter().position(|&passed| passed == at), *output) {
            (Some(position), Output::Separate | Output::InPlace(_)) => {
                all[inputs.len() + at] = results[position];
            }
            (None, Output::InPlace(input)) if author == Author::OperatorTable => {
                all[input].confirm_write()
            }
            _ => {}
        }
    }
    for (agreement, _) in all.iter_mut().zip(inputs).filter(|(_, present)| !**present) {
        *agreement = Agreement::settled(UNTOUCHED);
    }
    Some(Agreement::roles(&all))
}

/// Matches one side of the definition, which may end in more nulls than `form` has parameters.
fn one_side(form: &[Parameter], present: &[bool]) -> Option<Vec<Agreement>> {
    let (taken, surplus) = present.split_at(present.len().min(form.len()));
    let taken: Vec<_> = taken.iter().copied().map(Argument::untyped).collect();
    let mut agreements = vec![Agreement::default(); present.len()];
    let fits = !surplus.contains(&true) && arguments::propose(form, &taken, &mut agreements);
    fits.then_some(agreements)
}

fn is_only_read(parameter: &Parameter) -> bool {
    parameter.certain && parameter.role.effect == Effect::Read
}

/// Being an output settles a doubt about whether a parameter is written.
fn as_output(parameter: Parameter) -> Parameter {
    if parameter.certain {
        return parameter;
    }
    Parameter { role: Role { effect: Effect::Write, ..parameter.role }, certain: true, ..parameter }
}

/// The description is of another release, or of another operator with this name. The definition's
/// directions still hold, but any tensor may be an indexed one, and a written input may be missed.
fn misfit(form: &[Parameter], author: Author, definition: &Definition) -> Roles {
    let indexed = || form.iter().filter(|parameter| parameter.role.indexed);
    let input = Role { effect: Effect::Read, indexed: indexed().next().is_some() };
    let output = if indexed().all(is_only_read) {
        WRITE
    } else {
        Role { effect: Effect::MaybeWrite, indexed: true }
    };
    let written = form.iter().filter(|it| !is_only_read(it) && it.role != UNTOUCHED).count();
    let complete = author == Author::OperatorTable && written <= definition.outputs.len();
    definition.uniform_roles(input, output, complete)
}
