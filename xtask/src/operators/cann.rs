//! Reads `aclnn…GetWorkspaceSize` from CANN's headers, manuals and sources: its parameters, and
//! where there is a body, its `DFX_IN` and `DFX_OUT` lists.

use super::cpp;

const SUFFIX: &str = "GetWorkspaceSize";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    List,
    Other,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub constant: bool,
    pub optional: bool,
}

/// Where a prototype was found, the most trusted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Source,
    /// A header that CANN generated from the operator's definition, which marks each output.
    Generated,
    Header,
    Manual,
}

#[derive(Clone)]
pub struct Prototype {
    pub origin: Origin,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
}

/// Each number is a parameter's position; `None` is anything else, such as a null.
#[derive(Clone)]
pub enum Body {
    Lists {
        inputs: Vec<Option<usize>>,
        outputs: Vec<Option<usize>>,
    },
    /// It hands over to another operator, as most in-place ones do.
    Forwards {
        to: String,
        arguments: Vec<Option<usize>>,
    },
}

pub fn prototypes(text: &str) -> Vec<(String, Prototype)> {
    let tokens = cpp::tokens(text);
    // The misspelling is the generator's.
    let origin =
        if text.contains("/* funtion: aclnn") { Origin::Generated } else { Origin::Header };
    let opens = cpp::calls(&tokens, |word| operator(word).is_some());
    opens.into_iter().filter_map(|open| prototype(&tokens, open, origin)).collect()
}

/// The prototypes quoted in a manual page, whose prose is not fit to tokenise.
pub fn documented(text: &str) -> Vec<(String, Prototype)> {
    let quoted = text.match_indices("aclnnStatus aclnn").filter_map(|(at, _)| {
        let tokens = cpp::tokens(&text[at..=at + text[at..].find(')')?]);
        prototype(&tokens, 2, Origin::Manual)
    });
    quoted.collect()
}

/// The operator whose first phase this word names.
pub fn operator(word: &str) -> Option<&str> {
    let name = word.strip_suffix(SUFFIX)?;
    let public = !name.starts_with("aclnnInner");
    (public && name.strip_prefix("aclnn")?.starts_with(char::is_uppercase)).then_some(name)
}

fn prototype(tokens: &[&str], open: usize, origin: Origin) -> Option<(String, Prototype)> {
    let name = operator(tokens.get(open - 1)?)?;
    let arguments = cpp::arguments(tokens, open);
    let [own @ .., _size, executor] = &arguments[..] else { return None };
    if !executor.contains(&"aclOpExecutor") {
        return None;
    }
    let parameters: Vec<_> = own.iter().map(|tokens| parameter(tokens)).collect::<Option<_>>()?;
    let after = open + cpp::inside(tokens, open).len() + 2;
    let (origin, body) = match tokens.get(after) {
        Some(&"{") => (Origin::Source, body(cpp::inside(tokens, after), &parameters)),
        _ => (origin, None),
    };
    Some((name.to_owned(), Prototype { origin, parameters, body }))
}

fn parameter(tokens: &[&str]) -> Option<Parameter> {
    let name = cpp::until(tokens, &["="]).iter().rfind(|token| cpp::is_name(token))?;
    let kind = match () {
        () if tokens.contains(&"aclTensor") => Kind::Tensor,
        () if tokens.contains(&"aclTensorList") => Kind::List,
        () => Kind::Other,
    };
    let (constant, optional) = (tokens.contains(&"const"), name.ends_with("Optional"));
    Some(Parameter { name: (*name).to_owned(), kind, constant, optional })
}

fn body(tokens: &[&str], parameters: &[Parameter]) -> Option<Body> {
    let positions = |open| -> Vec<_> {
        cpp::arguments(tokens, open).iter().map(|a| position(a, tokens, parameters)).collect()
    };
    let list = |name| cpp::calls(tokens, |word| word == name).first().map(|&open| positions(open));
    if let (Some(inputs), Some(outputs)) = (list("DFX_IN"), list("DFX_OUT")) {
        return Some(Body::Lists { inputs, outputs });
    }
    let [open] = cpp::calls(tokens, |word| operator(word).is_some())[..] else { return None };
    Some(Body::Forwards { to: operator(tokens[open - 1])?.to_owned(), arguments: positions(open) })
}

/// The parameter that `expression` is, seen through casts and `auto out = selfRef;`.
fn position(expression: &[&str], body: &[&str], parameters: &[Parameter]) -> Option<usize> {
    let find = |name: &str| parameters.iter().position(|parameter| parameter.name == name);
    let name = uncast(expression)?;
    find(name).or_else(|| {
        let at = body.windows(2).position(|pair| pair == [name, "="])?;
        find(uncast(cpp::until(&body[at + 2..], &[";"]))?)
    })
}

fn uncast<'t>(expression: &[&'t str]) -> Option<&'t str> {
    match expression {
        [name] | ["const_cast", .., "(", name, ")"] | ["(", "aclTensor", "*", ")", name] => {
            Some(name)
        }
        _ => None,
    }
}
