//! Numbers as people read them.

/// Groups the digits, as in `1,234,567`.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// Gives a count with its noun, as in `1 launch` or `2 launches`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

/// Gives a count as in `once` or `3 times`.
pub fn times(count: u64) -> String {
    if count == 1 { "once".to_owned() } else { counted(count, "time") }
}

/// The share is rounded down, so that only the whole is ever 100%.
pub fn percent(part: u64, whole: u64) -> String {
    match (u128::from(part) * 1000).checked_div(whole.into()).unwrap_or(0) {
        1000.. => "100%".to_owned(),
        tenths => format!("{}.{}%", tenths / 10, tenths % 10),
    }
}

/// Gives three figures and a unit, as in `850 ns` or `9.10 µs`.
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// Gives three figures and a unit, as in `64 B` or `1.50 KiB`.
pub fn bytes(count: u64) -> String {
    scaled(count, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

fn scaled(value: u64, base: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (value as f64, 0);
    while value.round() >= base && unit + 1 < units.len() {
        value /= base;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// Ascending numbers with their runs joined: `0-7, 9`.
pub fn runs(numbers: &[u32]) -> String {
    const SHOWN_RUNS: usize = 32;
    let mut runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let shown = runs.by_ref().take(SHOWN_RUNS).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    match runs.flatten().count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Gives at most `width` characters, with the middle left out if need be.
pub fn shortened(text: &str, width: usize) -> String {
    let len = text.chars().count();
    if len <= width {
        return text.to_owned();
    }
    let head = width / 2;
    let tail = text.chars().skip(len - (width - head - 1));
    text.chars().take(head).chain(['…']).chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts() {
        assert_eq!([0, 999, 1000, 1234567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(counted(1, "launch"), "1 launch");
        assert_eq!(counted(2, "launch"), "2 launches");
        assert_eq!(counted(0, "process"), "0 processes");
        assert_eq!(runs(&[0, 1, 2, 3, 7, 8, 11]), "0-3, 7, 8, 11");
    }

    #[test]
    fn nearly_all_is_not_all() {
        assert_eq!(percent(99_999, 100_000), "99.9%");
        assert_eq!(percent(u64::MAX, u64::MAX), "100%");
        assert_eq!(percent(0, 0), "0.0%");
    }

    #[test]
    fn three_figures_and_a_unit() {
        assert_eq!(
            [850, 9100, 21_000_000, 999_960, 7_200_000_000_000].map(duration),
            ["850 ns", "9.10 µs", "21.0 ms", "1.00 ms", "7200 s"]
        );
        assert_eq!([64, 1536].map(bytes), ["64 B", "1.50 KiB"]);
        assert_eq!(shortened("abcdefghij", 6), "abc…ij");
    }
}
