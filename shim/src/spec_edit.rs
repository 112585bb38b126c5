//! Edits a spec as JSON, so that each value that we do not touch is kept byte for byte.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_node::{Bundle, paths};
use mountwarden_policy::ShimNote;
use mountwarden_policy::plan::Device;
use mountwarden_policy::spec::DeviceNumber;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

type Object = BTreeMap<String, Box<RawValue>>;

pub struct Edit<'a> {
    bundle: &'a Bundle,
    spec: Object,
}

/// What is missing or `null` is empty.
fn member<T: Default + serde::de::DeserializeOwned>(object: &Object, key: &str) -> Result<T> {
    let value =
        object.get(key).map(|raw| serde_json::from_str::<Option<T>>(raw.get())).transpose()?;
    Ok(value.flatten().unwrap_or_default())
}

/// Ends the list under `key` with `item`, and removes those that it `replaces`.
fn put_last(
    object: &mut Object,
    key: &str,
    item: &Value,
    replaces: impl Fn(&Value) -> bool,
) -> Result<()> {
    let mut items: Vec<Box<RawValue>> = member(object, key)?;
    items.retain(|raw| !serde_json::from_str(raw.get()).is_ok_and(|other| replaces(&other)));
    items.push(to_raw_value(item)?);
    object.insert(key.into(), to_raw_value(&items)?);
    Ok(())
}

impl<'a> Edit<'a> {
    pub fn of(bundle: &'a Bundle) -> Result<Self> {
        Ok(Self { bundle, spec: serde_json::from_slice(&bundle.json)? })
    }

    pub fn set_create_hook(&mut self, program: &Path, config: Option<&Path>) -> Result<()> {
        let mut args = vec![paths::HOOK.into(), "create-runtime".into(), "--behind-shim".into()];
        args.extend(
            config.into_iter().flat_map(|path| ["--config".into(), path.to_string_lossy()]),
        );
        self.set_hook("createRuntime", program, json!({"args": args}))
    }

    /// It carries the note of what was judged.
    pub fn set_poststop_hook(&mut self, program: &Path) -> Result<()> {
        let env = Vec::from_iter(ShimNote::of(&self.bundle.spec).to_variable());
        self.set_hook("poststop", program, json!({"args": [paths::HOOK, "poststop"], "env": env}))
    }

    /// Leaves exactly one entry of ours at the stage, however many were there.
    fn set_hook(&mut self, stage: &str, program: &Path, mut entry: Value) -> Result<()> {
        entry["path"] = json!(program.to_string_lossy());
        entry["timeout"] = json!(paths::HOOK_TIMEOUT_SECONDS);
        let mut hooks: Object = member(&self.spec, "hooks")?;
        let is_ours =
            |it: &Value| it["path"].as_str().is_some_and(|it| Path::new(it).ends_with(paths::HOOK));
        put_last(&mut hooks, stage, &entry, is_ours)?;
        self.spec.insert("hooks".into(), to_raw_value(&hooks)?);
        Ok(())
    }

    /// Adds a character device, in place of any other at that path, and a cgroup rule for it.
    pub fn add_device(&mut self, path: &Path, number: DeviceNumber) -> Result<()> {
        let DeviceNumber { major, minor, .. } = number;
        let node = json!({"path": path, "type": "c", "major": major, "minor": minor, "fileMode": Device::MODE});
        let rule =
            json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rw"});
        let mut linux: Object = member(&self.spec, "linux")?;
        let mut resources: Object = member(&linux, "resources")?;
        put_last(&mut linux, "devices", &node, |other| other["path"] == node["path"])?;
        put_last(&mut resources, "devices", &rule, |other| *other == rule)?;
        linux.insert("resources".into(), to_raw_value(&resources)?);
        self.spec.insert("linux".into(), to_raw_value(&linux)?);
        Ok(())
    }

    pub fn change_seccomp(&mut self, change: impl FnOnce(&mut Value)) -> Result<()> {
        let mut linux: Object = member(&self.spec, "linux")?;
        let mut profile = member(&linux, "seccomp")?;
        change(&mut profile);
        linux.insert("seccomp".into(), to_raw_value(&profile)?);
        self.spec.insert("linux".into(), to_raw_value(&linux)?);
        Ok(())
    }

    pub fn save(self) -> Result<()> {
        let (json, config) = (serde_json::to_vec(&self.spec)?, &self.bundle.config);
        if json == self.bundle.json {
            return Ok(());
        }
        files::replace(config, &json, config.metadata()?.mode() & 0o777, Lifetime::UntilReboot)
    }
}
