//! YAML and JSON, read as kubectl reads them, into trees that know their lines.

mod reader;
mod scalar;

use std::borrow::Cow;
use std::rc::Rc;

use derive_more::Display;
pub use reader::Reader;

pub const MAX_NESTING: usize = 200;
/// In one document, or in one item of a list of objects.
pub const MAX_VALUES: usize = 2_000_000;
/// How much longer an input would be with its aliases written out.
pub const MAX_ALIAS_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// From 1. A mapping's value has its key's.
    pub line: usize,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// As it is spelled.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// Tagged `!!binary`, and not decoded.
    Binary,
    List(Rc<[Node<'a>]>),
    /// Sorted by key, with each key once.
    Map(Rc<[Entry<'a>]>),
}

pub type Entry<'a> = (Cow<'a, str>, Node<'a>);

impl<'a> Node<'a> {
    /// Empty unless it is a mapping.
    pub fn entries(&self) -> &[Entry<'a>] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Empty unless it is a list.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Value::Number(spelled) = &self.value { scalar::integer(spelled) } else { None }
    }
}

#[derive(Debug, Display)]
#[display("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

impl std::error::Error for Error {}

/// Only the first document, which is null where there is none.
pub fn first_document(text: &str) -> Result<Node<'_>, Error> {
    let mut first = None;
    Reader::default().read(text, 1, &mut |document| _ = first.get_or_insert(document))?;
    Ok(first.unwrap_or(Node { line: 1, value: Value::Null }))
}
