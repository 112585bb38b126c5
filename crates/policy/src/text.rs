//! Makes a tenant's text safe to show: one line, no escape codes, bounded.

use std::ffi::OsStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_QUOTED_CHARS: usize = 256;
const MAX_LISTED: usize = 48;

/// Escapes all that could move a cursor, reorder text or break a line. Idempotent.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// The text in double quotes that it cannot close, cut short if it is long.
pub fn quoted(text: impl AsRef<OsStr>) -> String {
    format!("{:?}", shortened(&text.as_ref().to_string_lossy(), MAX_QUOTED_CHARS))
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Joins items with commas, counting those past what a person would read.
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The text as one harmless file name. Different texts give different names.
pub fn file_name(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let name = utf8_percent_encode(text, ESCAPED).to_string();
    name.strip_prefix('.').map(|rest| format!("%2E{rest}")).unwrap_or(name)
}

/// The same JSON, with all that a terminal might act on written as an escape.
pub fn ascii_json(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte < 0x7f => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_and_direction_marks_are_escaped_once() {
        let shown = printable("a\nb\x1b[2J\u{202e}\u{9b}é");
        assert_eq!(shown, r"a\nb\u{1b}[2J\u{202e}\u{9b}é");
        assert_eq!(printable(&shown), shown);
    }

    #[test]
    fn quoted_text_cannot_close_its_quotes() {
        assert_eq!(quoted("a\" b"), r#""a\" b""#);
    }

    #[test]
    fn a_file_name_has_no_slash_underscore_or_leading_dot() {
        assert_eq!(file_name("../a_b.c"), "%2E.%2Fa%5Fb.c");
    }
}
