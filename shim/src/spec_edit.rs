//! Edits a spec as JSON, so that each value that we do not touch is kept byte for byte.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_node::{Bundle, paths};
use mountwarden_policy::ShimNote;
use mountwarden_policy::spec::Hook;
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
        let mut entries: Vec<Box<RawValue>> = member(&hooks, stage)?;
        entries.retain(|entry| {
            !serde_json::from_str(entry.get())
                .is_ok_and(|hook: Hook| hook.path.ends_with(paths::HOOK))
        });
        entries.push(to_raw_value(&entry)?);
        hooks.insert(stage.into(), to_raw_value(&entries)?);
        self.spec.insert("hooks".into(), to_raw_value(&hooks)?);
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
