//! Reads `EXEC_NPU_CMD(aclnnX, …)` and its kin: the C++ type of each argument, which decides
//! whether an absent tensor leaves a trace, and any sign that the caller expects it to be written.

use super::cann::Kind;
use super::cpp;

pub type Call = Vec<Argument>;

#[derive(Clone, Default)]
pub struct Argument {
    pub name: String,
    /// `None` if the type could not be worked out, or is that of `nullptr`.
    pub kind: Option<Kind>,
    pub optional: bool,
    /// Allocated by the caller for this call.
    pub fresh: bool,
    /// A reference that is not const, which is how PyTorch passes a tensor to be changed.
    pub mutable: bool,
    pub returned: bool,
}

/// How many variables in a row may be defined by another.
const MAX_ALIASES: usize = 6;

pub fn calls(text: &str) -> Vec<(String, Call)> {
    let tokens = cpp::tokens(text);
    let opens = cpp::calls(&tokens, |word| word.starts_with("EXEC_") && word.contains("NPU_"));
    opens.into_iter().filter_map(|open| call(&tokens, open)).collect()
}

fn call(tokens: &[&str], open: usize) -> Option<(String, Call)> {
    let all = cpp::arguments(tokens, open);
    let [[name], rest @ ..] = &all[..] else { return None };
    name.strip_prefix("aclnn").filter(|bare| bare.starts_with(char::is_uppercase))?;
    // The updating macros take a workspace and its size first.
    let rest = if tokens[open - 1].contains("UPDATE") { rest.get(2..)? } else { rest };
    let site = Site { tokens, call: open, returned: returned(tokens, open) };
    let mut arguments: Call = rest.iter().map(|a| site.expression(a, open, 0)).collect();
    // In `(self, other, self)` the signs belong to the last one.
    for (at, argument) in arguments.iter_mut().enumerate() {
        if rest[at + 1..].contains(&rest[at]) {
            (argument.fresh, argument.mutable, argument.returned) = (false, false, false);
        }
    }
    Some(((*name).to_owned(), arguments))
}

/// The words of the first `return` that control can reach from the call.
fn returned<'a, 't>(tokens: &'a [&'t str], call: usize) -> &'a [&'t str] {
    let (mut depth, mut lowest) = (0, 0);
    for at in call..tokens.len() {
        match tokens[at] {
            "{" => depth += 1,
            "}" => depth -= 1,
            "return" if depth == lowest => return cpp::until(&tokens[at + 1..], &[";"]),
            _ => {}
        }
        lowest = lowest.min(depth);
    }
    &[]
}

struct Site<'a, 't> {
    tokens: &'a [&'t str],
    call: usize,
    returned: &'a [&'t str],
}

impl Site<'_, '_> {
    /// What is known of an expression that stands at `at`.
    fn expression(&self, tokens: &[&str], at: usize, aliases: usize) -> Argument {
        let of = |kind| Argument { kind: Some(kind), ..Argument::default() };
        match tokens {
            _ if aliases > MAX_ALIASES => Argument::default(),
            [] | ["nullptr"] | [.., "nullopt"] => Argument::default(),
            ["true" | "false"] | ["static_cast" | "const_cast" | "-" | "!", ..] => of(Kind::Other),
            [name] if cpp::is_name(name) => self.variable(name, at, aliases),
            [_] => of(Kind::Other),
            ["*", name] => Argument { optional: false, ..self.variable(name, at, aliases) },
            [list, "[", .., "]"] => {
                let list = self.variable(list, at, aliases);
                let kind = list.kind.map(|k| if k == Kind::List { Kind::Tensor } else { k });
                Argument { kind, optional: false, ..list }
            }
            _ => self.compound(tokens, at, aliases),
        }
    }

    fn compound(&self, tokens: &[&str], at: usize, aliases: usize) -> Argument {
        let condition = cpp::until(tokens, &["?"]);
        if let Some(branches) = tokens.get(condition.len() + 1..) {
            let first = cpp::until(branches, &[":"]);
            let second = branches.get(first.len() + 1..).unwrap_or_default();
            let [a, b] = [first, second].map(|branch| self.expression(branch, at, aliases + 1));
            let (optional, fresh) = (a.optional || b.optional, a.fresh || b.fresh);
            return Argument { kind: a.kind.or(b.kind), optional, fresh, ..Argument::default() };
        }
        let head = cpp::until(tokens, &["(", "{"]);
        let operands = cpp::arguments(tokens, head.len());
        let first = || self.expression(operands.first().unwrap_or(&&[][..]), at, aliases + 1);
        let tensor = Argument { kind: Some(Kind::Tensor), ..Argument::default() };
        let other = Argument { kind: Some(Kind::Other), ..Argument::default() };
        match head {
            _ if last_member(tokens).is_some_and(|name| PROPERTIES.contains(&name)) => other,
            [.., "IntArrayRef"] => other,
            [.., function] if allocates(function) => Argument { fresh: true, ..tensor },
            [] | [.., "make_wrapper" | "TensorWrapper" | "value_or_else" | "move"] => {
                Argument { optional: false, ..first() }
            }
            [.., "TensorList" | "TensorListWrapper"] => {
                Argument { kind: Some(Kind::List), ..first() }
            }
            [.., "Tensor" | "copy_scalar_to_device"] => tensor,
            [object, ".", method] if VIEWS.contains(method) => {
                let object = self.variable(object, at, aliases);
                Argument { optional: false, ..object }
            }
            _ => Argument::default(),
        }
    }

