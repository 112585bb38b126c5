//! The chart's keys in `node.toml`. A key that leaves the chart's values gets back what it had.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use mountwarden_engines::{Sysroot, TomlFile};
use mountwarden_node::paths::NODE_SETTINGS;
use mountwarden_node::stored;
use mountwarden_policy::{Settings, Source};
use serde_json::{Map, Value as Json};
use toml_edit::Value;

/// By key, what the node had in its place. `null` for nothing.
const REPLACED: &str = "/var/lib/mountwarden/replaced-settings.json";

/// Values, each by its dotted key, such as `handlers.nvidia`.
type Leaves = BTreeMap<String, Json>;

pub fn set(values: Map<String, Json>) -> Result<()> {
    let root = Sysroot::live()?;
    let replaced: Leaves = stored::read_or_discard(REPLACED.as_ref())?.unwrap_or_default();
    let wanted = leaves(values);
    if wanted.is_empty() && replaced.is_empty() {
        return Ok(());
    }
    let (text, mut replaced) =
        edited(&root.read(NODE_SETTINGS)?.unwrap_or_default(), &wanted, replaced)?;
    let remember = |replaced: &Leaves| match replaced.is_empty() {
        true => root.set(REPLACED.as_ref(), None, 0o600),
        false => root.store(REPLACED, replaced),
    };
    // Whenever this is killed, the next run still knows what each key had.
    remember(&replaced)?;
    root.set(NODE_SETTINGS.as_ref(), Some(&*text).filter(|text| !text.is_empty()), 0o644)?;
    replaced.retain(|key, _| wanted.contains_key(key));
    remember(&replaced)
}

fn leaves(values: Map<String, Json>) -> Leaves {
    let of_entry = |(key, value)| match value {
        Json::Object(table) => {
            Vec::from_iter(table.into_iter().map(|(name, it)| (format!("{key}.{name}"), it)))
        }
        value => vec![(key, value)],
    };
    values.into_iter().flat_map(of_entry).filter(|(_, value)| !value.is_null()).collect()
}

/// Returns the new text, and `replaced` with what that replaces besides.
fn edited(text: &str, wanted: &Leaves, mut replaced: Leaves) -> Result<(String, Leaves)> {
    let mut file = TomlFile::parse(Path::new(NODE_SETTINGS), text)?;
    for key in wanted.keys() {
        replaced
            .entry(key.clone())
            .or_insert_with(|| file.get(&Vec::from_iter(key.splitn(2, '.'))));
    }
    for (dotted, own) in &replaced {
        let (table, key) =
            dotted.split_once('.').map_or((None, &**dotted), |it| (Some(it.0), it.1));
        match wanted.get(dotted).unwrap_or(own) {
            Json::Null => file.remove(table.as_slice(), key),
            value => file.set(table.as_slice(), key, as_toml(value).context(dotted.clone())?)?,
        }
    }
    let text = file.text();
    if !wanted.is_empty() {
        let source = Source { name: NODE_SETTINGS.into(), bytes: text.clone().into() };
        Settings::parse(&source)
            .context("with the chart's values under node, this would be wrong")?;
    }
    Ok((text, replaced))
}

fn as_toml(json: &Json) -> Result<Value> {
    Ok(match json {
        Json::Bool(flag) => (*flag).into(),
        Json::String(text) => text.into(),
        Json::Number(number) => number.as_i64().context("it is no whole number")?.into(),
        Json::Array(items) => Value::Array(items.iter().map(as_toml).collect::<Result<_>>()?),
        Json::Null | Json::Object(_) => bail!("no setting takes such a value"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wanted(values: Json) -> Leaves {
        leaves(serde_json::from_value(values).unwrap())
    }

    #[test]
    fn the_nodes_own_values_come_back_however_often_the_charts_have_changed() {
        let own = "# Ours.\nseed_max_size = \"1MiB\" # small\n\n[handlers]\nkata = \"/bin/kata\"\n";
        let first = json!({"seed_max_size": 5, "cdi_dirs": ["/a"], "handlers": {"a.b": "/bin/a"}});
        let (text, replaced) = edited(own, &wanted(first), Leaves::new()).unwrap();
        let set =
            Settings::parse(&Source { name: String::new(), bytes: text.clone().into() }).unwrap();
        assert_eq!((set.seed_max_size, set.cdi_dirs.len(), set.handlers.len()), (5, 1, 2));

        let (text, replaced) =
            edited(&text, &wanted(json!({"seed_max_size": 6})), replaced).unwrap();
        assert_eq!(edited(&text, &Leaves::new(), replaced).unwrap().0, own);
    }

    #[test]
    fn a_wrong_value_is_named() {
        for (values, cause) in [
            (json!({"seed_max_size": "big"}), "expected a whole size"),
            (json!({"seed_max_size": 1.5}), "no whole number"),
            (json!({"kubeletRoot": "/a"}), "did you mean \"kubelet_root\""),
        ] {
            let error = format!("{:#}", edited("", &wanted(values), Leaves::new()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
