//! JSON that is safe to paste into a page: `<`, `>` and `&` are written as escapes.

use std::io::{self, Write};

use serde::Serialize;

use super::Finding;

pub fn pretty(value: &impl Serialize, output: &mut impl Write) -> io::Result<()> {
    write(&serde_json::to_string_pretty(value)?, output)
}

/// Writes one line in one write, so that a reader of a pipe never sees half of it.
pub fn line(finding: &Finding, output: &mut impl Write) -> io::Result<()> {
    write(&serde_json::to_string(finding)?, output)
}

fn write(json: &str, output: &mut impl Write) -> io::Result<()> {
    // JSON's own syntax has none of these, so each is inside a string.
    let json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    output.write_all((json + "\n").as_bytes())
}
