//! The grammar of one policy file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use toml::de::DeValue;
use toml_datetime::{Datetime, Offset};

use crate::reader::{Document, Read, Source, Table, Value};
use crate::sysctl::NODE_LIMITS;
use crate::{
    Allowance, Grant, HostPath, Match, Mode, NAMESPACE_PLACEHOLDER, Profile, Propagation, Rule,
    Sourced, Strategy, Union, capability, dotted, listed, quoted,
};

pub const FILE_KEYS: &[&str] = &["version", "builtin", "defaults", "grant", "union"];
pub const DEFAULTS_KEYS: &[&str] = &["mode", "profile", "propagation", "union_paths"];
pub const MATCH_KEYS: &[&str] =
    &["namespace", "namespace_labels", "pod", "container", "image", "standalone"];
pub const HOST_PATH_KEYS: &[&str] = &["path", "write", "make_writable"];
pub const UNION_KEYS: &[&str] = &["path", "match", "strategy", "collect"];
#[rustfmt::skip]
pub const GRANT_KEYS: &[&str] = &[
    "name", "match", "expires", "mode", "profile", "propagation", "privileged", "capabilities",
    "host_namespaces", "host_paths", "devices", "sysctls", "node_sysctls", "fuse", "own_volumes",
    "make_writable", "waive",
];

#[derive(Default)]
pub(super) struct File {
    pub builtin: Option<Sourced<bool>>,
    pub mode: Option<Sourced<Mode>>,
    pub profile: Option<Sourced<Profile>>,
    pub propagation: Option<Sourced<Propagation>>,
    pub union_paths: Option<Sourced<bool>>,
    pub grants: Vec<Sourced<Grant>>,
    pub unions: Vec<Sourced<Union>>,
}

impl File {
    pub fn parse(source: &Source) -> Read<Self> {
        let document = Document::parse(source)?;
        let top = document.root().table(FILE_KEYS)?;
        top.check_version()?;
        let mut file = Self {
            builtin: top.sourced("builtin", Value::flag)?,
            grants: sections(&top, "grant", grant)?,
            unions: sections(&top, "union", union)?,
            ..Self::default()
        };
        if let Some(defaults) = top.optional("defaults", |value| value.table(DEFAULTS_KEYS))? {
            file.mode = defaults.sourced("mode", Value::keyword)?;
            file.profile = defaults.sourced("profile", Value::keyword)?;
            file.propagation = defaults.sourced("propagation", Value::keyword)?;
            file.union_paths = defaults.sourced("union_paths", Value::flag)?;
        }
        Ok(file)
    }
}

fn sections<T>(top: &Table, key: &str, read: fn(Value) -> Read<T>) -> Read<Vec<Sourced<T>>> {
    let sections = top.get(key).map(Value::items).unwrap_or_default();
    sections.into_iter().map(|section| Ok(section.sourced(read(section)?))).collect()
}

fn grant(value: Value) -> Read<Grant> {
    let table = value.table(GRANT_KEYS)?;
    let name = table.required("name")?.text()?.to_owned();
    let matches = selector(table.required("match")?)?;
    if !matches.standalone && matches.namespace.is_empty() && matches.namespace_labels.is_empty() {
        return table.required("match")?.problem(
            "a grant needs namespace, namespace_labels or standalone = true, since tenants choose \
             their own pod, container and image names",
        );
    }
    let allows = Allowance {
        mode: table.optional("mode", Value::keyword)?,
        profile: table.optional("profile", Value::keyword)?,
        propagation: table.optional("propagation", Value::keyword)?,
        privileged: table.flag("privileged")?,
        capabilities: table.set("capabilities", capability_name)?,
        host_namespaces: table.set("host_namespaces", Value::keyword)?,
        host_paths: table.set("host_paths", host_path)?,
        devices: table.set("devices", file_pattern)?,
        sysctls: table.set("sysctls", |name| Ok(dotted(&name_pattern(name)?)))?,
        node_sysctls: table.or("node_sysctls", |it| node_limits(it, ""), BTreeMap::new())?,
        fuse: table.flag("fuse")?,
        own_volumes: table.flag("own_volumes")?,
        make_writable: table.set("make_writable", file_pattern)?,
        waive: table.set("waive", waivable_rule)?,
    };
    Ok(Grant { name, matches, expires: table.optional("expires", instant)?, allows })
}

fn union(value: Value) -> Read<Union> {
    let table = value.table(UNION_KEYS)?;
    let path = table.required("path")?.path()?;
    if path == "/" || path.contains('*') {
        return table.required("path")?.problem("a union needs one directory, and not /");
    }
    Ok(Union {
        path: path.into(),
        matches: table.optional("match", selector)?,
        strategy: table.or("strategy", Value::keyword, Strategy::Auto)?,
        collect: table.flag("collect")?,
    })
}

fn selector(value: Value) -> Read<Match> {
    let table = value.table(MATCH_KEYS)?;
    let patterns = |key| table.or(key, |list| one_or_more(list, name_pattern), BTreeSet::new());
    let matches = Match {
        standalone: table.flag("standalone")?,
        namespace: patterns("namespace")?,
        namespace_labels: table.or("namespace_labels", labels, BTreeMap::new())?,
        pod: patterns("pod")?,
        container: patterns("container")?,
        image: patterns("image")?,
    };
    if matches.standalone && matches != (Match { standalone: true, ..Match::default() }) {
        return value.problem(
            "a standalone container's spec names no namespace, pod, container or image; \
             put standalone = true in a section of its own",
        );
    }
    Ok(matches)
}

fn one_or_more(list: Value, read: fn(Value) -> Read<String>) -> Read<BTreeSet<String>> {
    if list.items().is_empty() {
        return list
            .problem("an empty list could mean all or none; write \"*\" or remove the section");
    }
    list.set(read)
}

