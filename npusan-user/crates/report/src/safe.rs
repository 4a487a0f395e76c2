//! Makes the target's text harmless. Every name, path and source line passes through here once,
//! on its way into the catalog, so nothing downstream can print a raw one.

use std::fmt::Write;

use npusan_activity::{
    Activity, Blindness, Frame, Kind, Overflow, ProcessInfo, Session, Unwatched, limit,
};

limit!(TEXT = "target's text": 1000, "characters of a name, a path or a source line",
    Detail("The rest is cut off, and the text ends in `…`"));

/// `text` on one line, with whatever a terminal would obey or hide spelled out as `\u{…}`.
pub fn text(text: &str) -> String {
    let mut shown = String::with_capacity(text.len().min(TEXT.size));
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == TEXT.size => return shown + "…",
            '\t' => shown.push(' '),
            _ if is_hazard(c) => _ = write!(shown, "{}", c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// Controls, and the characters that are invisible, break a line or change its direction.
fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}' | '\u{fffe}' | '\u{ffff}' | '\u{e0000}'..='\u{e007f}')
}

/// A harmless copy of an activity that carries text; `None` for every other.
#[inline]
pub fn activity(activity: &Activity) -> Option<Activity> {
    let kind = match &activity.kind {
        Kind::Name { id, text: name } => Kind::Name { id: *id, text: text(name).into() },
        Kind::Stack { id, frames } => {
            Kind::Stack { id: *id, frames: frames.iter().map(frame).collect() }
        }
        Kind::Process(info) => Kind::Process(Box::new(process(info))),
        Kind::Blind(blind) => Kind::Blind(Box::new(Blindness { why: text(&blind.why), ..**blind })),
        Kind::Overflow(overflow) => {
            Kind::Overflow(Box::new(Overflow { limit: text(&overflow.limit).into(), ..**overflow }))
        }
        Kind::Unwatched(process) => {
            Kind::Unwatched(Box::new(Unwatched { command: text(&process.command), ..**process }))
        }
        Kind::Session(session) => {
            let (host, command) = (text(&session.host), text(&session.command));
            Kind::Session(Box::new(Session { host, command }))
        }
        Kind::NoWatchpoints(why) => Kind::NoWatchpoints(text(why).into()),
        _ => return None,
    };
    Some(Activity { kind, ..*activity })
}

fn frame(frame: &Frame) -> Frame {
    Frame {
        file: text(&frame.file).into(),
        function: text(&frame.function).into(),
        source: frame.source.as_deref().map(|line| text(line.trim()).into()),
        ..*frame
    }
}

fn process(info: &ProcessInfo) -> ProcessInfo {
    let optional = |value: &Option<String>| value.as_deref().map(text);
    ProcessInfo {
        command: text(&info.command),
        container_id: optional(&info.container_id),
        container_name: optional(&info.container_name),
        pod_name: optional(&info.pod_name),
        namespace: optional(&info.namespace),
        ..*info
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hazards_are_spelled_out() {
        assert_eq!(
            text("a\x1b[2J\n\r\0\u{9b}\u{202e}\u{2066}\u{2028}\tz"),
            r"a\u{1b}[2J\u{a}\u{d}\u{0}\u{9b}\u{202e}\u{2066}\u{2028} z"
        );
    }

    #[test]
    fn other_scripts_are_kept() {
        assert_eq!(text("模型/größe.py <module>"), "模型/größe.py <module>");
    }

    #[test]
    fn long_text_is_cut() {
        assert_eq!(text(&"é".repeat(TEXT.size)), "é".repeat(TEXT.size));
        assert_eq!(text(&"é".repeat(5000)), "é".repeat(TEXT.size) + "…");
    }
}
