//! Weighs what the files say about one operator, and writes its line of the table.
//!
//! Names and const-ness only suggest a write. It takes the operator's own output list, or a call
//! site, to confirm one; a suggestion left unconfirmed is marked uncertain.

use super::Facts;
use super::call_sites::{Argument, Call};
use super::cann::{Body, Kind, Origin, Parameter, Prototype};

/// How many operators in a row may forward to another.
const MAX_FORWARDS: usize = 4;

/// `DFX_IN` and `DFX_OUT`: a parameter's position, or `None` for a tensor that is not one.
type Lists = [Vec<Option<usize>>; 2];

struct Operator<'a> {
    name: &'a str,
    facts: &'a Facts,
    parameters: Vec<Parameter>,
    /// `None` if the parameters are only what a caller passes.
    origin: Option<Origin>,
    lists: Option<Lists>,
    calls: Vec<&'a Call>,
}

pub fn line(facts: &Facts, name: &str) -> Option<String> {
    let operator = Operator::find(facts, name)?;
    let mut words = vec![name.to_owned(), "=".to_owned()];
    words.extend(operator.tensors().map(|at| operator.word(at)));
    if let Some(lists) = &operator.lists {
        for (mark, list) in ["|", ">"].into_iter().zip(lists) {
            let names = list.iter().map(|at| at.map_or("_", |at| &operator.parameters[at].name));
            words.extend([mark].into_iter().chain(names).map(str::to_owned));
        }
    }
    Some(words.join(" "))
}

impl<'a> Operator<'a> {
    /// Takes the most trusted prototype that the foremost caller fits. Projects reuse names for
    /// operators with other parameters.
    fn find(facts: &'a Facts, name: &'a str) -> Option<Operator<'a>> {
        let calls = facts.calls.get(name).map_or(&[][..], Vec::as_slice);
        let mut prototypes: Vec<_> = facts.prototypes.get(name).into_iter().flatten().collect();
        prototypes.sort_by_key(|prototype| prototype.origin);
        prototypes.extend(facts.definitions.get(name).into_iter().flatten().map(|d| &d.prototype));
        let leading = &calls[..facts.leading_calls.get(name).copied().unwrap_or(calls.len())];
        prototypes.retain(|p| calls.is_empty() || leading.iter().any(|c| fits(c, &p.parameters)));
        let parameters = match prototypes.first() {
            Some(prototype) => prototype.parameters.clone(),
            None => from_call(calls.first()?),
        };
        // A wrapper's source may stand beside the generated header that it replaced.
        let generated = prototypes.iter().any(|p| p.origin == Origin::Generated);
        let origin =
            prototypes.first().map(|p| if generated { Origin::Generated } else { p.origin });
        let lists = prototypes.first().and_then(|prototype| lists(facts, prototype, 0));
        let calls = calls.iter().filter(|call| fits(call, &parameters)).collect();
        Some(Operator { name, facts, parameters, origin, lists, calls })
    }

    fn tensors(&self) -> impl Iterator<Item = usize> {
        (0..self.parameters.len()).filter(|&at| self.parameters[at].kind != Kind::Other)
    }

    fn passed(&self, at: usize) -> impl Iterator<Item = &Argument> {
        self.calls.iter().map(move |call| &call[at])
    }

    fn word(&self, at: usize) -> String {
        let Parameter { name, kind, optional, .. } = &self.parameters[at];
        let role = self.role(at);
        let may_be_absent = |argument: &Argument| argument.optional || argument.kind.is_none();
        let first_write = self.tensors().find(|&at| self.role(at) == ":w");
        let leading = self.tensors().next() == Some(at) || first_write == Some(at);
        let (length, optional) = match kind {
            Kind::List if self.name.starts_with("aclnnForeach") => ("[n]", false),
            Kind::List => ("[]", *optional || !leading),
            // A caller's `Tensor` leaves a trace even when it is undefined.
            _ if role == ":w" && !self.calls.is_empty() => ("", self.passed(at).any(may_be_absent)),
            _ => ("", *optional || self.passed(at).any(may_be_absent)),
        };
        format!("{name}{length}{}{role}", if optional { "?" } else { "" })
    }

    fn role(&self, at: usize) -> &'static str {
        let signs = |a: &Argument| [a.fresh, a.mutable, a.returned].iter().filter(|s| **s).count();
        let signs = self.passed(at).map(signs).max().unwrap_or(0);
        let last = self.tensors().last() == Some(at);
        let (suggested, confirmed) = match (&self.lists, self.origin) {
            (Some([_, outputs]), _) if outputs.contains(&Some(at)) => (true, true),
            // Callers hold many inputs by reference, and headers often forget a const.
            (Some([inputs, outputs]), _) if !outputs.is_empty() && inputs.contains(&Some(at)) => {
                let in_place = self.named_in_place(at);
                (in_place, in_place && (signs > 0 || self.defined_as_output(at)))
            }
            (_, None) => (signs > 0, signs > 1),
            (_, Some(origin)) => {
                let others = || self.tensors().any(|at| self.looks_written(at));
                let suggested = self.looks_written(at) || last && !others();
                let marked = origin == Origin::Generated && self.named_as_output(at);
                let confirmed = suggested && (marked || signs > 0 || self.defined_as_output(at));
                (suggested || signs > 1, confirmed)
            }
        };
        match (suggested, confirmed) {
            (_, true) => ":w",
            (true, false) => ":x",
            (false, false) => "",
        }
    }

    fn bare_name(&self, at: usize) -> &str {
        self.parameters[at].name.trim_end_matches("Optional")
    }

    fn named_in_place(&self, at: usize) -> bool {
        self.bare_name(at).ends_with("Ref")
            || self.name.starts_with("aclnnInplace") && self.tensors().next() == Some(at)
    }

    /// A backward operator takes the forward one's `output` and `gradOut` before its other inputs.
    fn named_as_output(&self, at: usize) -> bool {
        let named = |at| {
            let name = self.bare_name(at);
            name.ends_with("Out") || name == "out" || name == "output"
        };
        let before_an_input = self.tensors().any(|later| {
            later > at && self.parameters[later].constant && !named(later) && self.is_input(later)
        });
        self.named_in_place(at) || named(at) && !before_an_input
    }

    fn is_input(&self, at: usize) -> bool {
        !self.passed(at).any(|argument| argument.fresh || argument.returned)
    }

    fn looks_written(&self, at: usize) -> bool {
        let expected = |argument: &Argument| argument.fresh && argument.returned;
        let trailing = self
            .tensors()
            .filter(|&later| later >= at)
            .all(|later| !self.parameters[later].constant || self.passed(later).any(expected));
        !self.parameters[at].constant || self.named_as_output(at) || trailing
    }

    /// A later version such as `aclnnXV3` usually wraps the definition of `X`.
    fn defined_as_output(&self, at: usize) -> bool {
        let unversioned = self.name.trim_end_matches(char::is_numeric).trim_end_matches('V');
        let definitions = [self.name, unversioned].map(|name| self.facts.definitions.get(name));
        let mut definitions = definitions.into_iter().flatten().flatten();
        definitions.any(|definition| definition.has_output(&self.parameters[at].name))
    }
}

