//! Reads a TOML file that a person wrote, however their editor saved it. Every value remembers its
//! file and line, so that any complaint about it is one `path:line: cause` message.
//!
//! The `toml` crate does the parsing. Serde's derive cannot take it from there: it matches keys
//! exactly, while ours may be in any case, and a value that may be one item or a list loses its line.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use npusan_activity::limit;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::user::User;

limit!(FILE = "user file": 16 << 20, "bytes of a suppression or operators file",
    Refuses("npusan stops before it attaches"));

#[derive(Debug)]
pub struct Value {
    path: Rc<Path>,
    line: usize,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// A string, or any other plain value as written: `4` and `"4"` mean the same.
    Text(String),
    Array(Vec<Value>),
    Table(Vec<(String, Value)>),
}

/// The file's top-level table.
pub fn read(path: &Path) -> Result<Value> {
    let mut bytes = Vec::new();
    (User::invoking().open(path))
        .and_then(|file| file.take(FILE.size as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let mebibytes = FILE.size >> 20;
    ensure!(!FILE.is_passed(bytes.len() as u64), "{}: larger than {mebibytes} MiB", path.display());
    parse(path, &bytes)
}

/// Does what `read` does, for bytes that are already at hand. `path` only names them in messages.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Value> {
    // A byte order mark selects UTF-16. A byte that does not decode, as in a comment saved in a
    // legacy code page, becomes U+FFFD, which `Source::checked` refuses where it would matter.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!text.contains('\0'), "{}: this is not UTF-8 text; save it as UTF-8", path.display());
    // Two files that have been joined have a byte order mark in the middle.
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
    let breaks = text.match_indices('\n').map(|(at, _)| at).collect();
    let source = Source { path: path.into(), text: &text, breaks };
    let table = DeTable::parse(&text).map_err(|error| {
        let line = source.line(error.span().map_or(0, |span| span.start));
        let written = text.lines().nth(line - 1).unwrap_or_default().trim();
        let shown: String = written.chars().filter(|c| !c.is_control()).take(60).collect();
        let cause = error.message().trim_end();
        anyhow!("{}:{line}: not valid TOML: {cause}, at: {shown}", path.display())
    })?;
    Ok(Value { path: source.path.clone(), line: 1, kind: source.table(table.get_ref())? })
}

struct Source<'a> {
    path: Rc<Path>,
    text: &'a str,
    breaks: Vec<usize>,
}

impl Source<'_> {
    fn line(&self, offset: usize) -> usize {
        self.breaks.partition_point(|&at| at < offset) + 1
    }

    fn checked(&self, text: &str, offset: usize) -> Result<String> {
        ensure!(
            !text.contains(char::REPLACEMENT_CHARACTER),
            "{}:{}: this text is neither UTF-8 nor UTF-16; save the file as UTF-8",
            self.path.display(),
            self.line(offset)
        );
        Ok(text.trim().to_owned())
    }

    fn table(&self, table: &DeTable) -> Result<Kind> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let entries = entries.into_iter().map(|(key, value)| {
            Ok((self.checked(key.get_ref(), key.span().start)?, self.value(value)?))
        });
        entries.collect::<Result<_>>().map(Kind::Table)
    }

    fn value(&self, value: &Spanned<DeValue>) -> Result<Value> {
        let span = value.span();
        let kind = match value.get_ref() {
            DeValue::Table(table) => self.table(table)?,
            DeValue::Array(items) => {
                Kind::Array(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?)
            }
            DeValue::String(text) => Kind::Text(self.checked(text, span.start)?),
            _ => Kind::Text(self.text.get(span.clone()).unwrap_or_default().to_owned()),
        };
        Ok(Value { path: self.path.clone(), line: self.line(span.start), kind })
    }
}

impl Value {
    /// A complaint about this value, with its file and line.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause}", self.place())
    }

    /// The place is written as `path:line`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.line)
    }

    /// A string or other plain value, without surrounding spaces.
    pub fn text(&self) -> Result<&str> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            Kind::Array(_) => Err(self.error("expected a string, found a list")),
            Kind::Table(_) => Err(self.error("expected a string, found a table")),
        }
    }

    /// An array's members. Anything else is a list of one, so `[x]` serves for `[[x]]`.
    pub fn items(&self) -> &[Value] {
        match &self.kind {
            Kind::Array(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A table's keys and values, in the file's order.
    pub fn entries(&self) -> Result<&[(String, Value)]> {
        match &self.kind {
            Kind::Table(entries) => Ok(entries),
            Kind::Text(text) => Err(self.error(format!("expected a table, found `{text}`"))),
            Kind::Array(_) => Err(self.error("expected a table, found a list")),
        }
    }

    /// Gives, for each of `names`, the items under every key that spells it: `[[Rule]]` and `[[rules]]`
    /// may share a file. Any other key is an error, so a typo never passes in silence.
    pub fn lists<const N: usize>(&self, names: [&str; N]) -> Result<[Vec<&Value>; N]> {
        let mut lists = [const { Vec::new() }; N];
        for (key, value) in self.entries()? {
            lists[value.key_position(key, &names)?].extend(value.items());
        }
        Ok(lists)
    }

    /// The value of each of `names`. Any other key, or one given twice, is an error.
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> Result<[Option<&Value>; N]> {
        let mut fields = [None; N];
        for (key, value) in self.entries()? {
            if fields[value.key_position(key, &names)?].replace(value).is_some() {
                return Err(value.error(format!("`{key}` is given twice")));
            }
        }
        Ok(fields)
    }

    fn key_position(&self, key: &str, names: &[&str]) -> Result<usize> {
        names.iter().position(|name| same_word(key, name)).ok_or_else(|| {
            self.error(format!("unknown key `{key}`; expected one of {}", names.join(", ")))
        })
    }
}

/// Whether two keys or keywords differ only in case, in `_`, `-` or spaces, or by a plural `s`.
pub fn same_word(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = char> {
        let word = word.strip_suffix(['s', 'S']).unwrap_or(word);
        word.chars().filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

#[cfg(test)]
mod tests;
