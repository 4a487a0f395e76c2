//! Reads operator definitions (`*_def.cpp`), from which CANN generates many aclnn interfaces.

use super::cann::{Kind, Origin, Parameter, Prototype};
use super::cpp;

pub struct Definition {
    /// The interface that CANN would generate: inputs, attributes, then the other outputs.
    pub prototype: Prototype,
    outputs: Vec<String>,
}

impl Definition {
    pub fn has_output(&self, parameter: &str) -> bool {
        self.outputs.iter().any(|output| stem(output) == stem(parameter))
    }
}

/// `var_out`, `varRef` and `varOutOptional` all mean `var`.
fn stem(name: &str) -> String {
    let mut name = name.replace('_', "").to_lowercase();
    for suffix in ["optional", "ref", "out", "out"] {
        if name.len() > suffix.len() && name.ends_with(suffix) {
            name.truncate(name.len() - suffix.len());
        }
    }
    name
}

pub fn parse(text: &str) -> Vec<(String, Definition)> {
    let tokens = cpp::tokens(text);
    let mut classes = Vec::new();
    for (at, window) in tokens.windows(6).enumerate() {
        if let ["class", name, ":", "public", "OpDef", "{"] = window {
            classes.push((format!("aclnn{name}"), definition(cpp::inside(&tokens, at + 5))));
        }
    }
    classes
}

fn definition(class: &[&str]) -> Definition {
    let inputs = declared(class, "Input");
    let outputs = declared(class, "Output");
    let names = outputs.iter().map(|output| output.name.clone()).collect();
    let (in_place, fresh): (Vec<_>, Vec<_>) =
        outputs.into_iter().partition(|output| inputs.iter().any(|i| i.name == output.name));
    let inputs = inputs.into_iter().map(|input| Parameter {
        constant: in_place.iter().all(|output| output.name != input.name),
        ..input
    });
    let parameters = inputs.chain(declared(class, "Attr")).chain(fresh).collect();
    Definition {
        prototype: Prototype { origin: Origin::Manual, parameters, body: None },
        outputs: names,
    }
}

/// Every `this->Input("x").ParamType(…)…;`, or the like for `Output` or `Attr`.
fn declared(class: &[&str], method: &str) -> Vec<Parameter> {
    // The same calls on another object only adjust one chip's configuration.
    let own = |&open: &usize| open < 2 || class[open - 2] != ".";
    let statements = cpp::calls(class, |word| word == method).into_iter().filter(own);
    let parameters = statements.filter_map(|open| {
        let statement = cpp::until(&class[open..], &[";"]);
        let kind = match () {
            () if method == "Attr" || statement.contains(&"ValueDepend") => Kind::Other,
            () if statement.contains(&"DYNAMIC") => Kind::List,
            () => Kind::Tensor,
        };
        let name = statement.get(1)?.trim_matches('"').to_owned();
        Some(Parameter { name, kind, constant: false, optional: statement.contains(&"OPTIONAL") })
    });
    parameters.collect()
}