fn fits(call: &Call, parameters: &[Parameter]) -> bool {
    let same = |(a, p): (&Argument, &Parameter)| a.kind.is_none_or(|kind| kind == p.kind);
    call.len() == parameters.len() && call.iter().zip(parameters).all(same)
}

/// An argument of unknown type is taken for a tensor that may be absent, which fits either way.
fn from_call(call: &Call) -> Vec<Parameter> {
    let parameters = call.iter().enumerate().map(|(at, argument)| {
        let taken = call[..at].iter().any(|earlier| earlier.name == argument.name);
        let name = match argument.name.as_str() {
            "" => format!("argument{at}"),
            name if taken => format!("{name}{at}"),
            name => name.to_owned(),
        };
        let kind = argument.kind.unwrap_or(Kind::Tensor);
        Parameter { name, kind, constant: true, optional: false }
    });
    parameters.collect()
}

/// The tensors in the lists that libnnopbase gets when this prototype's function runs.
fn lists(facts: &Facts, prototype: &Prototype, forwards: usize) -> Option<Lists> {
    match prototype.body.as_ref()? {
        Body::Lists { inputs, outputs } => {
            let is_tensor = |at: usize| prototype.parameters[at].kind != Kind::Other;
            let tensors = |list: &Vec<Option<usize>>| {
                list.iter().copied().filter(|at| at.is_some_and(is_tensor)).collect()
            };
            Some([inputs, outputs].map(tensors))
        }
        Body::Forwards { to, arguments } if forwards < MAX_FORWARDS => {
            let mut callees = facts.prototypes.get(to)?.iter();
            let callee =
                callees.find(|p| p.body.is_some() && p.parameters.len() + 2 == arguments.len())?;
            let own = |list: Vec<Option<usize>>| list.iter().map(|&at| arguments[at?]).collect();
            Some(lists(facts, callee, forwards + 1)?.map(own))
        }
        Body::Forwards { .. } => None,
    }
}
