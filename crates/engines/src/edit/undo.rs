//! Takes a change back: to the same bytes, or, where the file has been edited since, only as far
//! as it is still ours.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use toml_edit::{Item, TableLike};

use super::toml_file::meaning;
use super::{TomlFile, base_spec};

/// We add these where they are missing, and what an admin adds later relies on them.
const KEPT_KEYS: [&str; 2] = ["version", "runtime_type"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Toml,
    /// An OCI spec, to which hooks were added.
    Spec,
    /// Text, to which lines were added.
    Lines,
    /// A file that is all ours, and says so.
    DropIn,
    /// A default file, which becomes the admin's when they edit it.
    #[serde(rename = "gift")]
    DefaultFile,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: PathBuf,
    pub kind: Kind,
    pub before: Option<String>,
    pub after: String,
}

impl Change {
    pub fn drop_in(path: impl Into<PathBuf>, after: String) -> Self {
        Self { path: path.into(), kind: Kind::DropIn, before: None, after }
    }

    /// There are several changes to one file while an install is unfinished.
    pub fn undo(changes: &[&Self], now: Option<String>) -> Result<Option<String>> {
        let is_as_we_knew_it =
            |change: &&&Self| now.as_ref() == Some(&change.after) || now == change.before;
        if let Some(change) = changes.iter().rev().find(is_as_we_knew_it) {
            return Ok(change.before.clone());
        }
        changes.iter().rev().try_fold(now, |now, change| match now {
            Some(text) => change.undo_in_edited(text),
            None => Ok(None),
        })
    }

    fn undo_in_edited(&self, now: String) -> Result<Option<String>> {
        let before = self.before.as_deref().unwrap_or_default();
        Ok(Some(match self.kind {
            Kind::DropIn => return Ok(None),
            Kind::DefaultFile => now,
            Kind::Spec => base_spec::without_hooks(&self.path, &now)?,
            Kind::Lines => {
                let is_ours = |line: &str| {
                    line.contains("mountwarden")
                        && self.after.lines().any(|added| added == line)
                        && !before.lines().any(|old| old == line)
                };
                now.split_inclusive('\n').filter(|line| !is_ours(line.trim_end())).collect()
            }
            Kind::Toml => {
                let parse = |text| TomlFile::parse(&self.path, text);
                let (mut file, before, after) = (parse(&now)?, parse(before)?, parse(&self.after)?);
                let before = Some(before.document.as_item());
                undo_table(file.document.as_table_mut(), before, after.document.as_table());
                file.text()
            }
        }))
    }

    /// Whether `now` says the same as `after`, if not in the same words.
    pub fn is_met_by(&self, now: &str) -> bool {
        let read = |text| {
            let mut json = match self.kind {
                Kind::Toml => TomlFile::parse(&self.path, text).ok()?.get(&[]),
                Kind::Spec => serde_json::from_str(text).ok()?,
                Kind::Lines | Kind::DropIn | Kind::DefaultFile => text.into(),
            };
            sort_lists(&mut json);
            Some(json)
        };
        read(now) == read(&self.after)
    }
}

fn sort_lists(json: &mut Json) {
    match json {
        Json::Array(list) => list.sort_by_cached_key(Json::to_string),
        Json::Object(table) => table.values_mut().for_each(sort_lists),
        _ => {}
    }
}

fn undo_table(now: &mut dyn TableLike, before: Option<&Item>, after: &dyn TableLike) {
    for (key, ours) in after.iter() {
        let theirs = before.and_then(|table| table.get(key));
        let Some(item) = now.get_mut(key) else { continue };
        if theirs.map(meaning) == Some(meaning(ours)) {
            continue;
        }
        let is_untouched = meaning(item) == meaning(ours);
        // Beside a handler that the admin has added, containerd 1.x needs the default one named.
        let is_a_handler = ours.get("runtime_type").is_some();
        if theirs.is_none() && is_untouched && !is_a_handler {
            if !KEPT_KEYS.contains(&key) {
                now.remove(key);
            }
        } else if let (Some(ours), true) = (ours.as_table_like(), item.is_table_like()) {
            item.as_table_like_mut().into_iter().for_each(|now| undo_table(now, theirs, ours));
        } else if let (Some(ours), Some(list)) = (ours.as_array(), item.as_array_mut()) {
            // We only ever append one.
            let added = ours.iter().last().and_then(|last| last.as_str());
            list.retain(|entry| entry.as_str() != added);
        } else if let (Some(old), Some(value)) =
            (theirs.and_then(Item::as_value), item.as_value_mut())
            && is_untouched
        {
            let decor = value.decor().clone();
            *value = old.clone();
            *value.decor_mut() = decor;
        }
    }
}
