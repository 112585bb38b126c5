//! Adds the hook to a containerd `base_runtime_spec`, and takes it out again.

use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_node::paths::HOOK;
use serde_json::{Map, Value, json};

use crate::Home;

/// In the prefix.
pub const NAME: &str = "base-runtime-spec.json";
pub const TEXT: &str = include_str!("../../../../config/containerd/base-runtime-spec.json");

fn is_ours(hook: &Value) -> bool {
    hook["path"].as_str().is_some_and(|path| Path::new(path).ends_with(HOOK))
}

pub fn is_our_file(home: &Home, path: &Path) -> bool {
    home.prefixes().any(|prefix| path == prefix.join(NAME))
}

fn edit(
    path: &Path,
    text: &str,
    change: impl FnOnce(&mut Map<String, Value>) -> Option<()>,
) -> Result<String> {
    let wrong = || format!("{} is not an OCI spec", path.display());
    let old: Map<String, Value> = serde_json::from_str(text).with_context(wrong)?;
    let mut spec = old.clone();
    change(&mut spec).with_context(wrong)?;
    Ok(if spec == old { text.into() } else { serde_json::to_string_pretty(&spec)? + "\n" })
}

/// What is missing or `null` becomes `empty`.
fn member<'a>(object: &'a mut Map<String, Value>, key: &str, empty: Value) -> &'a mut Value {
    let value = object.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}

pub fn with_hooks(home: &Home, path: &Path, text: &str) -> Result<String> {
    let ours: Value = serde_json::from_str(&home.relocate(TEXT))?;
    edit(path, text, |spec| {
        let hooks = member(spec, "hooks", json!({})).as_object_mut()?;
        for (stage, entries) in ours["hooks"].as_object()? {
            let list = member(hooks, stage, json!([])).as_array_mut()?;
            if !list.iter().any(is_ours) {
                list.extend(entries.as_array()?.iter().cloned());
            }
        }
        Some(())
    })
}

pub fn without_hooks(path: &Path, text: &str) -> Result<String> {
    edit(path, text, |spec| {
        let Some(Value::Object(hooks)) = spec.get_mut("hooks") else { return Some(()) };
        hooks.retain(|_, stage| {
            let Some(list) = stage.as_array_mut().filter(|list| !list.is_empty()) else {
                return true;
            };
            list.retain(|hook| !is_ours(hook));
            !list.is_empty()
        });
        if hooks.is_empty() {
            spec.remove("hooks");
        }
        Some(())
    })
}
