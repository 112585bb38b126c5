//! containerd's config with its imports, as containerd merges them: 2.x key by key, while in 1.x
//! the last file that has a plugin's section replaces all of that section.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::imports::{imports_of, with_imports};
use crate::{
    Change, Daemon, Kind, TomlFile, View, daemon, drop_in_change, last_with, names_in, setting,
};

const V2_PLUGIN: &str = "io.containerd.grpc.v1.cri";
const V3_PLUGIN: &str = "io.containerd.cri.v1.runtime";
pub const BINARY_NAME: &str = "BinaryName";

/// containerd may take these in any case, so under another spelling they would escape us.
#[rustfmt::skip]
const KEYS_READ: [&str; 10] = [
    "version", "imports", "plugins", "containerd", "runtimes", "default_runtime_name",
    "runtime_type", "pod_annotations", "base_runtime_spec", "options",
];

pub struct Config {
    /// In the order in which they are read.
    files: Vec<TomlFile>,
    pub version: i64,
    merges_keys: bool,
    /// Set where the files are not ours to edit, so that the last of them is our own.
    pub has_drop_in: bool,
    /// For a template: what is put in place of each.
    pub variables: &'static [(&'static str, &'static str)],
}

/// A file and what it says about the CRI plugin, whose name differs between config versions.
struct Section<'a>(&'a TomlFile, &'static str);

impl Config {
    pub fn read(view: &View, main: &Path, daemon: Option<Daemon>) -> Result<Self> {
        let first = view.toml(main)?.map_or_else(|| TomlFile::parse(main, "version = 2\n"), Ok)?;
        // Only imports differ between releases. With none to ask, a config of version 2 is for 1.7.
        let has_imports = !imports_of(&first, None)?.is_empty();
        let release =
            has_imports.then(|| daemon::release(view.root, "containerd", daemon)).flatten();
        // 1.6 takes a relative import that has a wildcard from its working directory.
        let working_dir = release.filter(|release| *release < [1, 7]).map(|_| {
            daemon.and_then(|daemon| daemon.path("cwd").read_link().ok()).unwrap_or("/".into())
        });
        let files = with_imports(view, first, working_dir.as_deref())?;
        let merges_keys = files.len() > 1 && release >= Some([2, 0]);
        Self::new(files, merges_keys)
    }

    /// `merges_keys` is also for files that something else merges, before containerd reads them.
    pub fn new(files: Vec<TomlFile>, merges_keys: bool) -> Result<Self> {
        let version = setting(&files[..1], &["version"])?;
        let version = version.or(setting(&files, &["version"])?).unwrap_or(1);
        ensure!(
            (1..=4).contains(&version),
            "{} has version {version}, and this release knows 1 to 4; upgrade mountwarden",
            files[0].path.display()
        );
        let merges_keys = merges_keys || version > 2;
        let config = Self { files, version, merges_keys, has_drop_in: false, variables: &[] };
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        for file in &self.files {
            let (path, plugin) = (file.path.display(), self.plugin_in(file));
            let disabled: Vec<String> = file.read(&["disabled_plugins"])?.unwrap_or_default();
            ensure!(
                !disabled.iter().any(|name| ["cri", V2_PLUGIN, V3_PLUGIN].contains(&name.as_str())),
                "{path} disables the CRI plugin, so this containerd runs no pods; \
                 enable it, or name the kubelet's config with --engine-config"
            );
            if let Some((spelled, key)) = misspelling(&file.get(&[])) {
                bail!("{path} has {spelled}, which containerd may take for {key}; write it so");
            }
            let has_handlers = |name| file.item(&["plugins", name, "containerd"]).is_some();
            for (name, version) in [(V2_PLUGIN, 2), (V3_PLUGIN, 3)] {
                if version > self.version && name != plugin && has_handlers(name) {
                    bail!("{path} configures {name}, which needs `version = {version}` at its top");
                }
            }
        }
        Ok(())
    }

