//! Recognises a few forms of Python statement in one line of source.
//!
//! A report has single lines and no files, so nothing here can parse. Whatever is not of a known
//! form gives no answer.

/// The line without its indentation and its comment.
pub fn statement(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The receiver and the argument, if the whole statement is `receiver.method(argument)`.
pub fn call<'a>(statement: &'a str, method: &str) -> Option<(&'a str, &'a str)> {
    let (receiver, argument) = statement.strip_suffix(')')?.split_once(&format!(".{method}("))?;
    let is_expression = !receiver.contains([' ', '=', ';']) && is_balanced(receiver);
    (is_expression && is_balanced(argument)).then(|| (receiver, argument.trim()))
}

/// The name and the value of `name = value`. A keyword argument on its own line is not one.
pub fn assignment(statement: &str) -> Option<(&str, &str)> {
    statement.split_once(" = ").filter(|(name, value)| is_name(name) && !value.ends_with(','))
}

/// Whether the text is a variable or an attribute, such as `noise` or `self.copy_stream`.
pub fn is_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_') && part.chars().all(is_word)
    })
}

/// Whether the statement uses `name` itself or calls a method of it. If it takes an item or a
/// field, `name` is likely to be a container.
pub fn mentions(statement: &str, name: &str) -> bool {
    statement.match_indices(name).any(|(start, _)| {
        let (before, after) = (&statement[..start], &statement[start + name.len()..]);
        let is_whole = match after.strip_prefix('.') {
            Some(member) => member.trim_start_matches(is_word).starts_with('('),
            None => !after.starts_with(|c| is_word(c) || "[(=".contains(c)),
        };
        is_whole && !before.ends_with(|c| is_word(c) || c == '.')
    })
}

/// The `name` of `name.attribute`, if the statement reads that attribute exactly once.
pub fn sole_owner_of<'a>(statement: &'a str, attribute: &str) -> Option<&'a str> {
    let (before, after) = statement.split_once(&format!(".{attribute}"))?;
    let name = &before[before.trim_end_matches(|c| is_word(c) || c == '.').len()..];
    (is_name(name) && !after.starts_with(is_word) && !after.contains(attribute)).then_some(name)
}

/// Whether an expression that allocates a tensor is sure to give one tensor, and no container.
pub fn is_one_tensor(expression: &str) -> bool {
    const FUNCTIONS: &str = "empty zeros ones full rand randn randint arange tensor empty_like \
        zeros_like ones_like full_like rand_like randn_like new_empty new_zeros new_ones new_full \
        cat stack matmul mm bmm linear softmax argmax sum mean where clone contiguous to float \
        half bfloat16 int long view reshape";
    let Some(outer) = outside_brackets(expression) else { return false };
    // A tuple, a condition, a lambda and a string each need one of these.
    if outer.contains([',', ':', ';', '"', '\'']) || outer.starts_with(['(', '[', '{']) {
        return false;
    }
    if outer.contains(' ') {
        let mut operators = outer.split(' ').skip(1).step_by(2);
        // `+` and `*` also join and repeat lists, so their operands must be plain.
        let is_plain = !outer.contains(['(', '[', '{']);
        return operators.all(|it| ["-", "/", "@"].contains(&it) || is_plain && "+*".contains(it));
    }
    let last_method = outer.strip_suffix("()").and_then(|chain| chain.rsplit_once('.'));
    last_method.is_some_and(|(_, name)| {
        let is_in_place = name.ends_with('_') && !name.starts_with('_');
        is_in_place
            || name == crate::ascend::TO_DEVICE
            || FUNCTIONS.split(' ').any(|function| function == name)
    })
}

/// Whether the line is plainly only a part of its statement.
pub fn is_fragment(line: &str) -> bool {
    !is_balanced(line) || line.ends_with([',', '\\']) || line.starts_with(['.', '+', '*', '/'])
}

/// The text with its brackets emptied: `f(a, b).g[0]` gives `f().g[]`. `None` if they do not match.
fn outside_brackets(text: &str) -> Option<String> {
    let (mut outside, mut depth) = (String::new(), 0u32);
    for c in text.chars() {
        depth = depth.checked_sub(")]}".contains(c).into())?;
        outside.extend((depth == 0).then_some(c));
        depth += u32::from("([{".contains(c));
    }
    (depth == 0).then_some(outside)
}

fn is_balanced(text: &str) -> bool {
    outside_brackets(text).is_some()
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_statement_is_a_call() {
        let wait = |line| call(statement(line), "wait_stream");
        assert_eq!(wait("self.s.wait_stream(main)  # why"), Some(("self.s", "main")));
        assert_eq!(
            wait("npu.current_stream().wait_stream(s)"),
            Some(("npu.current_stream()", "s"))
        );
        assert_eq!(wait("if ready: a.wait_stream(b)"), None);
        assert_eq!(wait("a.wait_stream(b); c.wait_stream(d)"), None);
        assert_eq!(wait("a.wait_stream("), None);
    }

    #[test]
    fn a_container_or_a_longer_name_is_no_mention() {
        for line in ["x + 1", "y.add_(x)", "x.add_(1)", "f(out=x)"] {
            assert!(mentions(line, "x"), "{line}");
        }
        for line in ["x[0] + 1", "x.values + 1", "max + xs", "self.x + 1", "f(x=1)", "x(1)"] {
            assert!(!mentions(line, "x"), "{line}");
        }
    }

    #[test]
    fn whatever_may_be_a_container_is_not_one_tensor() {
        for value in ["torch.empty_like(p)", "f(a, b).exponential_()", "a * 2", "a.t() @ b[0]"] {
            assert!(is_one_tensor(value), "{value}");
        }
        let containers = [
            "x.topk(2)",
            "x.max(dim=0)",
            "a.clone(), b.clone()",
            "(a.clone(), b)",
            "[torch.ones(2)] * 2",
            "rest + [a.clone()]",
            "pair() if c else a.clone()",
            "Outputs(a.clone())",
            "torch._foreach_add_(a, b)",
            "torch.empty(",
        ];
        for value in containers {
            assert!(!is_one_tensor(value), "{value}");
        }
    }

    #[test]
    fn a_stream_argument_is_named_only_if_it_is_the_one() {
        let owner = |line| sole_owner_of(line, "npu_stream");
        assert_eq!(owner("copy(a, b, self.side.npu_stream)"), Some("self.side"));
        assert_eq!(owner("copy(a.npu_stream, b.npu_stream)"), None);
        assert_eq!(owner("copy(a, streams[0].npu_stream)"), None);
        assert_eq!(owner("copy(a, get().side.npu_stream)"), None);
    }
}
