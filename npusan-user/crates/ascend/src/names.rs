//! Gives each distinct text one `NameId`.
//!
//! The names of operators decide their roles, so losing one can hide a finding. Annotations are
//! free text, of which a service may make one for each request, and they only label reports. The
//! two have separate limits, so that no number of annotations crowds out an operator.

use npusan_activity::limit::Overflows;
use npusan_activity::{NameId, limit};
use rustc_hash::FxHashMap;

limit!(NAMES = "names": 1 << 16, "names of operators, kernels and calls",
    Hides("Further ones all read `(other)`, and have no roles"));
limit!(ANNOTATIONS = "annotations": 1 << 16, "distinct names of ranges",
    Detail("In further ones, each word with a digit reads `*`, as in `request *`"));
limit!(PATTERNS = "annotation patterns": 1 << 12, "names of ranges in which digits read `*`",
    Detail("Further ones all read `(other)`"));
limit!(ANNOTATION_BYTES = "annotation length": 256, "bytes of a range's name",
    Detail("The name is cut"));

const OTHER: &[u8] = b"(other)";

#[derive(Default)]
pub struct Names {
    operators: FxHashMap<Box<[u8]>, NameId>,
    annotations: FxHashMap<Box<[u8]>, NameId>,
    /// By id. An annotation's entry is empty, since nothing depends on its text.
    texts: Vec<Box<str>>,
}

pub struct Interned {
    pub id: NameId,
    /// The text to announce, if the id is new.
    pub definition: Option<Box<str>>,
}

impl Names {
    /// The name of an operator, a kernel or a call.
    pub fn text(&self, id: NameId) -> &str {
        self.texts.get((id.0 as usize).wrapping_sub(1)).map_or("", |text| text)
    }

    pub fn operator(&mut self, text: &[u8], overflows: &mut Overflows) -> Interned {
        if let Some(&id) = self.operators.get(text) {
            return Interned { id, definition: None };
        }
        let fits = overflows.admit(&NAMES, self.operators.len());
        self.add_operator(if fits { text } else { OTHER })
    }

    fn add_operator(&mut self, text: &[u8]) -> Interned {
        let interned = intern(&mut self.operators, text, self.texts.len());
        self.texts.extend(interned.definition.clone());
        interned
    }

    /// The name of one of the program's own ranges.
    pub fn annotation(&mut self, text: &[u8]) -> Interned {
        let text = &text[..text.len().min(ANNOTATION_BYTES.size)];
        let known = self.annotations.len();
        let interned = if !ANNOTATIONS.is_reached(known) || self.annotations.contains_key(text) {
            intern(&mut self.annotations, text, self.texts.len())
        } else {
            let pattern = without_numbers(text);
            let fits = !PATTERNS.is_reached(known - ANNOTATIONS.size)
                || self.annotations.contains_key(&*pattern);
            intern(&mut self.annotations, if fits { &pattern } else { OTHER }, self.texts.len())
        };
        self.texts.extend(interned.definition.is_some().then(Box::default));
        interned
    }
}

/// `defined` is the number of ids that have been given so far.
fn intern(ids: &mut FxHashMap<Box<[u8]>, NameId>, text: &[u8], defined: usize) -> Interned {
    if let Some(&id) = ids.get(text) {
        return Interned { id, definition: None };
    }
    let id = NameId(defined as u32 + 1);
    ids.insert(text.into(), id);
    Interned { id, definition: Some(String::from_utf8_lossy(text).into()) }
}

/// The text with `*` for each word that holds a digit, as counters and UUIDs do.
fn without_numbers(text: &[u8]) -> Vec<u8> {
    let words = text.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric());
    let words = words.map(|word| if word.iter().any(u8::is_ascii_digit) { b"*" } else { word });
    words.flatten().copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_annotations_takes_bounded_room_and_leaves_the_operators_theirs() {
        let mut names = Names::default();
        let first = names.annotation(b"request 0").id;
        let mut defined = Vec::new();
        for request in 1..ANNOTATIONS.size + 1000 {
            defined.extend(names.annotation(format!("request {request}").as_bytes()).definition);
        }
        assert_eq!((defined.len(), &**defined.last().unwrap()), (ANNOTATIONS.size, "request *"));
        assert_eq!(names.annotation(b"request 0").id, first);
        assert_eq!(names.annotation(b"decode").definition.as_deref(), Some("decode"));

        // Names with no digit cannot be shortened.
        for request in 0..2 * PATTERNS.size {
            let letters: Vec<_> = request.to_string().bytes().map(|digit| digit + 49).collect();
            defined.extend(names.annotation(&letters).definition);
        }
        assert_eq!(&**defined.last().unwrap(), "(other)");
        assert_eq!(names.texts.len(), ANNOTATIONS.size + PATTERNS.size + 1);

        let operator = names.operator(b"aclnnAdd", &mut Overflows::default());
        assert_eq!(names.text(operator.id), "aclnnAdd");
    }

    #[test]
    fn an_operator_past_the_limit_is_told_apart() {
        let (mut names, mut overflows) = (Names::default(), Overflows::default());
        let mut text_of = |text: &str| {
            let id = names.operator(text.as_bytes(), &mut overflows).id;
            names.text(id).to_owned()
        };
        assert!((0..NAMES.size).map(|n| format!("k{n}")).all(|text| text_of(&text) == text));
        assert_eq!([text_of("one more"), text_of("k7")], ["(other)", "k7"]);
        assert!(overflows.iter().map(|it| it.count).eq([1]));
    }
}
