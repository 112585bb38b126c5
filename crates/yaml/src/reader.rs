//! Builds trees from the parser's events, within the limits.

use std::borrow::Cow;
use std::collections::BTreeMap;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use crate::{Entry, Error, MAX_ALIAS_BYTES, MAX_NESTING, MAX_VALUES, Node, Value, scalar};

/// Reads the texts of one input, which share its limit on aliases.
#[derive(Default)]
pub struct Reader {
    hands_out_items: bool,
    alias_bytes: usize,
}

impl Reader {
    /// Hands out each of a document's `items` that has a `kind` as soon as it is read, and leaves
    /// it out of the document. So a cluster's dump is never in memory as one tree.
    pub fn of_objects() -> Self {
        Self { hands_out_items: true, ..Self::default() }
    }

    /// Calls `found` with each document. `text` begins at `first_line` of its input.
    pub fn read<'a>(
        &mut self,
        text: &'a str,
        first_line: usize,
        found: &mut dyn FnMut(Node<'a>),
    ) -> Result<(), Error> {
        let mut builder = Builder {
            parser: Parser::new_from_str(text),
            reader: self,
            found,
            lines_before: first_line - 1,
            anchors: BTreeMap::new(),
            values: 0,
            bytes: 0,
            deepest: 0,
        };
        loop {
            match builder.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(()),
                (Event::StreamStart { .. } | Event::DocumentStart { .. }, _) => {}
                (Event::DocumentEnd { .. }, _) => builder.anchors.clear(),
                (event, line) => {
                    builder.values = 0;
                    let document = builder.node(event, line, 0, false)?;
                    (builder.found)(document);
                }
            }
        }
    }
}

struct Builder<'a, 'r> {
    parser: Parser<'a, StrInput<'a>>,
    reader: &'r mut Reader,
    found: &'r mut dyn FnMut(Node<'a>),
    lines_before: usize,
    anchors: BTreeMap<usize, Anchored<'a>>,
    /// How many are held in memory.
    values: usize,
    /// About how long all that was read is, with its aliases written out.
    bytes: usize,
    deepest: usize,
}

struct Anchored<'a> {
    value: Value<'a>,
    bytes: usize,
    levels: usize,
}

/// What indentation and punctuation add to a value.
const BYTES_AROUND_A_VALUE: usize = 8;

fn error<T>(line: usize, cause: impl Into<String>) -> Result<T, Error> {
    Err(Error { line, cause: cause.into() })
}

impl<'a> Builder<'a, '_> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.lines_before + span.start.line())),
            Some(Err(wrong)) => error(self.lines_before + wrong.marker().line(), wrong.info()),
            None => error(self.lines_before + 1, "the text ends too early"),
        }
    }

    fn reach(&mut self, depth: usize, line: usize) -> Result<(), Error> {
        if depth > MAX_NESTING {
            return error(line, format!("it is past the limit of {MAX_NESTING} levels of nesting"));
        }
        self.deepest = self.deepest.max(depth);
        Ok(())
    }

    fn hold(&mut self, values: usize, line: usize) -> Result<(), Error> {
        self.values += values;
        if self.values > MAX_VALUES {
            let cause = format!("it is past the limit of {MAX_VALUES} values in one object");
            return error(line, cause);
        }
        Ok(())
    }

    /// `depth` is the number of collections around it.
    fn node(
        &mut self,
        event: Event<'a>,
        line: usize,
        depth: usize,
        lists_objects: bool,
    ) -> Result<Node<'a>, Error> {
        self.hold(1, line)?;
        let (anchor, bytes_before) = (event.anchor_id(), self.bytes);
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.bytes += BYTES_AROUND_A_VALUE;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.bytes += value.len();
                scalar(value, style, tag.as_deref())
            }
            Event::SequenceStart { .. } => self.list(line, depth + 1, lists_objects)?,
            Event::MappingStart { .. } => self.map(line, depth + 1)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, line, depth)?,
            _ => return error(line, "a value is missing"),
        };
        if let Some(anchor) = anchor {
            let (bytes, levels) = (self.bytes - bytes_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { value: value.clone(), bytes, levels });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Node { line, value })
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Value<'a>, Error> {
        let Some(Anchored { value, bytes, levels }) = self.anchors.get(&anchor) else {
            return error(line, "an alias stands inside its own anchor");
        };
        self.bytes += bytes;
        self.reader.alias_bytes += bytes;
        if self.reader.alias_bytes > MAX_ALIAS_BYTES {
            let limit = MAX_ALIAS_BYTES >> 20;
            return error(line, format!("its aliases expand past the limit of {limit} MiB"));
        }
        let value = value.clone();
        self.reach(depth + levels, line)?;
        Ok(value)
    }

    fn list(&mut self, line: usize, depth: usize, of_objects: bool) -> Result<Value<'a>, Error> {
        self.reach(depth, line)?;
        let mut items = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(Value::List(items.into()));
            }
            let before = (self.values, self.anchors.len());
            let item = self.node(event, line, depth, false)?;
            if !of_objects || item.get("kind").is_none() {
                items.push(item);
                continue;
            }
            (self.found)(item);
            // What has an anchor stays in memory.
            if self.anchors.len() == before.1 {
                self.values = before.0;
            }
        }
    }

    /// As for kubectl, the last value of a key holds, also where a merge key gives it.
    fn map(&mut self, line: usize, depth: usize) -> Result<Value<'a>, Error> {
        self.reach(depth, line)?;
        let mut entries = Vec::<Entry>::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let is_merge = is_merge_key(&event);
            let key = match self.node(event, line, depth, false)?.value {
                Value::Text(text) | Value::Number(text) => text,
                Value::Bool(truth) => truth.to_string().into(),
                _ => return error(line, "a key must be text"),
            };
            let lists_objects = self.reader.hands_out_items && depth == 1 && key == "items";
            let (event, _) = self.next()?;
            let node = self.node(event, line, depth, lists_objects)?;
            if !is_merge {
                entries.push((key, node));
                continue;
            }
            let is_list = matches!(node.value, Value::List(_));
            // Of several mappings, the first holds.
            for merged in
                if is_list { node.items() } else { std::slice::from_ref(&node) }.iter().rev()
            {
                if !matches!(merged.value, Value::Map(_)) {
                    return error(line, "<< takes a mapping, or a list of them");
                }
                self.hold(2 * merged.entries().len(), line)?;
                entries.extend_from_slice(merged.entries());
            }
        }
        if !entries.is_sorted_by(|first, second| first.0 < second.0) {
            entries.reverse();
            entries.sort_by(|first, second| first.0.cmp(&second.0));
            entries.dedup_by(|second, first| first.0 == second.0);
        }
        Ok(Value::Map(entries.into()))
    }
}

fn standard_name(tag: &Tag) -> Option<Cow<'_, str>> {
    tag.suffix_in_namespace("tag:yaml.org,2002:")
}

fn is_merge_key(event: &Event) -> bool {
    let is_merge =
        |tag: &Tag| standard_name(tag).is_some_and(|name| name == "merge") || tag.original() == "!";
    event.scalar().is_some_and(|(text, style)| {
        text == "<<" && event.tag().map_or(matches!(style, ScalarStyle::Plain { .. }), is_merge)
    })
}

fn scalar<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Value<'a> {
    match tag.and_then(standard_name).as_deref() {
        Some("bool" | "int" | "float" | "null") => scalar::resolve(text),
        Some("binary") => Value::Binary,
        None if tag.is_none() && matches!(style, ScalarStyle::Plain { .. }) => {
            scalar::resolve(text)
        }
        _ => Value::Text(text),
    }
}
