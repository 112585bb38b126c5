//! A TOML file that keeps its comments, order and line endings through an edit.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value as Json;
use toml_edit::{DocumentMut, InlineTable, Item, Table};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone)]
pub struct TomlFile {
    pub path: PathBuf,
    pub document: DocumentMut,
    source: String,
}

impl TomlFile {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let document = text.parse().map_err(|error: toml_edit::TomlError| {
            let before = text.as_bytes().get(..error.span().map_or(0, |span| span.start));
            let line = 1 + before.unwrap_or_default().iter().filter(|&&byte| byte == b'\n').count();
            anyhow!("{}:{line} is not valid TOML: {}", path.display(), error.message().trim())
        })?;
        Ok(Self { path: path.into(), document, source: text.into() })
    }

    pub fn item(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter().try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    /// What is at `keys`, without its formatting. `Null` if nothing is.
    pub fn get(&self, keys: &[&str]) -> Json {
        self.item(keys).map_or(Json::Null, meaning)
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>> {
        serde_json::from_value(self.get(keys))
            .with_context(|| format!("{}: {} is wrong", self.path.display(), keys.join(".")))
    }

    /// Sets a key. Makes the tables on the way, in the style of their parents.
    pub fn set(&mut self, table: &[&str], key: &str, new: impl Into<Item>) -> Result<()> {
        let not_a_table = || anyhow!("{}: {} is not a table", self.path.display(), table.join("."));
        let mut item = self.document.as_item_mut();
        for name in table {
            let is_inline = item.is_inline_table();
            let parent = item.as_table_like_mut().ok_or_else(not_a_table)?;
            let mut child = Table::new();
            child.set_implicit(true);
            child.set_dotted(parent.is_dotted());
            let child = if is_inline { InlineTable::new().into() } else { child.into() };
            item = parent.entry(name).or_insert(child);
        }
        let (table, mut new) = (item.as_table_like_mut().ok_or_else(not_a_table)?, new.into());
        if let Some(old) = table.get_mut(key) {
            if let (Some(old), Some(new)) = (old.as_value(), new.as_value_mut()) {
                *new.decor_mut() = old.decor().clone();
            }
            *old = new;
            return Ok(());
        }
        let mut key = toml_edit::Key::new(key);
        let keys = table.iter().filter(|(_, item)| item.is_value());
        let neighbour = keys.last().and_then(|(name, _)| table.key(name));
        let before = neighbour.and_then(|key| key.leaf_decor().prefix()?.as_str());
        if let Some(indent) = before.and_then(|text| text.rsplit('\n').next()) {
            key.leaf_decor_mut().set_prefix(indent);
        }
        table.entry_format(&key).or_insert(new);
        Ok(())
    }

    pub fn remove(&mut self, table: &[&str], key: &str) {
        let inner = |item, name| Item::as_table_like_mut(item)?.get_mut(name);
        let table = table.iter().copied().try_fold(self.document.as_item_mut(), inner);
        table.and_then(Item::as_table_like_mut).and_then(|table| table.remove(key));
    }

    /// Adds to a list, which keeps its comments. A list that this file lacks starts as `otherwise`.
    pub fn push(
        &mut self,
        table: &[&str],
        key: &str,
        otherwise: &[String],
        new: &str,
    ) -> Result<()> {
        let own = self.item(&[table, &[key]].concat()).and_then(Item::as_array).cloned();
        let mut list = own.unwrap_or_else(|| otherwise.iter().collect());
        list.push(new);
        self.set(table, key, list)
    }

    pub fn is_changed(&self) -> bool {
        !self.source.parse::<DocumentMut>().is_ok_and(|old| meaning(old.as_item()) == self.get(&[]))
    }

    pub fn text(&self) -> String {
        if !self.is_changed() {
            return self.source.clone();
        }
        let mut text = self.document.to_string();
        if self.source.lines().count() <= 2 * self.source.matches("\r\n").count()
            && self.source.contains("\r\n")
        {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let mark = if self.source.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        format!("{mark}{}", text.trim_start_matches(BYTE_ORDER_MARK))
    }
}

/// An item without its formatting.
pub(super) fn meaning(item: &Item) -> Json {
    let value = item.clone().into_value().ok();
    value.and_then(|it| Json::deserialize(it.into_deserializer()).ok()).unwrap_or_default()
}
