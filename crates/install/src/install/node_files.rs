//! mountwarden's own files in `/etc`: the policy and `node.toml`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_engines::{Change, Kind, Runtimes, Sysroot, TomlFile, View};
use mountwarden_linux::files::Trust;
use mountwarden_node::paths::{CONFIG_DIR, LAST_VALID_POLICY, NODE_SETTINGS};
use mountwarden_node::policy_files::{self, Invalid};
use mountwarden_node::{Store, settings_file, snapshot};
use mountwarden_policy::{Mode, Policy, Settings, Source, language};

use crate::advice;
use crate::detect::{Mismatch, Node, Updates};

pub const POLICY: &str = "/etc/mountwarden/policy.toml";
const FIRST_POLICY: &str = include_str!("../../../../config/first-policy.toml");

/// A policy that compiles, with its files under the names that the node knows them by.
pub struct ValidPolicy {
    pub policy: Policy,
    sources: Vec<Source>,
    /// Set if the node had none.
    pub first: Option<Change>,
}

impl ValidPolicy {
    /// Reads the policy, or makes a first one. A node that is guarded already keeps the built-in
    /// policy, rather than being opened. `observe` never overrides a mode that the node has: that
    /// could loosen it, or take its unions and FUSE from pods that rely on them.
    pub fn read(root: &Sysroot, is_guarded: bool, observe: bool) -> Result<Self> {
        let dir = root.real(CONFIG_DIR).context(CONFIG_DIR)?;
        let sources = match root.is_live {
            true => snapshot(&dir),
            false => policy_files::list(&dir, Trust::AnyOwner)
                .and_then(|paths| policy_files::read(&paths, Trust::AnyOwner)),
        };
        let mut sources = sources.map_err(|problem| Invalid(vec![problem]))?;
        for source in &mut sources {
            source.name = source.name.replacen(&*dir.to_string_lossy(), CONFIG_DIR, 1);
        }
        let store = Store { config_dir: &dir, file: &root.real(LAST_VALID_POLICY)? };
        let compile = |sources: &[Source]| {
            anyhow::Ok(store.compile_successor(sources).map_err(Invalid)?.policy)
        };
        let sets_mode = |policy: &Policy| policy.mode.origin.file != language::BUILTIN_NAME;
        // Grants that were placed ahead of the install leave the mode open.
        let is_mode_open =
            !sets_mode(&compile(&sources)?) && sources.iter().all(|source| source.name != POLICY);
        let first = (!is_guarded && (sources.is_empty() || observe && is_mode_open)).then(|| {
            let mode = if observe { Mode::Observe } else { Mode::Audit };
            let text = FIRST_POLICY.replace("mode = \"audit\"", &format!("mode = \"{mode}\""));
            sources.insert(0, Source { name: POLICY.into(), bytes: text.clone().into() });
            Change { path: POLICY.into(), kind: Kind::DefaultFile, before: None, after: text }
        });
        let policy = compile(&sources)?;
        ensure!(
            !observe || policy.mode.value == Mode::Observe,
            "this node's policy is in {} mode, and --observe does not override it, so nothing was \
             changed. To observe, set mode = \"observe\" {}. To keep the mode, leave out --observe",
            policy.mode.value,
            match sets_mode(&policy) {
                true => format!("at {}", policy.mode.origin),
                false => format!("under [defaults] in {POLICY}"),
            }
        );
        Ok(Self { policy, sources, first })
    }

    /// Keeps it for the day that the files are wrong.
    pub fn store(&self, root: &Sysroot) -> Result<()> {
        let (config_dir, file) = (root.real(CONFIG_DIR)?, root.real(LAST_VALID_POLICY)?);
        Store { config_dir: &config_dir, file: &file }.save(&self.sources, &self.policy)
    }
}

pub fn settings(root: &Sysroot) -> Result<Settings> {
    if root.is_live {
        return Ok(settings_file::parse(NODE_SETTINGS.as_ref())?);
    }
    parse(&root.read(NODE_SETTINGS)?.unwrap_or_default())
}

fn parse(text: &str) -> Result<Settings> {
    Ok(Settings::parse(&Source { name: NODE_SETTINGS.into(), bytes: text.into() })?)
}

/// What an install or an upgrade makes of `node.toml`.
pub struct Updated {
    pub change: Option<Change>,
    pub settings: Settings,
    /// What was not set and why, and each of the admin's own settings that does not fit the node.
    pub remarks: Vec<String>,
}

/// Adds the runtimes that `node.toml` lacks, corrects those that have moved, and makes `updates`.
pub fn update(node: &Node, view: &View, runtimes: &Runtimes, updates: Updates) -> Result<Updated> {
    let path = Path::new(NODE_SETTINGS);
    let mut file = TomlFile::parse(path, &view.root.read(path)?.unwrap_or_default())?;
    for (key, value) in &updates.values {
        match value {
            Some(value) => file.set(&[], key, value.clone())?,
            None => file.remove(&[], key),
        }
    }
    for (name, runtime) in runtimes {
        let (table, key): (&[&str], _) =
            if name.is_empty() { (&[], "runtime") } else { (&["handlers"], name.as_str()) };
        let (recorded, runtime) = (file.get(&[table, &[key]].concat()), runtime.to_string_lossy());
        if recorded.as_str().map(Path::new) != Some(Path::new(&*runtime)) {
            file.set(table, key, &*runtime)?;
        }
    }
    let (before, after) = (view.read(path)?, file.text());
    let (is_a_change, settings) = (before.as_deref().unwrap_or_default() != after, parse(&after)?);
    let change = is_a_change.then(|| Change { path: path.into(), kind: Kind::Toml, before, after });
    let warning =
        |it: Mismatch| format!("warning: {}; correct {}", it.what, advice::setting(it.key));
    let warnings = node.mismatches(&settings).into_iter().map(warning);
    Ok(Updated { change, remarks: updates.notes.into_iter().chain(warnings).collect(), settings })
}