    fn plugin_in(&self, file: &TomlFile) -> &'static str {
        let has = |name| file.item(&["plugins", name]).is_some();
        let own = file.get(&["version"]).as_i64().filter(|_| self.merges_keys);
        match own.unwrap_or(self.version) {
            1 => "cri",
            2 => V2_PLUGIN,
            // An import with no version is migrated.
            _ if own.is_none() && !has(V3_PLUGIN) && has(V2_PLUGIN) => V2_PLUGIN,
            _ => V3_PLUGIN,
        }
    }

    /// The sections that count, the winner first.
    fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        let all = self.files.iter().rev().map(|file| Section(file, self.plugin_in(file)));
        all.filter(|Section(file, plugin)| file.item(&["plugins", plugin]).is_some())
            .take(if self.merges_keys { usize::MAX } else { 1 })
    }

    /// The value that wins. `table` is below the plugin's `containerd`.
    pub fn get<T: DeserializeOwned>(&self, table: &[&str], key: &str) -> Result<Option<T>> {
        let keys = [table, &[key]].concat();
        let winner = self.sections().find(|section| section.has(&keys));
        winner.map_or(Ok(None), |section| section.0.read(&section.keys(&keys)))
    }

    /// The text that wins. containerd takes an empty string as none.
    pub fn text(&self, table: &[&str], key: &str) -> Result<Option<String>> {
        let render = |text: String| {
            self.variables.iter().fold(text, |text, (name, value)| text.replace(name, value))
        };
        Ok(self.get::<String>(table, key)?.filter(|text| !text.is_empty()).map(render))
    }

    fn names(&self, table: &[&str]) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for section in self.sections() {
            names.extend(names_in(std::slice::from_ref(section.0), &section.keys(table))?);
        }
        Ok(names)
    }

    /// Each spelling of that option, and the runtime that they name. containerd does not mind its
    /// case, and which of two it takes differs between releases.
    pub fn binary_name(&self, options: &[&str]) -> Result<(BTreeSet<String>, String)> {
        let mut keys = BTreeSet::from_iter(self.names(options)?);
        keys.retain(|key| key.eq_ignore_ascii_case(BINARY_NAME));
        let mut named = Vec::new();
        for key in &keys {
            named.push((key, self.text(options, key)?.unwrap_or("runc".into())));
        }
        let runtime = named.first().map_or("runc".into(), |(_, runtime)| runtime.clone());
        ensure!(
            named.iter().all(|(_, other)| *other == runtime),
            "{} has {}, and containerd may take either; remove all but one",
            options.join("."),
            Vec::from_iter(named.iter().map(|(key, path)| format!("{key} = {path:?}")))
                .join(" and ")
        );
        // The built-in config of containerd 2 may add this spelling, with no value.
        keys.insert(BINARY_NAME.into());
        Ok((keys, runtime))
    }

    pub fn default_handler(&self) -> Result<String> {
        if self.text(&["default_runtime"], "runtime_type")?.is_some() {
            return Ok("default".into());
        }
        Ok(self.text(&[], "default_runtime_name")?.unwrap_or("runc".into()))
    }

    /// Each one's name and table, the default first.
    pub fn handlers(&self) -> Result<Vec<(String, Vec<String>)>> {
        let (mut names, default) = (self.names(&["runtimes"])?, self.default_handler()?);
        // In 1.x, naming any handler drops the built-in one.
        if names.is_empty() || self.merges_keys || default == "runc" {
            names.push("runc".into());
        }
        let mut all =
            Vec::from_iter(names.into_iter().map(|n| (n.clone(), vec!["runtimes".into(), n])));
        for (name, table) in
            [("default", "default_runtime"), ("untrusted", "untrusted_workload_runtime")]
        {
            if self.text(&[table], "runtime_type")?.is_some() {
                all.push((name.into(), vec![table.into()]));
            }
        }
        // A default that no file defines must not let the next handler pass for it.
        if all.iter().all(|(name, _)| *name != default) {
            all.push((default.clone(), vec!["runtimes".into(), default.clone()]));
        }
        all.sort_by_key(|(name, _)| (*name != default, name.clone()));
        all.dedup();
        Ok(all)
    }

    pub fn socket(&self) -> Result<Option<PathBuf>> {
        let in_plugin =
            setting(&self.files, &["plugins", "io.containerd.server.v1.grpc", "address"])?;
        let address: Option<PathBuf> = in_plugin.or(setting(&self.files, &["grpc", "address"])?);
        Ok(address.filter(|path| path.is_absolute()))
    }

    pub fn sources(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    /// The imports of the main file.
    pub fn imports(&self) -> Result<Vec<PathBuf>> {
        imports_of(&self.files[0], None)
    }

    /// Adds a file, to be imported last, that takes all changes from here on.
    pub fn add_drop_in(&mut self, path: &Path) -> Result<&mut TomlFile> {
        let mut file = TomlFile::parse(path, "")?;
        file.set(&[], "version", self.version)?;
        let plugin = self.plugin_in(&file);
        let whole = last_with(&self.files, &["plugins", plugin]).filter(|_| !self.merges_keys);
        if let Some(section) = whole.and_then(|from| from.item(&["plugins", plugin])) {
            file.set(&["plugins"], plugin, section.clone())?;
        }
        self.has_drop_in = true;
        self.files.push(file);
        self.files.last_mut().context("the drop-in is missing")
    }

    /// The file in which a change to this table takes effect, and the table's whole name there.
    pub fn file_for<'k>(&mut self, table: &[&'k str]) -> (&mut TomlFile, Vec<&'k str>) {
        let section = self.sections().find(|section| section.has(table)).or(self.sections().next());
        let position = section.and_then(|Section(winner, _)| {
            self.files.iter().position(|file| file.path == winner.path)
        });
        let index = if self.has_drop_in { self.files.len() - 1 } else { position.unwrap_or(0) };
        let keys = Section(&self.files[index], self.plugin_in(&self.files[index])).keys(table);
        (&mut self.files[index], keys)
    }

    pub fn changes(&self, view: &View) -> Result<Vec<Change>> {
        let change = |file: &TomlFile| {
            if self.has_drop_in {
                let beside = self.files.iter().map(|it| &it.path);
                let mut beside = beside.filter(|it| it.parent() == file.path.parent());
                if let Some(later) = beside.find(|it| **it > file.path).map(|it| it.display()) {
                    bail!("{later} would override ours; give it a name that sorts earlier");
                }
                return Ok(drop_in_change(file));
            }
            let (path, before) = (file.path.clone(), view.read(&file.path)?);
            Ok(Change { path, kind: Kind::Toml, before, after: file.text() })
        };
        self.files.iter().filter(|file| file.is_changed()).map(change).collect()
    }
}

impl Section<'_> {
    fn keys<'k>(&self, below: &[&'k str]) -> Vec<&'k str> {
        [&["plugins", self.1, "containerd"], below].concat()
    }

    fn has(&self, keys: &[&str]) -> bool {
        self.0.item(&self.keys(keys)).is_some()
    }
}

/// A key as it is spelled, and as we read it.
fn misspelling(table: &Value) -> Option<(String, &'static str)> {
    // k0s writes the first, and we the second.
    const HARMLESS: [&str; 2] = ["Version", "IMPORTS"];
    table.as_object()?.iter().find_map(|(spelled, value)| {
        let is_meant = |key: &&str| key.eq_ignore_ascii_case(spelled) && key != spelled;
        match KEYS_READ.into_iter().find(is_meant) {
            Some(key) if !HARMLESS.contains(&spelled.as_str()) => Some((spelled.clone(), key)),
            // A runtime's options are its own.
            _ => misspelling(value).filter(|_| spelled != "options"),
        }
    })
}
