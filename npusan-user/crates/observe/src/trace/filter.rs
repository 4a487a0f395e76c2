//! Chooses operators by name.

use glob::{MatchOptions, Pattern, PatternError};

/// Accepts every name if it has no patterns.
#[derive(Default)]
pub struct Filter(pub Vec<Pattern>);

/// A glob for the whole name; or, if `text` has no wildcard, any name that contains it.
pub fn pattern(text: &str) -> Result<Pattern, PatternError> {
    if text.is_empty() {
        Pattern::new("*")
    } else if text.contains(['*', '?', '[']) {
        Pattern::new(text)
    } else {
        Pattern::new(&format!("*{text}*"))
    }
}

impl Filter {
    pub fn accepts(&self, name: &str) -> bool {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches_with(name, options))
    }
}
