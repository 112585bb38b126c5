//! Replaces the chart's files in `policy.d`, so that a start sees all of the old or all of the new.
//!
//! Several renames are not one. So while they last, a file is there that makes the policy invalid.
//! A start waits a moment for the store's lock. After that, or after a power cut, it goes on with
//! the last valid policy, as every release does.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::files::{self, Lifetime, if_present};
use mountwarden_node::Store;
use mountwarden_node::cluster::chart::{Files, Owner, text_of_binary};
use mountwarden_node::paths::POLICY_DROP_INS;
use mountwarden_policy::{Identity, MAX_FILE_BYTES};

const UNFINISHED: &str = "/etc/mountwarden/policy.d/chart-@unfinished.toml";
const UNFINISHED_TEXT: &str = "\"the chart's files are being replaced\" = true\n";

pub fn path_of(name: &str) -> PathBuf {
    Path::new(POLICY_DROP_INS).join(name)
}

fn entry(path: &Path, bytes: &[u8]) -> (String, String) {
    (path.file_name().unwrap_or_default().to_string_lossy().into(), text_of_binary(bytes))
}

pub fn is_charts(path: &Path) -> bool {
    path.parent() == Some(POLICY_DROP_INS.as_ref())
        && Owner::of(&path.to_string_lossy()) != Owner::Node
}

/// The chart's files. One that cannot be read counts as empty, and so is written anew.
pub fn on_node() -> Files {
    let read = |path: PathBuf| {
        let bytes = files::Trust::RootOnly.read(&path, MAX_FILE_BYTES).unwrap_or_default();
        entry(&path, &bytes)
    };
    files::children(POLICY_DROP_INS).filter(|path| is_charts(path)).map(read).collect()
}

pub fn replace_with(new: &Files) -> Result<()> {
    let (store, old) = (Store::of_node(), on_node());
    if old == *new {
        return Ok(());
    }
    if !old.is_empty() {
        // Has the old policy stored, if no start has yet.
        store.load(&Identity::Standalone);
    }
    let _lock = store.lock();
    let write = |path: &Path, bytes: &[u8]| files::replace(path, bytes, 0o644, Lifetime::Durable);
    let sync = || File::open(POLICY_DROP_INS)?.sync_all();
    files::make_dirs(POLICY_DROP_INS, 0o755)?;
    write(UNFINISHED.as_ref(), UNFINISHED_TEXT.as_bytes())?;
    for (name, text) in new.iter().filter(|&(name, text)| old.get(name) != Some(text)) {
        write(&path_of(name), text.as_bytes())?;
    }
    let gone = old.keys().filter(|&name| !new.contains_key(name)).map(|name| path_of(name));
    for path in gone.filter(|path| path != UNFINISHED) {
        if_present(fs::remove_file(&path))
            .with_context(|| format!("removing {}", path.display()))?;
    }
    sync().and_then(|()| fs::remove_file(UNFINISHED)).and_then(|()| sync()).context(UNFINISHED)
}

/// Brings back the last valid files after a replacement that was cut short, or after a boot that has
/// emptied `/etc`. A node with none would take whatever came next. Returns what it then has.
pub fn recover() -> Result<Files> {
    let (is_unfinished, present) = (Path::new(UNFINISHED).exists(), on_node());
    if !is_unfinished && !present.is_empty() {
        return Ok(present);
    }
    let stored = Store::of_node().stored_sources().ok().flatten().unwrap_or_default().into_iter();
    let stored = stored.filter(|it| is_charts(it.name.as_ref()));
    replace_with(&stored.map(|it| entry(it.name.as_ref(), &it.bytes)).collect()).map(|()| on_node())
}
