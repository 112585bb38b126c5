//! Finds the damaged files among ours, and removes the records that nothing will write again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::{files, tree};
use mountwarden_policy::Settings;
use serde::de::IgnoredAny;

use crate::paths::{self, FUSE_DIR, PODS_DIR};
use crate::stored::{self, Damaged};
use crate::{Key, LockedPod, Store, refusals, running, settings_file, state};

fn is_damage<T>(read: Result<T>) -> bool {
    read.is_err_and(|error| error.is::<Damaged>())
}

/// Every stored file that is damaged. Changes nothing.
pub fn find(settings: &Settings) -> Vec<PathBuf> {
    let is_json = |path: &PathBuf| path.extension().is_some_and(|it| it == "json");
    let is_ours = |path: &PathBuf| name(path).starts_with("mountwarden-");
    let two_down = |dir: &Path| files::children(dir).flat_map(files::children).collect::<Vec<_>>();
    let in_pod_dirs = settings.kubelet_roots.iter().flat_map(|root| two_down(&root.join("pods")));
    let json = [paths::RUN_DIR, paths::LIB_DIR].into_iter().flat_map(files::children);
    let json = json.chain(in_pod_dirs.filter(is_ours)).filter(is_json);
    let records = [PODS_DIR, refusals::DIR, paths::CLUSTER_DIR].map(|dir| two_down(dir.as_ref()));

    let mut damaged = Vec::from_iter(json.chain(records.concat()));
    damaged.retain(|it| !files::is_temporary(it) && is_damage(stored::read::<IgnoredAny>(it)));
    damaged.extend(Store::of_node().is_damaged().then(|| paths::LAST_VALID_POLICY.into()));
    damaged.extend(settings_file::last_valid().err().map(|_| paths::LAST_VALID_SETTINGS.into()));
    damaged
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Removes each damaged record whose container neither runs nor is starting. The caller must hold
/// no pod's lock. One that cannot be removed holds up no other.
pub fn remove_ended_records() -> Result<()> {
    let remove = |key: Key| {
        let pod = LockedPod::lock(&key)?;
        if is_damage(state::load(&key)) && !is_alive(&key) {
            tree::remove_path(&Path::new(FUSE_DIR).join(&key.container))?;
            pod.remove(&key)?;
            stored::log_damage(&state::path_of(&key), "its container has ended, so it is removed");
        }
        Ok(())
    };
    state::keys().filter(|key| is_damage(state::load(key))).map(remove).fold(Ok(()), Result::and)
}

/// Goes by the id alone, since a runtime may spell the bundle otherwise than the key did. Its calls
/// are looked at first: once one has returned, the runtime's state lists the container.
fn is_alive(key: &Key) -> bool {
    let is_its = |id: &str| key.has_id(id);
    let starts_it = |process: PathBuf| {
        let line = fs::read(process.join("cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split_terminator('\0').rev();
        words.next().is_some_and(is_its)
            && words.any(|it| ["create", "run", "restore"].contains(&it))
    };
    files::children("/proc").any(starts_it) || running::containers().iter().any(|it| is_its(&it.id))
}
