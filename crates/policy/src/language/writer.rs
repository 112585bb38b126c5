//! Writes grants and unions as the TOML that reads back as the same.

use std::collections::BTreeSet;

use crate::Keyword;
use crate::model::{Allowance, Grant, HostPath, Match, Union, timestamp};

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

fn strings(texts: &BTreeSet<String>) -> Option<String> {
    array(texts.iter().map(|text| string(text)))
}

fn word(keyword: impl Keyword) -> String {
    string(keyword.word())
}

fn flag(set: bool) -> Option<String> {
    set.then(|| "true".into())
}

fn assignments<const N: usize>(values: [(&str, Option<String>); N]) -> Vec<String> {
    values.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
}

/// One `key = value` for each thing that it adds.
pub fn allowance(allows: &Allowance) -> Vec<String> {
    // Every field is named, here and below, so that a new one cannot be missed.
    let Allowance {
        mode,
        profile,
        propagation,
        privileged,
        capabilities,
        host_namespaces,
        host_paths,
        devices,
        sysctls,
        fuse,
        make_writable,
        waive,
    } = allows;
    let host_paths = host_paths.iter().map(|HostPath { path, write, make_writable }| {
        let access = match (make_writable, write) {
            (true, _) => ", make_writable = true",
            (false, true) => ", write = true",
            (false, false) => "",
        };
        format!("{{ path = {}{access} }}", string(path))
    });
    assignments([
        ("mode", mode.map(word)),
        ("profile", profile.map(word)),
        ("propagation", propagation.map(word)),
        ("privileged", flag(*privileged)),
        ("capabilities", strings(capabilities)),
        ("host_namespaces", array(host_namespaces.iter().copied().map(word))),
        ("host_paths", array(host_paths)),
        ("devices", strings(devices)),
        ("sysctls", strings(sysctls)),
        ("fuse", flag(*fuse)),
        ("make_writable", strings(make_writable)),
        ("waive", array(waive.iter().copied().map(word))),
    ])
}

pub fn selector(matches: &Match) -> String {
    let Match { standalone, namespace, namespace_labels, pod, container, image } = matches;
    let patterns = |set: &BTreeSet<String>| match set.first() {
        Some(only) if set.len() == 1 => Some(string(only)),
        _ => strings(set),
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
        ("strategy", Some(word(*strategy))),
        ("collect", flag(*collect)),
    ]);
    format!("[[union]]\n{}\n", lines.join("\n"))
}
