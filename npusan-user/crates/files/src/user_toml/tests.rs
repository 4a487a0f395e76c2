use super::*;

const SAMPLE: &str = "# rules\n[[rule]]\nname = \"é\"\nmax_count = 4\n";

/// Each rule's name and count, or the complaint.
fn rules(bytes: &[u8]) -> Result<Vec<String>, String> {
    let read = || {
        let top = parse(Path::new("a.toml"), bytes)?;
        let [rules] = top.lists(["rule"])?;
        let mut texts = Vec::new();
        for rule in rules {
            for field in rule.fields(["name", "max_count"])?.into_iter().flatten() {
                texts.push(field.text()?.to_owned());
            }
        }
        anyhow::Ok(texts)
    };
    read().map_err(|error| format!("{error:#}"))
}

#[test]
fn ordinary_spellings_read_alike() {
    let marked = format!("\u{feff}{SAMPLE}");
    let mut files = vec![[b"# \xd6\xd0\xce\xc4\n", SAMPLE.as_bytes()].concat()];
    files.extend([SAMPLE.into(), marked.clone().into()]);
    files.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("[[rule]]", "[RULES]"),
        ("max_count", "Max-Count"),
        ("4", "\" 4 \""),
    ] {
        files.push(SAMPLE.replace(from, to).into());
    }
    for file in files {
        assert_eq!(rules(&file).unwrap(), ["é", "4"], "{file:?}");
    }
}

#[test]
fn lists_under_two_spellings_are_joined() {
    assert_eq!(rules(b"[[rule]]\nname = 'a'\n[[Rule]]\nname = 'b'").unwrap(), ["a", "b"]);
}

#[test]
fn complaints_give_path_line_and_cause() {
    let cases: [(&[u8], &str); 8] = [
        (b"#\0\n\0", "a.toml: this is not UTF-8 text; save it as UTF-8"),
        (b"\r\n[[rule]]\r\nnmae = 1", "a.toml:3: unknown key `nmae`; expected one of name, max"),
        (b"[[rule]]\nname = 1\nNAME = 2", "a.toml:3: `NAME` is given twice"),
        (b"[[rule]]\nname = [1]", "a.toml:2: expected a string, found a list"),
        (b"\nrule = 3", "a.toml:2: expected a table, found `3`"),
        (b"[[rule]]\n\nname = \"x", "a.toml:3: not valid TOML: "),
        (b"```toml", "a.toml:1: not valid TOML: key with no value, expected `=`, at: ```toml"),
        (b"[[rule]]\nname = '\xe9'", "a.toml:2: this text is neither UTF-8 nor UTF-16"),
    ];
    for (file, expected) in cases {
        let message = rules(file).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let error = read(&directory.path().join("gone.toml")).unwrap_err();
    assert!(format!("{error:#}").contains("gone.toml: No such file"), "{error:#}");
}
