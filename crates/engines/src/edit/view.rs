//! The node's files as they would be without mountwarden's changes. Each install starts from
//! here, which is why twice equals once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::files::is_temporary;

use super::{Change, Step, Sysroot, TomlFile};

pub struct View<'a> {
    pub root: &'a Sysroot,
    undone: BTreeMap<PathBuf, Option<String>>,
}

impl<'a> View<'a> {
    pub fn without(root: &'a Sysroot, changes: &[Change]) -> Result<Self> {
        let mut undone = BTreeMap::new();
        for change in changes {
            if !undone.contains_key(&change.path) {
                let all = Vec::from_iter(changes.iter().filter(|other| other.path == change.path));
                undone.insert(change.path.clone(), Change::undo(&all, root.read(&change.path)?)?);
            }
        }
        Ok(Self { root, undone })
    }

    pub fn read(&self, path: &Path) -> Result<Option<String>> {
        self.undone.get(path).cloned().map_or_else(|| self.root.read(path), Ok)
    }

    pub fn toml(&self, path: &Path) -> Result<Option<TomlFile>> {
        self.read(path)?.map(|text| TomlFile::parse(path, &text)).transpose()
    }

    /// Those of these files that exist.
    pub fn tomls(&self, paths: &[PathBuf]) -> Result<Vec<TomlFile>> {
        paths.iter().filter_map(|path| self.toml(path).transpose()).collect()
    }

    /// The files in `dir` that end in `.extension`.
    pub fn drop_ins(&self, dir: &str, extension: &str) -> Vec<PathBuf> {
        let all = self.children(dir.as_ref()).into_iter();
        all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
    }

    pub fn children(&self, dir: &Path) -> Vec<PathBuf> {
        let mut paths = self.root.children(dir);
        paths.retain(|path| self.undone.get(path) != Some(&None));
        paths.retain(|path| !is_temporary(path));
        paths
    }

    /// Makes these changes, and takes back every earlier one that is not among them.
    pub fn steps_to(&self, changes: &[Change]) -> Vec<Step> {
        let make = |change: &Change| {
            // A drop-in for k3s repeats the passwords of its registries.
            let mode = if change.after.contains("registry") { 0o600 } else { 0o644 };
            Step::File { path: change.path.clone(), text: Some(change.after.clone()), mode }
        };
        let dropped =
            self.undone.iter().filter(|(path, _)| changes.iter().all(|it| it.path != **path));
        let take_back = dropped.map(|(path, text)| Step::file(path, text.clone()));
        changes.iter().map(make).chain(take_back).collect()
    }
}
