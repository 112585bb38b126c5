//! From an input's bytes to its objects, in each form that kubectl takes.

use std::borrow::Cow;

use mountwarden_yaml::{Error, Node, Reader};
use serde::de::IgnoredAny;

pub const UNRENDERED: &str =
    "it is a template that was not rendered: check the output of helm template instead";

pub fn read_objects(bytes: &[u8], found: &mut dyn FnMut(Node)) -> Result<(), Error> {
    // By its byte order mark, this also reads the UTF-16 that PowerShell writes.
    let text = with_plain_line_breaks(encoding_rs::UTF_8.decode(bytes).0);
    let (mut reader, mut line) = (Reader::of_objects(), 1);
    let mut parts = json_values(&text).unwrap_or_else(|| vec![&text]).into_iter().peekable();
    while let Some(part) = parts.next() {
        reader
            .read(part, line, &mut |node| found(node))
            .map_err(|it| blame_tab(blame_template(it, &text), &text))?;
        line += parts.peek().map_or(0, |_| part.matches('\n').count());
    }
    Ok(())
}

/// The text with `\n` for all that ends a line for kubectl, and without joined files' marks.
fn with_plain_line_breaks(mut text: Cow<str>) -> Cow<str> {
    if text.is_ascii() {
        return text;
    }
    for other in ["\u{85}", "\u{2028}", "\u{2029}", "\n\u{feff}"] {
        if text.contains(other) {
            text = text.replace(other, "\n").into();
        }
    }
    text
}

/// The objects of a JSON stream. They may follow each other directly, which is no YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while text[start..].trim_start().starts_with('{') {
        stream.next()?.ok()?;
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    text[start..].trim().is_empty().then_some(parts)
}

/// The error for a template's action, which a parser notices at its line or a few lines on.
fn blame_template(error: Error, text: &str) -> Error {
    const LINES_BACK: usize = 3;
    let before =
        (1..).zip(text.lines()).take(error.line).skip(error.line.saturating_sub(LINES_BACK));
    let mut actions = before.filter(|&(number, line)| {
        let line = line.trim_start();
        line.starts_with("{{") || number == error.line && line.contains("{{") && line.contains("}}")
    });
    let action = actions.next();
    action.map_or(error, |(line, _)| Error { line, cause: UNRENDERED.into() })
}

/// The error for a tab in the indentation, where the parser names the value before it.
fn blame_tab(error: Error, text: &str) -> Error {
    let mut lines = (1..).zip(text.lines()).skip(error.line.saturating_sub(1));
    match lines.find(|(_, line)| line.trim_start_matches(' ').starts_with('\t')) {
        Some((line, _)) if error.cause.ends_with("found a tab") => {
            Error { line, cause: "it is indented with a tab: use spaces".into() }
        }
        _ => error,
    }
}
