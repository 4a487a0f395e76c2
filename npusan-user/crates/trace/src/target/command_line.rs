//! The part of a command line that identifies a process: its program and script, or its title.
//!
//! Arguments can hold secrets in any form, so none is kept.

use std::path::Path;

use npusan_files::user::SHELLS;

const KEPT_CHARACTERS: usize = 256;

pub fn identify(words: &[String]) -> String {
    let mut words: Vec<&str> = words.iter().map(|word| word.trim()).collect();
    // A process that sets its title makes one word of it, which may repeat its arguments.
    if let [title] = words[..] {
        words = title.split_whitespace().collect();
    }
    let Some((&program, arguments)) = words.split_first() else { return String::new() };
    let script = if is_python(program) { python_script(arguments) } else { None };
    let identity = script.map_or_else(|| program.to_owned(), |it| format!("{program} {it}"));
    identity.chars().take(KEPT_CHARACTERS).collect()
}

/// Whether the program runs scripts, and so can go on to load or start anything.
pub fn is_interpreter(program: &str) -> bool {
    is_python(program) || SHELLS.contains(&file_name(program))
}

fn is_python(program: &str) -> bool {
    file_name(program).starts_with("python")
}

fn file_name(program: &str) -> &str {
    Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The script, `-m MODULE` or `-c`, whichever ends Python's own options.
fn python_script(arguments: &[&str]) -> Option<String> {
    let mut arguments = arguments.iter().copied();
    loop {
        let word = arguments.next()?;
        let letters = match word.strip_prefix('-') {
            None | Some("") => return Some(word.to_owned()),
            Some("-check-hash-based-pycs") => "X",
            Some(long) if long.starts_with('-') => continue,
            Some(letters) => letters,
        };
        // These four options take a value, which is the rest of the word or else the next word.
        let Some(at) = letters.find(['c', 'm', 'W', 'X']) else { continue };
        let value = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty());
        match (&letters[at..=at], value.or_else(|| arguments.next())?) {
            ("c", _) => return Some("-c".to_owned()),
            ("m", module) => return Some(format!("-m {module}")),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_and_its_script_are_kept() {
        for (line, expected) in [
            ("/bin/python3.11|/bin/vllm|serve|--api-key|SECRET", "/bin/python3.11 /bin/vllm"),
            ("python|-u|-X|SECRET|-WSECRET|serve.py|SECRET", "python serve.py"),
            ("python|-um|vllm.entrypoints|SECRET", "python -m vllm.entrypoints"),
            ("python|-mserve|SECRET", "python -m serve"),
            ("python|-c|connect('SECRET')", "python -c"),
            ("python|-|SECRET", "python -"),
            ("/opt/my app/worker|SECRET", "/opt/my app/worker"),
            ("VLLM::Worker_TP0   ", "VLLM::Worker_TP0"),
            ("python serve.py SECRET", "python serve.py"),
            ("worker postgres://me:SECRET@db", "worker"),
        ] {
            assert_eq!(identify(&line.split('|').map(Into::into).collect::<Vec<_>>()), expected);
        }
    }
}
