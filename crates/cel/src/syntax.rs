//! CEL's literals and regular expressions. An admin's text gets into an expression only here.

use mountwarden_policy::NAMESPACE_PLACEHOLDER;

/// A string literal, in printable ASCII.
pub fn string(text: impl AsRef<str>) -> String {
    let mut literal = String::from('\'');
    for character in text.as_ref().chars() {
        match character {
            '\'' | '\\' => literal.extend(['\\', character]),
            ' '..='~' => literal.push(character),
            _ => literal.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    literal + "'"
}

pub fn strings(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(texts.into_iter().map(string)).join(", "))
}

/// A list with an item on each line.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let lines = items.into_iter().map(|item| format!("  {}", item.replace('\n', "\n  ")));
    format!("[\n{}\n]", Vec::from_iter(lines).join(",\n"))
}

/// `body`, in which `name` stands for `value`. The API server's CEL has no other way to say so.
pub fn with(name: &str, value: &str, body: &str) -> String {
    format!("[{value}].map({name}, {body})[0]")
}

/// The first `count` items of a list.
pub fn first(count: usize, list: &str) -> String {
    let places = Vec::from_iter(0..count);
    with("all", list, &format!("{places:?}.filter(n, n < size(all)).map(n, all[n])"))
}

/// A regular expression for the names that fit one of the policy's patterns.
pub fn names_regex(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let choices =
        Vec::from_iter(patterns.into_iter().map(|pattern| wildcards(pattern.as_ref(), ".*")));
    format!("(?s)^(?:{})$", choices.join("|"))
}

/// An unanchored regular expression for a clean path's pattern. `{namespace}` stays in it.
pub fn path_regex(pattern: &str) -> String {
    let name = |name: &str| match name {
        "*" => "/[^/]+".to_owned(),
        _ => {
            let pieces = name.split(NAMESPACE_PLACEHOLDER).map(|piece| wildcards(piece, "[^/]*"));
            format!("/{}", Vec::from_iter(pieces).join(NAMESPACE_PLACEHOLDER))
        }
    };
    pattern.split('/').filter(|name| !name.is_empty()).map(name).collect()
}

fn wildcards(pattern: &str, star: &str) -> String {
    let mut regex = String::new();
    for character in pattern.chars() {
        match character {
            '*' => regex.push_str(star),
            _ if r"\.+?()|[]{}^$".contains(character) => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    regex
}