    fn variable(&self, name: &str, before: usize, aliases: usize) -> Argument {
        let uses = (0..before).rev().filter(|&at| self.tokens[at] == name);
        let declared = uses.filter_map(|at| Some((at, declared_type(self.tokens, at)?))).next();
        let Some((at, words)) = declared else {
            return Argument { name: name.to_owned(), ..Argument::default() };
        };
        let value = match self.tokens[at + 1] {
            "=" => cpp::until(&self.tokens[at + 2..], &[";", ","]),
            "(" | "{" => cpp::until(&self.tokens[at + 2..], &[","]),
            _ => &[],
        };
        let mut argument = self.expression(value, at, aliases + 1);
        if !words.contains(&"auto") {
            argument.kind = kind_of(words);
            argument.optional = words.contains(&"optional");
        }
        argument.name = name.to_owned();
        argument.mutable |=
            value.is_empty() && words.ends_with(&["&"]) && !words.contains(&"const");
        argument.fresh |= self.allocated_later(name, at);
        argument.returned |= self.returned.contains(&name);
        argument
    }

    /// `name = at::empty(…);` or `name.push_back(at::empty(…));` after the declaration.
    fn allocated_later(&self, name: &str, declared: usize) -> bool {
        (declared + 1..self.call).any(|at| match &self.tokens[at..] {
            [word, "=", rest @ ..] | [word, ".", "push_back" | "emplace_back", rest @ ..] => {
                *word == name && cpp::until(rest, &[";"]).iter().any(|word| allocates(word))
            }
            _ => false,
        })
    }
}

const VIEWS: [&str; 12] = [
    "value",
    "value_or",
    "contiguous",
    "to",
    "view",
    "reshape",
    "transpose",
    "t",
    "squeeze",
    "unsqueeze",
    "expand",
    "clone",
];
const PROPERTIES: [&str; 9] =
    ["size", "sizes", "dim", "numel", "scalar_type", "has_value", "defined", "data", "c_str"];

/// `size` in `x.view({y.dim()}).size(0)`.
fn last_member<'t>(mut tokens: &[&'t str]) -> Option<&'t str> {
    let mut member = None;
    while let Some(rest) = tokens.get(cpp::until(tokens, &["."]).len() + 1..) {
        (member, tokens) = (rest.first().copied(), rest);
    }
    member
}

fn allocates(function: &str) -> bool {
    function.starts_with("apply_tensor")
        || function.starts_with("ApplyTensor")
        || ["empty", "empty_like", "new_empty", "zeros", "zeros_like"].contains(&function)
}

fn kind_of(words: &[&str]) -> Option<Kind> {
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    match () {
        () if has(&["TensorList", "TensorListWrapper", "ITensorListRef"]) => Some(Kind::List),
        () if has(&["Tensor"]) && has(&["vector", "ArrayRef", "SmallVector"]) => Some(Kind::List),
        () if has(&["Tensor", "TensorWrapper"]) => Some(Kind::Tensor),
        // A template's parameter, or a null that stands in for a tensor.
        () if has(&["T", "aclTensor", "aclTensorList", "void", "nullptr_t"]) => None,
        () => Some(Kind::Other),
    }
}

/// The type before the name at `at`, if that is a declaration.
fn declared_type<'a, 't>(tokens: &'a [&'t str], at: usize) -> Option<&'a [&'t str]> {
    if !["=", ";", ",", ")", "(", "{", "["].contains(tokens.get(at + 1)?) {
        return None;
    }
    let mut end = at;
    while end >= 3 && tokens[end - 1] == "," && cpp::is_name(tokens[end - 2]) {
        end -= 2;
    }
    let mut angles = 0;
    let boundary = tokens[..end].iter().rposition(|&token| {
        angles += i32::from(token == ">") - i32::from(token == "<");
        [";", "{", "}", "(", ")"].contains(&token) || token == "," && angles == 0
    })?;
    let words = &tokens[boundary + 1..end];
    // `Tensor a, b;` is a statement; in brackets, `a, b` are arguments.
    let listed = end == at || !["(", ","].contains(&tokens[boundary]);
    (listed && angles == 0 && is_type(words)).then_some(words)
}

fn is_type(words: &[&str]) -> bool {
    let core = match words {
        [core @ .., "&"] => core,
        // Any other `a * b` is a product.
        [.., "char" | "void" | "auto" | "aclTensor" | "aclTensorList", "*"] => return true,
        _ => words,
    };
    let fits = |word: &&str| {
        let mark = ["::", "<", ">", ","].contains(word) || word.starts_with(char::is_alphanumeric);
        mark && !["return", "else"].contains(word)
    };
    core.last().is_some_and(|last| *last == ">" || cpp::is_name(last)) && core.iter().all(fits)
}
