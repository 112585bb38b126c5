//! What CRI-O and podman share: conmon watches each container, and hooks come from a directory.

use std::path::{Path, PathBuf};

use mountwarden_linux::{ProcDir, Process};
use mountwarden_policy::Engine;

use crate::{Daemon, Sysroot};

/// An engine's own directory of hooks. Their default ones are shared.
pub fn hooks_dir(root: &Sysroot, engine: Engine) -> String {
    format!("{}/hooks.d/{engine}", root.home.prefix.display())
}

/// An engine's files for that directory, as `config/` has them.
macro_rules! hook_files {
    ($($path:literal),+) => { &[$(($path, include_str!(concat!("../../../config/", $path)))),+] };
}
pub(crate) use hook_files;

pub fn is_bundle(bundle: &Path) -> bool {
    bundle.ends_with("userdata")
}

pub fn runtime_of(_bundle: &Path, pid: i32) -> Option<PathBuf> {
    let parent = ProcDir::open(pid).ok()?.status().ok()?("PPid").first()?.parse().ok()?;
    Daemon(Process::of(parent).ok()?).option(&["r"])
}

pub fn command_lines(root: &Sysroot) -> Vec<PathBuf> {
    let all = if root.is_live { Daemon::of_any_user("conmon") } else { Vec::new() };
    all.into_iter().map(|conmon| conmon.path("cmdline")).collect()
}
