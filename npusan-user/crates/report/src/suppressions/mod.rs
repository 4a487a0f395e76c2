//! Rules that hide known findings. docs/reference/suppressions.md describes the file.

mod generate;

use std::path::Path;

use anyhow::Result;
pub use generate::generate;
use glob::{MatchOptions, Pattern};
use npusan_files::user_toml::{self, Value, same_word};
use serde::Serialize;

use super::finding::{Access, Finding, KINDS, kind_name};
use super::safe;
use super::site::Frame;

#[derive(Default)]
pub struct Suppressions {
    rules: Vec<Rule>,
}

/// What one rule suppressed.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The rule's place, as `path:line`.
    pub rule: String,
    pub reason: String,
    /// This count includes warnings.
    pub findings: u64,
    /// How often those were hit.
    pub count: u64,
}

struct Rule {
    place: String,
    reason: String,
    kind: Globs,
    operator: Globs,
    file: Globs,
    function: Globs,
    line: Globs,
    source: Globs,
}

/// A text matches if any of the patterns does. A key that is left out has none, and matches all.
///
/// `globset` cannot replace the `glob` crate here. It reads `{a,b}` as a choice, while released files
/// have plain braces in `source`, and its `?` and its folding of case go by bytes.
struct Globs(Vec<Pattern>);

impl Suppressions {
    pub fn load(&mut self, path: &Path) -> Result<()> {
        self.add(&user_toml::read(path)?)
    }

    fn add(&mut self, file: &Value) -> Result<()> {
        for table in file.lists(["suppression", "suppress", "rule"])?.concat() {
            self.rules.push(Rule::parse(table)?);
        }
        Ok(())
    }

    pub fn first_match(&self, finding: &Finding) -> Option<usize> {
        self.rules.iter().position(|rule| {
            rule.kind.accept(kind_name(finding.kind))
                && finding.accesses.iter().any(|access| rule.accepts(access))
        })
    }

    /// Gives an outcome for each rule, with nothing counted yet.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let unused = |rule: &Rule| Outcome {
            rule: rule.place.clone(),
            reason: rule.reason.clone(),
            findings: 0,
            count: 0,
        };
        self.rules.iter().map(unused).collect()
    }
}

impl Rule {
    fn parse(table: &Value) -> Result<Self> {
        let [reason, tests @ ..] =
            table.fields(["reason", "kind", "operator", "file", "function", "line", "source"])?;
        let reason = reason.map(Value::text).transpose()?.filter(|reason| !reason.is_empty());
        let reason = reason.ok_or_else(|| {
            table.error("this rule has no reason; add `reason = \"why it is safe to hide\"`")
        })?;
        if tests.iter().all(Option::is_none) {
            return Err(table.error(
                "this rule would hide every finding; give it a kind, operator, file or function",
            ));
        }
        let [kind, operator, file, function, line, source] = tests;
        let as_written = |text: &str| Ok(text.to_owned());
        Ok(Self {
            place: safe::text(&table.place()),
            reason: safe::text(&reason.split_whitespace().collect::<Vec<_>>().join(" ")),
            kind: Globs::parse(kind, kind_glob)?,
            operator: Globs::parse(operator, as_written)?,
            file: Globs::parse(file, |text| Ok(file_glob(text)))?,
            function: Globs::parse(function, as_written)?,
            line: Globs::parse(line, line_glob)?,
            source: Globs::parse(source, as_written)?,
        })
    }

    fn accepts(&self, access: &Access) -> bool {
        let needs_frame =
            [&self.file, &self.function, &self.line, &self.source].iter().any(|g| !g.0.is_empty());
        let replay = access.graph.iter().filter_map(|node| node.replay.as_ref());
        let mut frames = replay.chain([&access.site]).flat_map(|site| &site.stack);
        self.operator.accept(&access.op)
            && (!needs_frame || frames.any(|frame| self.accepts_frame(frame)))
    }

    fn accepts_frame(&self, frame: &Frame) -> bool {
        // A relative pattern names the end of a path, and a plain name any class's method.
        let path = format!("/{}", frame.file.trim().replace('\\', "/"));
        let mut tails = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let method = frame.function.rsplit('.').next().unwrap_or_default();
        (self.file.accept(&path) || tails.any(|tail| self.file.accept(tail)))
            && (self.function.accept(&frame.function) || self.function.accept(method))
            && self.line.accept(&frame.line.to_string())
            && self.source.accept(frame.source.as_deref().unwrap_or_default())
    }
}

const ANY_CASE: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: false,
    require_literal_leading_dot: false,
};

impl Globs {
    fn parse(
        value: Option<&Value>,
        spell: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self> {
        let Some(value) = value else { return Ok(Self(Vec::new())) };
        let empty = "this is empty; leave the key out to match anything";
        if value.items().is_empty() {
            return Err(value.error(empty));
        }
        let patterns = value.items().iter().map(|item| match item.text()? {
            "" => Err(item.error(empty)),
            text => spell(text).and_then(|glob| pattern(&glob)).map_err(|cause| item.error(cause)),
        });
        patterns.collect::<Result<_>>().map(Self)
    }

    fn accept(&self, text: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|glob| glob.matches_with(text.trim(), ANY_CASE))
    }
}

fn pattern(glob: &str) -> Result<Pattern, String> {
    // One star already crosses `/`, and the glob crate refuses most places for two.
    let mut chars: Vec<char> = glob.chars().collect();
    chars.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(chars)).map_err(|error| {
        format!("`{}` is not a glob: {}; a plain `[` is written `[[]`", safe::text(glob), error.msg)
    })
}

fn kind_glob(text: &str) -> Result<String, String> {
    let names = KINDS.map(kind_name);
    if let Some(name) = names.iter().find(|name| same_word(name, text)) {
        return Ok((*name).to_owned());
    }
    let glob = text.replace(['-', ' '], "_");
    let compiled = pattern(&glob)?;
    if names.iter().any(|name| compiled.matches_with(name, ANY_CASE)) {
        return Ok(glob);
    }
    Err(format!("unknown kind `{}`; expected one of {}", safe::text(text), names.join(", ")))
}

fn file_glob(text: &str) -> String {
    let glob = text.replace('\\', "/").replace("/**/", "/*");
    glob.strip_prefix("./").unwrap_or(&glob).to_owned()
}

fn line_glob(text: &str) -> Result<String, String> {
    let line = text.replace('_', "").parse::<u32>();
    line.map(|line| line.to_string())
        .map_err(|_| format!("`{}` is not a line number", safe::text(text)))
}

#[cfg(test)]
mod tests;
