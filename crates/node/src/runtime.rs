//! The real runtime behind the shim.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use mountwarden_containers::runtime_state::{LOST_BUNDLE, Recorded, recorded, state_dirs};
use mountwarden_linux::files;
use mountwarden_policy::Settings;

use crate::paths;

pub const STANDARD_DIRS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// A program in the standard directories. `PATH` is not asked: engines set it as they like.
fn standard(name: impl AsRef<Path>) -> Option<PathBuf> {
    let mut paths = STANDARD_DIRS.iter().map(|dir| Path::new(dir).join(&name));
    paths.find(|path| files::is_program(path) && !is_shim(path))
}

/// Whether an admin has linked this name to the shim, which then cannot be its own runtime.
fn is_shim(path: &Path) -> bool {
    let is_its_name = |name: &OsStr| name.as_encoded_bytes().starts_with(paths::SHIM.as_bytes());
    path.is_symlink() && path.canonicalize().is_ok_and(|it| it.file_name().is_some_and(is_its_name))
}

/// A runtime, found by its name if a package has moved it: without it, no pod can be stopped.
fn wherever_it_is(recorded: PathBuf) -> PathBuf {
    if files::is_program(&recorded) {
        return recorded;
    }
    recorded.file_name().and_then(standard).unwrap_or(recorded)
}

/// The runtime for a shim called by this name: `mountwarden-shim-NAME` stands for handler NAME.
pub fn behind_shim(called_as: &Path, settings: &Settings) -> Result<PathBuf> {
    let name = called_as.file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.strip_prefix(paths::SHIM).and_then(|rest| rest.strip_prefix('-')) {
        Some(handler) => (settings.handlers.get(handler).cloned().map(wherever_it_is))
            .or_else(|| matches!(handler, "runc" | "crun").then(|| standard(handler))?)
            .with_context(|| {
                format!("{} has no [handlers] entry for {handler}", paths::NODE_SETTINGS)
            }),
        None => (settings.runtime.clone().map(wherever_it_is))
            .or_else(|| standard("runc"))
            .or_else(|| standard("crun"))
            .with_context(|| {
                format!("found no runc or crun; set runtime in {}", paths::NODE_SETTINGS)
            }),
    }
}

/// Whether a runtime edits a spec before it starts the container, as far as its name tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Edits {
    No,
    Perhaps,
    Yes,
}

impl Edits {
    pub fn of(runtime: &Path) -> Self {
        match runtime.file_name().and_then(OsStr::to_str).unwrap_or_default() {
            "runc" | "crun" => Self::No,
            // NVIDIA's, and those that are modelled on it.
            name if name.contains("-container-runtime") => Self::Yes,
            _ => Self::Perhaps,
        }
    }
}
