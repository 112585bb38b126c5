//! Reads TOML as people type it, and says where and why when it cannot.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::{Component, Path};

use derive_more::Display;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Keyword, Origin, Sourced, listed, printable, quoted};

pub const MAX_FILE_BYTES: usize = 1 << 20;

/// One file's name and content.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Source {
    /// Whether it has nothing but white space, not even a comment.
    pub fn is_blank(&self) -> bool {
        self.without_byte_order_mark().trim_ascii().is_empty()
    }

    fn without_byte_order_mark(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }
}

#[derive(Clone, Debug, Display, PartialEq, serde::Serialize)]
#[display("{origin}: {}", printable(message))]
pub struct Problem {
    #[serde(flatten)]
    pub origin: Origin,
    pub message: String,
}

impl Problem {
    /// A problem with a file as a whole.
    pub fn in_file(file: &str, message: impl Into<String>) -> Self {
        Self { origin: Origin { file: file.to_owned(), line: 1 }, message: message.into() }
    }
}

impl std::error::Error for Problem {}

pub(crate) type Read<T> = Result<T, Problem>;

pub(crate) struct Document<'a> {
    name: &'a str,
    line_ends: Vec<usize>,
    root: Spanned<DeValue<'a>>,
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a Source) -> Read<Self> {
        let Source { name, bytes } = source;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Problem::in_file(name, "the file is over 1 MiB; split it into drop-ins"));
        }
        let bytes = source.without_byte_order_mark();
        let line_ends = (0..bytes.len()).filter(|&at| bytes[at] == b'\n').collect();
        let root = Spanned::new(0..0, DeValue::Boolean(false));
        let mut document = Self { name, line_ends, root };
        let text = std::str::from_utf8(bytes).map_err(|error| {
            document.problem(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8")
        })?;
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let hint = syntax_hint(text.lines().nth(document.origin(at).line - 1).unwrap_or(""));
            document.problem(at, format!("{}{hint}", error.message()))
        })?;
        document.root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        Ok(document)
    }

    pub fn root(&self) -> Value<'_> {
        Value { document: self, key: "the file", item: &self.root }
    }

    fn origin(&self, offset: usize) -> Origin {
        let line = self.line_ends.partition_point(|&end| end < offset) + 1;
        Origin { file: self.name.to_owned(), line }
    }

    fn problem(&self, offset: usize, message: impl Into<String>) -> Problem {
        Problem { origin: self.origin(offset), message: message.into() }
    }
}

fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        " (the line has typographic quotes; use plain ones)"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        " (the line has a no-break or invisible space; use a plain one)"
    } else if line.contains('\0') {
        " (the file looks like UTF-16 or another encoding; save it as UTF-8)"
    } else if line.starts_with("```") {
        " (the line is a Markdown fence; remove it)"
    } else if line.contains(':') && !line.contains(['=', '"', '\'', '#']) {
        " (the line looks like YAML; write key = \"value\")"
    } else {
        ""
    }
}

