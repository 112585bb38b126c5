//! The grants as constant tables, and the way to find a namespace's among them.
//!
//! A grant becomes a record, a map from a key to a list of strings, since a CEL literal has one
//! type throughout. Its `allows` holds a word for each thing that needs no pattern. Its `labels` holds
//! the keys of `namespace_labels`, and `=KEY` the pattern for each.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use mountwarden_policy::manifest::follow_system_links;
use mountwarden_policy::{
    Allowance, Grant, HostPath, Keyword, Match, Mode, Policy, Profile, Sourced, quoted, timestamp,
};

use crate::Variable;
use crate::syntax::{list, names_regex, path_regex, string, strings};

pub const AUDIT: &str = "audit";
pub const BASELINE_PROFILE: &str = "baseline-profile";
pub const PRIVILEGED_PROFILE: &str = "privileged-profile";
pub const PRIVILEGED: &str = "privileged";
pub const FUSE: &str = "fuse";
pub const OWN_VOLUMES: &str = "own-volumes";
/// Before the name of one of the node's limits, it makes the key for the most that is allowed.
pub const LIMIT_PREFIX: &str = "most ";

/// An expression may have 100,000 characters.
const MAX_PART_CHARS: usize = 90_000;

#[derive(Default)]
pub struct Tables {
    /// Grants that differ only in name and namespace share one.
    records: Vec<String>,
    /// Places in `records`, by a namespace's name, by `START*` or by `*END`.
    index: BTreeMap<String, BTreeSet<usize>>,
}

impl Tables {
    pub fn of(policy: &Policy) -> Result<Self> {
        let (mut tables, mut places) = (Self::default(), BTreeMap::new());
        for Sourced { value: grant, origin } in &policy.grants {
            for pattern in grant.matches.namespace_patterns() {
                let key = index_key(pattern);
                let record = record(grant, (key != pattern).then_some(pattern));
                ensure!(
                    record.len() <= MAX_PART_CHARS,
                    "{origin}: grant {} takes {} characters of CEL, and one expression holds \
                     {MAX_PART_CHARS}: divide it into several grants",
                    quoted(&grant.name),
                    record.len()
                );
                let place = *places.entry(record).or_insert_with_key(|record| {
                    tables.records.push(record.clone());
                    tables.records.len() - 1
                });
                tables.index.entry(key).or_default().insert(place);
            }
        }
        Ok(tables)
    }

    /// The tables, and last `namespaceGrants`: the records for the request's namespace.
    pub fn variables(&self) -> Vec<Variable> {
        let entries = self.index.iter().flat_map(|(key, places)| {
            // A key with more places than this fills its part, and goes on in the next.
            let places = Vec::from_iter(places);
            let chunks = places.chunks(MAX_PART_CHARS / 10);
            Vec::from_iter(chunks.map(|places| (key, format!("{}: {places:?}", string(key)))))
        });
        let records = self.records.iter().map(|record| (record, record.clone()));
        let records = parts("records", records, ['[', ']']);
        let index = parts("index", entries, ['{', '}']);

        let sum = |parts: &[Variable], each: &str| {
            let terms = parts.iter().map(|part| format!("variables.{}{each}", part.name));
            Vec::from_iter(terms).join(" + ")
        };
        let (all, places) = (sum(&records, ""), sum(&index, "[?key].orValue([])"));
        let found = self.keys().map(|key| format!("[{key}].map(key, {places})[0]"));
        let found = Vec::from_iter(found).join(" +\n  ");
        let lookup = match self.records.is_empty() {
            true => "[]".into(),
            false => format!(
                "({found})\n\
                 .map(place, ({all})[place])\n\
                 .filter(g, !has(g.namespaces) || request.namespace.matches(g.namespaces[0]))\n\
                 .filter(g, !has(g.labels) || g.labels.all(key,\n  \
                 namespaceObject != null && has(namespaceObject.metadata.labels) &&\n  \
                 key in namespaceObject.metadata.labels &&\n  \
                 namespaceObject.metadata.labels[key].matches(g['=' + key][0])))"
            ),
        };
        records.into_iter().chain(index).chain([Variable::new("namespaceGrants", lookup)]).collect()
    }

    /// An expression for each key under which the index could hold the request's namespace.
    fn keys(&self) -> impl Iterator<Item = String> {
        let name = "request.namespace";
        let shapes = BTreeSet::from_iter(self.index.keys().map(|key| {
            let length = key.chars().count() - 1;
            match (key.starts_with('*'), key.ends_with('*')) {
                (false, false) => name.to_owned(),
                (true, true) => "'*'".into(),
                (false, true) => {
                    format!("size({name}) < {length} ? '' : {name}.substring(0, {length}) + '*'")
                }
                (true, false) => format!(
                    "size({name}) < {length} ? '' : '*' + {name}.substring(size({name}) - {length})"
                ),
            }
        }));
        shapes.into_iter()
    }
}

