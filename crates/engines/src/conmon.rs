//! What CRI-O and podman share: conmon watches each container, and hooks come from a directory.

use std::path::{Path, PathBuf};

use mountwarden_linux::process::{ProcDir, Process};
use mountwarden_policy::Engine;

use crate::daemon::Daemon;
use crate::edit::Sysroot;

/// They share their default hooks directories, so each gets one of its own.
fn dir_below_prefix(engine: Engine) -> PathBuf {
    format!("hooks.d/{engine}").into()
}

pub fn hooks_dir(root: &Sysroot, engine: Engine) -> String {
    root.home.prefix.join(dir_below_prefix(engine)).to_string_lossy().into()
}

pub fn hook_files(
    engine: Engine,
    create_runtime: &'static str,
    poststop: &'static str,
) -> Vec<(PathBuf, &'static str)> {
    let path = |name| dir_below_prefix(engine).join(name);
    vec![(path("mountwarden.json"), create_runtime), (path("mountwarden-poststop.json"), poststop)]
}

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
