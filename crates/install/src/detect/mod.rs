//! The settings of `node.toml` that can be found out from the node. `install` writes those that the
//! admin has not set, and `doctor` and the metrics say when one does not fit.

mod kubelet;
mod security_module;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_engines::{self as engines, Sysroot, View, Wiring};
use mountwarden_node::paths::NODE_SETTINGS;
use mountwarden_policy::{Engine, Policy, Settings, quoted};
pub(crate) use security_module::MODULES;
use toml_edit::{Array, Value};

use crate::advice;
use crate::installed::Installed;

const CONTAINERD_CONFIG: &str = "containerd_config";
const KUBELET_ROOT: &str = "kubelet_root";
pub const KEYS: [&str; 4] = [MODULES[0].key, CONTAINERD_CONFIG, KUBELET_ROOT, MODULES[1].key];

pub struct Node<'a> {
    pub root: &'a Sysroot,
    /// Those that call mountwarden, or are about to.
    pub engines: BTreeMap<Engine, Wiring>,
}

#[derive(Default)]
pub struct Updates {
    /// `None` takes back a value of ours.
    pub values: Vec<(&'static str, Option<Value>)>,
    /// For the admin: why `apparmor` or `selinux` is not set.
    pub notes: Vec<String>,
}

/// A setting that gets ordinary pods refused.
pub struct Mismatch {
    pub key: &'static str,
    pub what: String,
    pub fix: String,
}

impl<'a> Node<'a> {
    /// The node with its engines' files as they are now, or else as they were at the install.
    pub fn of(root: &'a Sysroot, installed: &[Installed]) -> Self {
        let now =
            |it: &Installed| (it.engine, it.wanted.as_ref().unwrap_or(&it.known.wiring).clone());
        Self { root, engines: installed.iter().map(now).collect() }
    }

    /// What to set, of the keys that the admin has not. `added` is an engine new to this run.
    pub fn updates(
        &self,
        settings: &Settings,
        view: &View,
        added: Option<Engine>,
        policy: &Policy,
    ) -> Result<Updates> {
        let admins = view.toml(NODE_SETTINGS.as_ref())?;
        let is_ours = |key| admins.as_ref().is_none_or(|it| it.item(&[key]).is_none());
        let (usual, mut updates) = (Settings::default(), Updates::default());
        let mut settings = settings.clone();
        if is_ours(CONTAINERD_CONFIG) {
            let configs = self.base_spec_configs();
            let list = self.list(&settings.containerd_configs, configs, |path| {
                // What a pattern stands for may come later.
                self.root.exists(path) || path.to_string_lossy().contains('*')
            });
            let list = list.map(|it| (CONTAINERD_CONFIG, value(&it, &usual.containerd_configs)));
            updates.values.extend(list);
        }
        // An earlier root stays while it has pods: their containers restart with the same binds.
        let has_pods = |dir: &Path| !self.root.children(dir.join("pods")).is_empty();
        if is_ours(KUBELET_ROOT)
            && let Some(list) = self.list(&settings.kubelet_roots, self.kubelet_roots(), has_pods)
        {
            updates.values.push((KUBELET_ROOT, value(&list, &usual.kubelet_roots)));
            settings.kubelet_roots = list;
        }
        for module in MODULES.iter().filter(|it| is_ours(it.key) && self.root.is_live) {
            let (key, is_set) = (module.key, module.is_set(&settings));
            let obstacle = match is_set {
                true => module.reason_to_unset(self, added),
                false => module.reason_not_to_set(self, &settings, added, policy)?,
            };
            updates.values.push((key, obstacle.is_none().then(|| true.into())));
            let why = obstacle.filter(|_| is_set || (module.is_enabled)());
            let note = |why| format!("node.toml does not get {key} = true, because {why}.");
            updates.notes.extend(why.map(note));
        }
        Ok(updates)
    }

    pub fn mismatches(&self, settings: &Settings) -> Vec<Mismatch> {
        let fix = |edit: String| {
            let upgrade = advice::install("mountwarden install --upgrade");
            format!("{upgrade}, or if you set it yourself, {edit}")
        };
        let lacking = |key, subject: &str, listed: &[PathBuf], found: Vec<PathBuf>| {
            Vec::from_iter(self.missing(listed, found).iter().map(|path| Mismatch {
                key,
                what: format!("{subject} is {}, which {key} lacks", quoted(path)),
                fix: fix(format!("add that to {}", advice::setting(key))),
            }))
        };
        let (roots, configs) = (self.kubelet_roots(), self.base_spec_configs());
        let mut all = lacking(KUBELET_ROOT, "the kubelet's root", &settings.kubelet_roots, roots);
        let listed = &settings.containerd_configs;
        all.extend(lacking(CONTAINERD_CONFIG, "containerd's config", listed, configs));
        for module in MODULES.iter().filter(|it| it.is_set(settings) && self.root.is_live) {
            let key = module.key;
            all.extend(module.reason_to_unset(self, None).map(|why| Mismatch {
                key,
                what: format!(
                    "{key} = true makes ordinary containers violate the policy, because {why}"
                ),
                fix: fix(format!("remove {}", advice::setting(key))),
            }));
        }
        all
    }

    fn kubelet_roots(&self) -> Vec<PathBuf> {
        if self.root.is_live { kubelet::roots() } else { Vec::new() }
    }

    fn base_spec_configs(&self) -> Vec<PathBuf> {
        let of =
            |(&engine, wiring)| (engines::definition(engine).base_spec_config)(self.root, wiring);
        self.engines.iter().filter_map(of).collect()
    }

    /// What `listed` lacks of `found`. A symlink and its target are the same place.
    fn missing(&self, listed: &[PathBuf], mut found: Vec<PathBuf>) -> Vec<PathBuf> {
        found.retain(|new| listed.iter().all(|old| !self.root.is_same(old, new)));
        found
    }

    /// `listed` with what it lacks of `found`, and without what is unused. `None` if it lacks none.
    fn list(
        &self,
        listed: &[PathBuf],
        found: Vec<PathBuf>,
        is_used: impl Fn(&Path) -> bool,
    ) -> Option<Vec<PathBuf>> {
        let missing = self.missing(listed, found.clone());
        let is_found = |old: &Path| found.iter().any(|new| self.root.is_same(new, old));
        let kept = listed.iter().filter(|old| is_used(old) || is_found(old));
        (!missing.is_empty()).then(|| kept.cloned().chain(missing).collect())
    }
}

/// A list as a setting. `None` where the default will do.
fn value(list: &[PathBuf], default: &[PathBuf]) -> Option<Value> {
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    match list {
        _ if list.iter().all(|path| default.contains(path)) => None,
        [one] => Some(text(one).into()),
        _ => Some(Array::from_iter(list.iter().map(text)).into()),
    }
}
