//! Writes grants and unions as the TOML that reads back as the same.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::file::GRANT_KEYS;
use crate::{Allowance, Grant, Keyword, Match, Union, timestamp};

/// A TOML string in printable ASCII, so that it is also safe on a terminal.
pub fn string(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08X}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn array(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| format!("[{}]", items.join(", ")))
}

fn flag(set: bool) -> Option<String> {
    set.then(|| "true".into())
}

fn assignments<'a>(values: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<String> {
    values.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
}

/// The TOML for one of an allowance's values, unless it adds nothing.
fn value(json: &Value) -> Option<String> {
    match json {
        Value::Null => None,
        Value::Bool(set) => flag(*set),
        Value::Number(number) => Some(number.to_string()),
        Value::String(text) => Some(string(text)),
        Value::Array(items) => array(items.iter().filter_map(value)),
        Value::Object(limits) if !limits.contains_key("path") => {
            let parts = limits.iter().map(|(name, most)| format!("{} = {most}", string(name)));
            (!limits.is_empty()).then(|| format!("{{ {} }}", Vec::from_iter(parts).join(", ")))
        }
        Value::Object(_) => {
            // A host path's `make_writable` implies `write`.
            let access = if json["make_writable"] == true { "make_writable" } else { "write" };
            let parts = assignments(["path", access].map(|key| (key, value(&json[key]))));
            Some(format!("{{ {} }}", parts.join(", ")))
        }
    }
}

/// One `key = value` for each thing that it adds, in the order of the parser's keys.
pub fn allowance(allows: &Allowance) -> Vec<String> {
    let allows = json!(allows);
    assignments(GRANT_KEYS.iter().map(|&key| (key, value(&allows[key]))))
}

pub fn selector(matches: &Match) -> String {
    let Match { standalone, namespace, namespace_labels, pod, container, image } = matches;
    let patterns = |set: &BTreeSet<String>| match set.first() {
        Some(only) if set.len() == 1 => Some(string(only)),
        _ => array(set.iter().map(|text| string(text))),
    };
    let label =
        |(key, values): (&String, _)| Some(format!("{} = {}", string(key), patterns(values)?));
    let labels = Vec::from_iter(namespace_labels.iter().filter_map(label)).join(", ");
    let parts = assignments([
        ("standalone", flag(*standalone)),
        ("namespace", patterns(namespace)),
        ("namespace_labels", (!labels.is_empty()).then(|| format!("{{ {labels} }}"))),
        ("pod", patterns(pod)),
        ("container", patterns(container)),
        ("image", patterns(image)),
    ]);
    format!("{{ {} }}", parts.join(", "))
}

pub fn grant(Grant { name, matches, expires, allows }: &Grant) -> String {
    let mut lines = assignments([
        ("name", Some(string(name))),
        ("match", Some(selector(matches))),
        ("expires", expires.map(timestamp)),
    ]);
    lines.extend(allowance(allows));
    format!("[[grant]]\n{}\n", lines.join("\n"))
}

pub fn union(Union { path, matches, strategy, collect }: &Union) -> String {
    let lines = assignments([
        ("path", Some(string(&path.to_string_lossy()))),
        ("match", matches.as_ref().map(selector)),
        ("strategy", Some(string(strategy.word()))),
        ("collect", flag(*collect)),
    ]);
    format!("[[union]]\n{}\n", lines.join("\n"))
}
