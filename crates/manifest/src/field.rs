//! An object's fields, read with the types that the API server demands.

use std::fmt;

use mountwarden_policy::{printable, quoted, shortened};
use mountwarden_yaml::{Error, Node, Value};

use crate::text::UNRENDERED;

pub type Read<T> = Result<T, Error>;

/// A field of a manifest, and its line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub line: usize,
    /// As `spec.containers[0].image`.
    pub field: String,
}

/// A value, and where it was set.
pub struct Set<T> {
    pub value: T,
    pub place: Position,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// `None` where it is missing or null.
    node: Option<&'a Node<'a>>,
    /// Its own, or that of the nearest field around it.
    pub line: usize,
    parent: Option<&'a Field<'a>>,
    step: Step<'a>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node<'a>) -> Self {
        Self { node: Some(node), line: node.line, parent: None, step: Step::Key("") }
    }

    fn child(&'a self, step: Step<'a>, node: Option<&'a Node<'a>>) -> Self {
        let line = node.map_or(self.line, |node| node.line);
        let node = node.filter(|node| !matches!(node.value, Value::Null));
        Self { node, line, parent: Some(self), step }
    }

    pub fn node(&self) -> Option<&'a Node<'a>> {
        self.node
    }

    pub fn is_set(&self) -> bool {
        self.node.is_some()
    }

    pub fn place(&self) -> Position {
        Position { line: self.line, field: self.to_string() }
    }

    pub fn wrong<T>(&self, cause: impl fmt::Display) -> Read<T> {
        Err(Error { line: self.line, cause: format!("{self}: {cause}") })
    }

    fn expected<T>(&self, what: &str) -> Read<T> {
        match self.node.and_then(Node::text) {
            Some(text) if text.contains("{{") => self.wrong(UNRENDERED),
            Some(text) => self.wrong(format!("expected {what}, not the text {}", quoted(text))),
            None => self.wrong(format!("expected {what}")),
        }
    }

    pub fn entries(&'a self) -> Read<impl Iterator<Item = (&'a str, Self)>> {
        let entries = self.mapping()?.iter();
        Ok(entries.map(|(key, node)| (&**key, self.child(Step::Key(key), Some(node)))))
    }

    fn mapping(&self) -> Read<&'a [mountwarden_yaml::Entry<'a>]> {
        match self.node.map(|node| &node.value) {
            None => Ok(&[]),
            Some(Value::Map(entries)) => Ok(entries),
            Some(_) => self.expected("a mapping"),
        }
    }

    /// The field under `key`. The wrong case is an error: kubectl refuses it, others drop it.
    pub fn get(&'a self, key: &'a str) -> Read<Self> {
        let mut found = None;
        for (name, node) in self.mapping()?.iter().filter(|(it, _)| it.eq_ignore_ascii_case(key)) {
            if name != key {
                let misspelled = self.child(Step::Key(name), Some(node));
                return misspelled.wrong(format!("unknown field; did you mean {key}?"));
            }
            found = Some(node);
        }
        Ok(self.child(Step::Key(key), found))
    }

    /// Reads the field at the end of `keys`.
    pub fn at<T>(&self, keys: &[&str], read: &mut dyn FnMut(&Field) -> Read<T>) -> Read<T> {
        match keys {
            [] => read(self),
            [first, rest @ ..] => self.get(first)?.at(rest, read),
        }
    }

    pub fn items(&'a self) -> Read<impl Iterator<Item = Self>> {
        let items: &[Node] = match self.node.map(|node| &node.value) {
            None => &[],
            Some(Value::List(items)) => items,
            Some(_) => return self.expected("a list"),
        };
        Ok(items.iter().enumerate().map(|(index, node)| self.child(Step::Index(index), Some(node))))
    }

    /// Its text, which is empty where it is not set.
    pub fn text(&self) -> Read<String> {
        match self.node.map(|node| &node.value) {
            None => Ok(String::new()),
            Some(Value::Text(text)) if text.contains("{{") => self.wrong(UNRENDERED),
            // It would pass for the unknown part of a generated name.
            Some(Value::Text(text)) if text.contains('\0') => self.wrong("it holds a NUL"),
            Some(Value::Text(text)) => Ok(text.to_string()),
            Some(Value::Bool(_) | Value::Number(_)) => {
                self.expected("text: put the value in quotes")
            }
            Some(_) => self.expected("text"),
        }
    }

    pub fn flag(&self) -> Read<Option<bool>> {
        match self.node.map(|node| &node.value) {
            None => Ok(None),
            Some(Value::Bool(flag)) => Ok(Some(*flag)),
            Some(_) => self.expected("true or false"),
        }
    }

    pub fn is_true(&self) -> Read<bool> {
        Ok(self.flag()? == Some(true))
    }

    pub fn integer(&self) -> Read<Option<i64>> {
        match self.node.map(Node::integer) {
            Some(None) => self.expected("a whole number"),
            number => Ok(number.flatten()),
        }
    }

    pub fn set_to<T>(&self, value: T) -> Set<T> {
        Set { value, place: self.place() }
    }

    /// Its value with its position, if it is set.
    pub fn setting<T>(&self, read: impl FnOnce(&Self) -> Read<Option<T>>) -> Read<Option<Set<T>>> {
        let value = if self.is_set() { read(self)? } else { None };
        Ok(value.map(|value| self.set_to(value)))
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        parent.fmt(out)?;
        match self.step {
            Step::Index(index) => write!(out, "[{index}]"),
            Step::Key(key) if !key.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                write!(out, "[{}]", printable(&shortened(key, 256)))
            }
            Step::Key(key) if parent.parent.is_none() => out.write_str(key),
            Step::Key(key) => write!(out, ".{key}"),
        }
    }
}
