//! The file given to `--operators`, which describes aclnn operators and raw kernels:
//!
//! ```toml
//! [operators]
//! aclnnMyRope = ["x: read", "bias: read optional", "cache: write indexed"]
//! [kernels]
//! "triton_add_*" = ["read", "read", "write 4096"]
//! ```

use std::path::Path;

use anyhow::Result;
use glob::{MatchOptions, Pattern};
use npusan_files::user_toml::{self, Value, same_word};
use rustc_hash::FxHashMap;

use super::signature::{Length, Parameter, Signature};
use super::{Effect, KernelArgument, Role};

#[derive(Default)]
pub struct UserFile {
    operators: FxHashMap<String, Signature>,
    kernels: Vec<(Pattern, Vec<KernelArgument>)>,
}

impl UserFile {
    pub fn read(path: &Path) -> Result<UserFile> {
        UserFile::from_toml(&user_toml::read(path)?)
    }

    fn from_toml(top: &Value) -> Result<UserFile> {
        let mut file = UserFile::default();
        let [operators, kernels] = top.lists(["operators", "kernels"])?;
        for table in operators {
            table.entries()?.iter().try_for_each(|(name, value)| file.add_operator(name, value))?;
        }
        for table in kernels {
            table.entries()?.iter().try_for_each(|(name, value)| file.add_kernel(name, value))?;
        }
        Ok(file)
    }

    fn add_operator(&mut self, name: &str, value: &Value) -> Result<()> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let advice = "give each in full, as in aclnnMyAdd; only kernels take patterns";
            return Err(value.error(format!("`{name}` is not an operator's name: {advice}")));
        }
        let signature = Signature::new(tensors(name, value, Tensor::parameter)?);
        match self.operators.insert(operator_key(name), signature) {
            Some(_) => Err(value.error(format!("`{name}` is described twice"))),
            None => Ok(()),
        }
    }

    fn add_kernel(&mut self, name: &str, value: &Value) -> Result<()> {
        let pattern = Pattern::new(name)
            .map_err(|error| value.error(format!("`{name}` is not a pattern: {}", error.msg)))?;
        if self.kernels.iter().any(|(other, _)| other.as_str().eq_ignore_ascii_case(name)) {
            return Err(value.error(format!("`{name}` is described twice")));
        }
        self.kernels.push((pattern, tensors(name, value, |it, _| it.kernel_argument())?));
        Ok(())
    }

    pub fn operator(&self, name: &str) -> Option<&Signature> {
        self.operators.get(&operator_key(name))
    }

    /// The entry with exactly this name, else the first pattern that matches.
    pub fn kernel(&self, name: &str) -> Option<&[KernelArgument]> {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let exact = self.kernels.iter().find(|(p, _)| p.as_str().eq_ignore_ascii_case(name));
        let found =
            exact.or_else(|| self.kernels.iter().find(|(p, _)| p.matches_with(name, options)));
        found.map(|(_, arguments)| arguments.as_slice())
    }
}

/// People copy the name from a report, a header or an operator definition; all three work.
fn operator_key(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix("aclnn").unwrap_or(&name);
    name.strip_suffix("getworkspacesize").unwrap_or(name).to_owned()
}

/// Parses a list of descriptions, or one string that has commas between them.
fn tensors<T>(
    name: &str,
    value: &Value,
    convert: fn(Tensor, usize) -> Result<T, String>,
) -> Result<Vec<T>> {
    let mut tensors = Vec::new();
    for item in value.items() {
        let example = || format!("list its tensors in order, as in {name} = [\"read\", \"write\"]");
        let text = item.text().map_err(|_| item.error(format!("`{name}`: {}", example())))?;
        for description in text.trim_end_matches(',').split(',') {
            let tensor = Tensor::parse(description).and_then(|it| convert(it, tensors.len()));
            let position = tensors.len() + 1;
            let error = |cause| item.error(format!("`{name}`, tensor {position}: {cause}"));
            tensors.push(tensor.map_err(error)?);
        }
    }
    Ok(tensors)
}

const EFFECTS: [(Effect, &[&str]); 3] = [
    (Effect::Read, &["read", "r", "in", "input", "read-only"]),
    (Effect::Write, &["write", "w", "out", "output", "rw", "read-write", "inout", "in-place"]),
    (Effect::Untouched, &["untouched", "unused"]),
];

/// One description, such as `cache: write indexed`.
#[derive(Default)]
struct Tensor {
    effect: Option<Effect>,
    maybe: bool,
    indexed: bool,
    optional: bool,
    list: bool,
    same_length: bool,
    bytes: Option<u64>,
}

impl Tensor {
    fn parse(description: &str) -> Result<Tensor, String> {
        // What stands before a colon is a label for the reader.
        let words = description.rsplit(':').next().unwrap_or_default();
        let mut tensor = Tensor::default();
        for word in words.split([' ', '\t', '/', '+']).filter(|word| !word.is_empty()) {
            tensor.add(word)?;
        }
        Ok(tensor)
    }

    fn add(&mut self, word: &str) -> Result<(), String> {
        let is = |keyword: &&str| same_word(word, keyword);
        if let Some(&(effect, _)) = EFFECTS.iter().find(|(_, words)| words.iter().any(is)) {
            self.effect = Some(match self.effect {
                Some(old) if (old == Effect::Untouched) != (effect == Effect::Untouched) => {
                    return Err("it cannot be both used and untouched".into());
                }
                Some(Effect::Write) => Effect::Write,
                _ => effect,
            });
        } else if is(&"maybe") {
            self.maybe = true;
        } else if is(&"indexed") {
            self.indexed = true;
        } else if is(&"optional") {
            self.optional = true;
        } else if is(&"list") {
            self.list = true;
        } else if is(&"same-length") {
            self.same_length = true;
        } else if let Some(bytes) = number(word) {
            if self.bytes.replace(bytes).is_some() {
                return Err("it has two sizes".into());
            }
        } else if !(is(&"bytes") && self.bytes.is_some()) {
            return Err(format!(
                "unknown word `{word}`; expected read, write or untouched, and perhaps indexed, \
                 maybe, optional, list, same-length or a whole number of bytes"
            ));
        }
        Ok(())
    }

    fn role(&self) -> Result<Role, String> {
        let effect = match self.effect.ok_or("say whether it is read, write or untouched")? {
            Effect::Write if self.maybe => Effect::MaybeWrite,
            _ if self.maybe => return Err("`maybe` goes only with `write`".into()),
            effect => effect,
        };
        Ok(Role { effect, indexed: self.indexed && effect != Effect::Untouched })
    }

    fn parameter(self, position: usize) -> Result<Parameter, String> {
        let role = self.role()?;
        if self.bytes.is_some() {
            return Err("only a kernel's pointers take a size; a tensor brings its own".into());
        }
        let length = match (self.same_length, self.list) {
            (true, _) => Length::Shared,
            (false, true) => Length::Any,
            (false, false) => Length::One,
        };
        Ok(Parameter { length, optional: self.optional, ..Parameter::new(position, role) })
    }

    fn kernel_argument(self) -> Result<KernelArgument, String> {
        if self.optional || self.list || self.same_length {
            return Err("a kernel's pointer is never optional or a list".into());
        }
        Ok(KernelArgument { role: self.role()?, bytes: self.bytes })
    }
}

fn number(word: &str) -> Option<u64> {
    let digits = word.replace('_', "").to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.parse().ok(),
    }
}

#[cfg(test)]
mod tests;