/// "; did you mean ...?" for the candidate closest to `word`, else all of them.
pub(crate) fn suggestion(word: &str, candidates: &[&str]) -> String {
    if !word.is_ascii() {
        return format!("; it has a letter outside ASCII, unlike: {}", listed(candidates));
    }
    let word = crate::shortened(word, 64).to_lowercase();
    let closeness = |candidate: &&&str| {
        (strsim::jaro_winkler(&word, &candidate.to_lowercase()) * 1000.0) as u32
    };
    match candidates.iter().max_by_key(closeness) {
        Some(nearest) if closeness(&nearest) >= 750 => format!("; did you mean \"{nearest}\"?"),
        Some(nearest) => format!("; the nearest is \"{nearest}\", of: {}", listed(candidates)),
        None => String::new(),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    document: &'a Document<'a>,
    key: &'a str,
    item: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn raw(self) -> &'a DeValue<'a> {
        self.item.get_ref()
    }

    pub fn sourced<T>(self, value: T) -> Sourced<T> {
        Sourced { value, origin: self.document.origin(self.item.span().start) }
    }

    pub fn problem<T>(self, message: impl fmt::Display) -> Read<T> {
        Err(self.document.problem(self.item.span().start, format!("{}: {message}", self.key)))
    }

    pub fn expected<T>(self, wanted: &str) -> Read<T> {
        self.problem(format!("expected {wanted}, found a value of type {}", self.raw().type_str()))
    }

    pub fn text(self) -> Read<&'a str> {
        match self.raw() {
            DeValue::String(text) if text.trim().is_empty() => self.problem("the text is empty"),
            DeValue::String(text) => Ok(text.trim()),
            _ => self.expected("text in quotes"),
        }
    }

    pub fn flag(self) -> Read<bool> {
        match self.raw() {
            DeValue::Boolean(flag) => Ok(*flag),
            _ => self.expected("true or false, without quotes"),
        }
    }

    pub fn count(self) -> Read<u64> {
        match self.raw() {
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .or_else(|_| self.problem("expected a number that is not negative")),
            _ => self.expected("a whole number, without quotes"),
        }
    }

    /// A keyword. Case, `-` and `_` do not matter, so Kubernetes' `HostToContainer` is one too.
    pub fn keyword<K: Keyword>(self) -> Read<K> {
        let fold = |word: &str| word.to_lowercase().replace(['-', '_'], "");
        let typed = self.text()?;
        K::ALL.iter().copied().find(|known| fold(known.word()) == fold(typed)).map_or_else(
            || self.unknown(typed, &K::ALL.iter().map(|known| known.word()).collect::<Vec<_>>()),
            Ok,
        )
    }

    pub fn unknown<T>(self, typed: &str, known: &[&str]) -> Read<T> {
        self.problem(format!("unknown value {}{}", quoted(typed), suggestion(typed, known)))
    }

    /// An absolute path, without spare slashes.
    pub fn path(self) -> Read<String> {
        let typed = self.text()?;
        let path = Path::new(typed);
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return self.problem(format!("{} must start with / and have no ..", quoted(typed)));
        }
        Ok(crate::clean(path).to_string_lossy().into_owned())
    }

    /// A list, or one value where a list goes.
    pub fn items(self) -> Vec<Self> {
        match self.raw() {
            DeValue::Array(items) => items.iter().map(|item| Self { item, ..self }).collect(),
            _ => vec![self],
        }
    }

    pub fn set<T: Ord>(self, read: impl Fn(Self) -> Read<T>) -> Read<BTreeSet<T>> {
        self.items().into_iter().map(read).collect()
    }

    /// A table's entries, whatever their keys.
    pub fn entries(self) -> Read<Vec<(&'a str, Range<usize>, Self)>> {
        let DeValue::Table(table) = self.raw() else { return self.expected("a table") };
        let entry = |(key, item): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| {
            (key.get_ref().as_ref(), key.span(), Self { key: key.get_ref(), item, ..self })
        };
        Ok(table.iter().map(entry).collect())
    }

    /// A table that has no key but the `known` ones.
    pub fn table(self, known: &[&str]) -> Read<Table<'a>> {
        let entries = self.entries()?;
        let unknown = entries.iter().filter(|(key, ..)| !known.contains(key));
        match unknown.min_by_key(|(_, span, _)| span.start) {
            Some((key, span, _)) => Err(self.document.problem(
                span.start,
                format!("unknown key {} in {}{}", quoted(key), self.key, suggestion(key, known)),
            )),
            None => {
                Ok(Table { whole: self, values: entries.iter().map(|entry| entry.2).collect() })
            }
        }
    }
}

pub(crate) struct Table<'a> {
    whole: Value<'a>,
    values: Vec<Value<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.values.iter().copied().find(|value| value.key == key)
    }

    pub fn required(&self, key: &str) -> Read<Value<'a>> {
        self.get(key).map_or_else(|| self.whole.problem(format!("\"{key}\" is missing")), Ok)
    }

    pub fn optional<T>(&self, key: &str, read: impl Fn(Value<'a>) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn sourced<T>(
        &self,
        key: &str,
        read: fn(Value<'a>) -> Read<T>,
    ) -> Read<Option<Sourced<T>>> {
        self.optional(key, |value| Ok(value.sourced(read(value)?)))
    }

    pub fn or<T>(&self, key: &str, read: impl Fn(Value<'a>) -> Read<T>, default: T) -> Read<T> {
        self.get(key).map_or(Ok(default), read)
    }

    pub fn flag(&self, key: &str) -> Read<bool> {
        self.or(key, Value::flag, false)
    }

    pub fn set<T: Ord>(&self, key: &str, read: impl Fn(Value<'a>) -> Read<T>) -> Read<BTreeSet<T>> {
        self.get(key).map_or(Ok(BTreeSet::new()), |value| value.set(read))
    }

    /// Accepts a file without `version`, or with the one that this release reads.
    pub fn check_version(&self) -> Read<()> {
        match self.get("version") {
            Some(version) if version.count()? != 1 => {
                version.problem("this release of mountwarden reads version 1")
            }
            _ => Ok(()),
        }
    }
}