/// The longer of a pattern's fixed ends, so that few patterns are tried on any one namespace.
fn index_key(pattern: &str) -> String {
    /// No namespace has a longer name.
    const MAX_CHARS: usize = 63;
    match (pattern.split_once('*'), pattern.rsplit_once('*')) {
        (Some((start, _)), Some((_, end))) if start.len().max(end.len()) <= MAX_CHARS => {
            if start.len() >= end.len() { format!("{start}*") } else { format!("*{end}") }
        }
        _ if pattern.len() > MAX_CHARS => "*".into(),
        _ => pattern.into(),
    }
}

/// Literals that each fit one expression, and repeat no key.
fn parts<'a>(
    stem: &str,
    items: impl Iterator<Item = (&'a String, String)>,
    [open, close]: [char; 2],
) -> Vec<Variable> {
    let mut parts = Vec::<Vec<String>>::new();
    let (mut room, mut last_key) = (0, None);
    for (key, item) in items {
        let length = item.len() + "  ,\n".len();
        if length > room || last_key.replace(key) == Some(key) {
            parts.push(Vec::new());
            (room, last_key) = (MAX_PART_CHARS, Some(key));
        }
        room = room.saturating_sub(length);
        parts.last_mut().expect("the first item made a part").push(item);
    }
    let literal = |(number, items)| {
        let items = list(items);
        let items = &items[1..items.len() - 1];
        Variable::new(format!("{stem}{number}"), format!("{open}{items}{close}"))
    };
    parts.into_iter().enumerate().map(literal).collect()
}

/// A grant as a map. `namespace` is the pattern left to try, where the index does not settle it.
fn record(grant: &Grant, namespace: Option<&str>) -> String {
    // Every field is named, so that a new one cannot be missed.
    let Grant { name, matches, expires, allows } = grant;
    let Match { standalone: _, namespace: _, namespace_labels, pod, container, image } = matches;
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
        node_sysctls,
        fuse,
        own_volumes,
        make_writable,
        waive,
    } = allows;

    let mut words = Vec::from_iter(capabilities.iter().map(String::as_str));
    words.extend((*mode > Some(Mode::Enforce)).then_some(AUDIT));
    words.extend(profile.and_then(|profile| match profile {
        Profile::Restricted => None,
        Profile::Baseline => Some(BASELINE_PROFILE),
        Profile::Privileged => Some(PRIVILEGED_PROFILE),
    }));
    words.extend(propagation.map(Keyword::word));
    words.extend(privileged.then_some(PRIVILEGED));
    words.extend(fuse.then_some(FUSE));
    words.extend(own_volumes.then_some(OWN_VOLUMES));
    words.extend(host_namespaces.iter().map(|namespace| namespace.word()));
    words.extend(waive.iter().map(|rule| rule.word()));

    let names = |patterns: &BTreeSet<String>| (!patterns.is_empty()).then(|| names_regex(patterns));
    let any_of =
        |choices: Vec<String>| (!choices.is_empty()).then(|| format!("^(?:{})", choices.join("|")));
    let paths = |counts: fn(&HostPath) -> bool, with_files: bool| {
        let trees = host_paths.iter().filter(|open| counts(open));
        let trees = trees.map(|open| format!("{}(?:/|$)", unlinked_regex(&open.path)));
        let files = make_writable.iter().filter(|_| with_files);
        any_of(trees.chain(files.map(|file| format!("{}$", unlinked_regex(file)))).collect())
    };
    let fields = [
        ("namespaces", namespace.map(|pattern| names_regex([pattern]))),
        ("pods", names(pod)),
        ("containers", names(container)),
        ("images", names(image)),
        ("sysctls", names(sysctls)),
        ("devices", any_of(devices.iter().map(|it| format!("{}$", path_regex(it))).collect())),
        ("reads", paths(|open| !open.write, false)),
        ("writes", paths(|open| open.write, true)),
        ("owns", paths(|open| open.make_writable, true)),
        ("expires", expires.map(timestamp)),
        ("name", expires.map(|_| quoted(name))),
    ];
    let fields =
        fields.into_iter().filter_map(|(key, value)| Some((key.into(), strings([value?]))));
    let keys =
        (!namespace_labels.is_empty()).then(|| ("labels".into(), strings(namespace_labels.keys())));
    let values = namespace_labels
        .iter()
        .map(|(key, values)| (format!("={key}"), strings([names_regex(values)])));
    let limits = node_sysctls.iter();
    let limits =
        limits.map(|(name, most)| (format!("{LIMIT_PREFIX}{name}"), strings([most.to_string()])));
    // An empty list has no type, and working one out is slow in a large literal.
    let words = if words.is_empty() { vec![""] } else { words };
    let fields = [("allows".into(), strings(words))]
        .into_iter()
        .chain(fields)
        .chain(keys)
        .chain(values)
        .chain(limits);
    let entries = fields.map(|(key, list): (String, _)| format!("{}: {list}", string(key)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

fn unlinked_regex(pattern: &str) -> String {
    path_regex(&follow_system_links(pattern.as_ref()).to_string_lossy())
}
