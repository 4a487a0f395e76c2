//! Just enough C++ to find prototypes, macro calls and declarations. The sources need CANN's and
//! PyTorch's whole include trees to compile, which rules out a real parser.

/// Words, string literals, `::`, `->` and single marks, without comments or directives.
pub fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, keep) = match first {
            '/' if rest.starts_with("/*") => (through("*/"), false),
            '/' if rest.starts_with("//") => (through("\n"), false),
            '#' => (through("\n"), false),
            '"' | '\'' => (literal_length(rest, first), true),
            _ if rest.starts_with("::") || rest.starts_with("->") => (2, true),
            _ if in_word(first) => (rest.find(|c| !in_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), first != '\\'),
        };
        if keep {
            tokens.push(&rest[..length]);
        }
        rest = rest[length..].trim_start();
    }
    tokens
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A quote that is not closed on its line, as in `1'000`, stands alone.
fn literal_length(text: &str, quote: char) -> usize {
    let mut escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '\n' => break,
            _ if c == quote => return at + 1,
            _ => {}
        }
    }
    1
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn depth_change(token: &str) -> i32 {
    match token {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// The tokens before the first of `ends` outside brackets, or before an unmatched closing bracket.
pub fn until<'a, 't>(tokens: &'a [&'t str], ends: &[&str]) -> &'a [&'t str] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        let ended = depth == 0 && ends.contains(token);
        depth += depth_change(token);
        ended || depth < 0
    });
    &tokens[..end.unwrap_or(tokens.len())]
}

/// What the bracket at `open` encloses.
pub fn inside<'a, 't>(tokens: &'a [&'t str], open: usize) -> &'a [&'t str] {
    until(tokens.get(open + 1..).unwrap_or_default(), &[])
}

/// The comma-separated parts of what the bracket at `open` encloses.
pub fn arguments<'a, 't>(tokens: &'a [&'t str], open: usize) -> Vec<&'a [&'t str]> {
    let mut rest = inside(tokens, open);
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let part = until(rest, &[","]);
        parts.push(part);
        rest = rest.get(part.len() + 1..).unwrap_or_default();
    }
    parts
}

/// The position of every `(` that follows a word which `wanted` accepts.
pub fn calls(tokens: &[&str], wanted: impl Fn(&str) -> bool) -> Vec<usize> {
    (1..tokens.len()).filter(|&at| tokens[at] == "(" && wanted(tokens[at - 1])).collect()
}
