//! Reads `table.txt` and `overrides.txt`, whose notation docs/internals/adding-an-operator.md
//! describes. Start-up only indexes the lines; each is parsed when its operator is first launched.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::sides::Sides;
use super::signature::{Declared, Items, Length, Parameter, Signature};
use super::{Effect, Role};

pub struct OperatorTable {
    entries: FxHashMap<&'static str, Entry>,
    /// The forms of legacy and ATB operators, each as `inputs > outputs`.
    sides: FxHashMap<&'static str, Vec<&'static str>>,
}

#[derive(Default)]
struct Entry {
    generated: Option<&'static str>,
    /// Each starts with its sign: `=`, `~` or `+`.
    overrides: Vec<&'static str>,
}

impl OperatorTable {
    pub fn built_in() -> OperatorTable {
        OperatorTable::new(include_str!("table.txt"), include_str!("overrides.txt"))
    }

    fn new(generated: &'static str, overrides: &'static str) -> OperatorTable {
        let mut table =
            OperatorTable { entries: FxHashMap::default(), sides: FxHashMap::default() };
        for line in lines(generated) {
            let (name, text) = line.split_once(" =").unwrap_or((line, ""));
            table.entries.entry(name).or_default().generated = Some(text);
        }
        for line in lines(overrides) {
            if let Some((names, form)) = line.split_once(" | ") {
                for name in names.split_whitespace() {
                    table.sides.entry(name).or_default().push(form);
                }
                continue;
            }
            let (names, text) = line.split_at(line.find(['=', '~', '+']).unwrap_or(line.len()));
            for name in names.split_whitespace() {
                table.entries.entry(name).or_default().overrides.push(text);
            }
        }
        table
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.entries.keys().copied()
    }

    pub fn signature(&self, name: &str) -> Option<Result<Signature>> {
        self.entries.get(name).map(Entry::parse)
    }

    #[cfg(test)]
    pub fn names_with_sides(&self) -> impl Iterator<Item = &'static str> {
        self.sides.keys().copied()
    }

    /// The forms of a legacy or ATB operator. A suffix such as `_0`, which numbers an instance, is
    /// ignored.
    pub fn sides(&self, name: &str) -> Option<Result<Vec<Sides>>> {
        let forms = self.sides.get(name.split('_').next().unwrap_or(name))?;
        Some(forms.iter().copied().map(sides).collect())
    }
}

fn lines(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

impl Entry {
    fn parse(&self) -> Result<Signature> {
        let mut signature = self.generated.map(generated).transpose()?;
        for text in &self.overrides {
            match (text.split_at_checked(1), &mut signature) {
                (Some(("=", words)), _) => signature = Some(Signature::new(parameters(words)?)),
                (Some(("+", words)), Some(signature)) => {
                    signature.variants.push(parameters(words)?)
                }
                (Some(("~", words)), Some(signature)) => {
                    words.split_whitespace().try_for_each(|word| correct(signature, word))?;
                }
                _ => bail!("`{text}` changes no operator of the table"),
            }
        }
        signature.context("it has no parameters")
    }
}

fn generated(text: &'static str) -> Result<Signature> {
    let (words, lists) = text.split_once('|').unwrap_or((text, ""));
    let declared = lists.split_once('>').map(|(inputs, outputs)| Declared {
        inputs: inputs.split_whitespace().collect(),
        outputs: outputs.split_whitespace().collect(),
    });
    Ok(Signature { declared, ..Signature::new(parameters(words)?) })
}

fn sides(form: &'static str) -> Result<Sides> {
    let (inputs, outputs) = form.split_once('>').context("it has no `>`")?;
    Ok(Sides { inputs: parameters(inputs)?, outputs: parameters(outputs)? })
}

fn parameters(words: &'static str) -> Result<Vec<Parameter>> {
    words.split_whitespace().enumerate().map(|(at, word)| parameter(at, word)).collect()
}

/// Changes what `word` spells out, the length or the role or both, and keeps the rest.
fn correct(signature: &mut Signature, word: &'static str) -> Result<()> {
    let new = parameter(0, word)?;
    let old = signature.parameters.iter_mut().find(|old| old.name == new.name);
    let old = old.with_context(|| format!("it has no parameter `{}`", new.name))?;
    if word.contains(['[', '?', '!']) {
        (old.length, old.optional) = (new.length, new.optional);
    }
    old.items = new.items.or(old.items);
    if word.contains(':') {
        (old.role, old.certain) = (new.role, new.certain);
    }
    Ok(())
}

/// One word, such as `self`, `bias?`, `#index` or `out[n]:w`.
fn parameter(position: usize, word: &'static str) -> Result<Parameter> {
    let (items, word) = match word.split_at_checked(1) {
        Some(("#", rest)) => (Some(Items::Indices), rest),
        Some(("%", rest)) => (Some(Items::Floats), rest),
        _ => (None, word),
    };
    let (shape, role) = word.split_once(':').unwrap_or((word, "r"));
    let (shape, optional) = shape.strip_suffix('?').map_or((shape, false), |shape| (shape, true));
    let (name, length) = shape.split_at(shape.find(['[', '!']).unwrap_or(shape.len()));
    let length = match length {
        "" | "!" => Some(Length::One),
        "[]" => Some(Length::Any),
        "[n]" => Some(Length::Shared),
        "[0]" => Some(Length::Empty),
        _ => None,
    };
    let (effect, certain) = match role.strip_suffix('i').unwrap_or(role) {
        "r" => (Effect::Read, true),
        "w" => (Effect::Write, true),
        "m" => (Effect::MaybeWrite, true),
        "u" => (Effect::Untouched, true),
        "x" => (Effect::Read, false),
        _ => bail!("`{word}` has an unknown role"),
    };
    let length = length.with_context(|| format!("`{word}` has an unknown length"))?;
    let role = Role { effect, indexed: role.ends_with('i') };
    Ok(Parameter { name, position, length, optional, items, role, certain })
}