fn labels(table: Value) -> Read<BTreeMap<String, BTreeSet<String>>> {
    if !matches!(table.raw(), DeValue::Table(entries) if !entries.is_empty()) {
        return table.problem("expected one label or more, such as { tier = \"infra\" }");
    }
    let label = |(key, _, values): (&str, _, Value)| {
        let is_in_key = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if key.is_empty() || !key.chars().all(is_in_key) {
            return table.problem(format!("{} is no label's key", quoted(key)));
        }
        Ok((key.to_owned(), one_or_more(values, label_pattern)?))
    };
    table.entries()?.into_iter().map(label).collect()
}

fn label_pattern(value: Value) -> Read<String> {
    let is_in_pattern = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
    match value.raw() {
        DeValue::Table(_) => value.problem("put a label's key in quotes if it has a dot"),
        // A label may have no value.
        DeValue::String(text) if text.is_empty() => Ok(String::new()),
        _ => match name_pattern(value)? {
            pattern if pattern.chars().all(is_in_pattern) => Ok(pattern),
            pattern => value.problem(format!("{} is no label's value", quoted(pattern))),
        },
    }
}

fn name_pattern(value: Value) -> Read<String> {
    let name = value.text()?;
    if name.contains(|c: char| c.is_whitespace() || ",;|?[{".contains(c)) {
        return value.problem(format!(
            "{} is not one name; write several as [\"a\", \"b\"], with * as the only wildcard",
            quoted(name)
        ));
    }
    Ok(name.to_owned())
}

fn capability_name(value: Value) -> Read<String> {
    let name = capability::normalise(value.text()?);
    if name == capability::ALL || capability::KNOWN.contains(&name.as_str()) {
        return Ok(name);
    }
    value.unknown(&name, &capability::KNOWN)
}

/// A name with no quotes around it is a table within a table, so `start` has the parts so far.
fn node_limits(table: Value, start: &str) -> Read<BTreeMap<String, u64>> {
    if !matches!(table.raw(), DeValue::Table(_)) {
        return table.expected("each limit with its most, as { \"vm.max_map_count\" = 1048576 }");
    }
    let mut limits = BTreeMap::new();
    for (key, _, value) in table.entries()? {
        let name = format!("{start}{}", dotted(key.trim()));
        match value.raw() {
            DeValue::Table(_) => limits.extend(node_limits(value, &format!("{name}."))?),
            _ if !NODE_LIMITS.contains(&&*name) => {
                let (name, known) = (quoted(&name), listed(NODE_LIMITS));
                return value.problem(format!("{name} cannot be granted; only these can: {known}"));
            }
            _ => drop(limits.insert(name, value.count()?.min(i64::MAX as u64))),
        }
    }
    Ok(limits)
}

fn path_pattern(value: Value) -> Read<String> {
    let path = value.path()?;
    if path.contains("**") {
        return value.problem("** has no meaning here: * stops at a slash");
    }
    if [",/", " /", ":/"].iter().any(|joint| path.contains(joint)) {
        let path = quoted(path);
        return value.problem(format!("{path} is not one path; write several as [\"/a\", \"/b\"]"));
    }
    if path.ends_with(":ro") || path.ends_with(":rw") {
        return value.problem("a path takes no :ro or :rw; a host path has write = true for that");
    }
    if path.replace(NAMESPACE_PLACEHOLDER, "").contains(['{', '}']) {
        return value.problem(format!("the only placeholder is {NAMESPACE_PLACEHOLDER}"));
    }
    Ok(path)
}

/// A pattern for a device or a log. Brackets there are a shell's habit, unlike in a directory.
fn file_pattern(value: Value) -> Read<String> {
    let path = path_pattern(value)?;
    if path.contains(['?', '[']) {
        return value.problem(format!("in {}, * is the only wildcard", quoted(path)));
    }
    Ok(path)
}

fn host_path(value: Value) -> Read<HostPath> {
    if let DeValue::String(_) = value.raw() {
        return Ok(HostPath { path: path_pattern(value)?, write: false, make_writable: false });
    }
    let table = value.table(HOST_PATH_KEYS)?;
    let make_writable = table.flag("make_writable")?;
    let write = table.or("write", Value::flag, make_writable)?;
    if make_writable && !write {
        return value.problem("make_writable implies write; remove one of them");
    }
    Ok(HostPath { path: path_pattern(table.required("path")?)?, write, make_writable })
}

fn waivable_rule(value: Value) -> Read<Rule> {
    match value.keyword()? {
        rule if Rule::waivable().contains(&rule) => Ok(rule),
        rule => value.problem(format!("{rule} is not one of {}", listed(Rule::waivable()))),
    }
}

/// Seconds since the epoch. A date means its first second, and a time without an offset is UTC.
fn instant(value: Value) -> Read<i64> {
    let datetime = match value.raw() {
        DeValue::Datetime(datetime) => Some(*datetime),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    datetime.and_then(epoch_seconds).map_or_else(
        || value.problem("expected a date with the year first: 2027-03-01 or 2027-03-01T12:00:00Z"),
        Ok,
    )
}

fn epoch_seconds(Datetime { date, time, offset }: Datetime) -> Option<i64> {
    let midnight = humantime::parse_rfc3339(&format!("{}T00:00:00Z", date?)).ok()?;
    let midnight = i64::try_from(midnight.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
    let into_day = time.map_or(0, |time| {
        (i64::from(time.hour) * 60 + i64::from(time.minute)) * 60
            + i64::from(time.second.unwrap_or(0))
    });
    let east = match offset {
        Some(Offset::Custom { minutes }) => i64::from(minutes) * 60,
        _ => 0,
    };
    Some(midnight + into_day - east)
}
