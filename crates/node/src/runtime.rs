//! The real runtime behind the shim, and what it remembers of its containers.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::process::Process;
use mountwarden_policy::Settings;
use mountwarden_policy::spec::{MAX_BYTES, parse_json};
use serde::Deserialize;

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

/// A runtime that a package has moved is found by its name: without it, no pod can be stopped.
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

/// Where runc or crun may keep the state of container `id`, given this `--root` or none.
pub fn state_dirs(root: Option<&Path>, id: &str) -> Vec<PathBuf> {
    let defaults = || {
        let user_dir = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let parents = [PathBuf::from("/run")].into_iter().chain(user_dir);
        parents.flat_map(|parent| ["runc", "crun"].map(|name| parent.join(name).join(id))).collect()
    };
    root.map_or_else(defaults, |root| vec![root.join(id)])
}

/// A container as its runtime recorded it. Both do that only after its pivot.
pub struct Recorded {
    pub bundle: PathBuf,
    pub process: Process,
}

/// runc's `state.json`, or crun's `status`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StateFile {
    bundle: Option<PathBuf>,
    #[serde(alias = "init_process_pid")]
    pid: i32,
    #[serde(rename = "init_process_start", alias = "process-start-time")]
    started: u64,
    config: RuncConfig,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuncConfig {
    labels: Vec<String>,
}

/// Reads a container's directory below a runtime's root.
pub fn recorded(dir: &Path) -> Result<Option<Recorded>> {
    let read = |name| if_present(files::read_regular(&dir.join(name), MAX_BYTES)).transpose();
    let Some(json) = read("state.json").or_else(|| read("status")) else { return Ok(None) };
    let StateFile { bundle, pid, started, config } = parse_json(&json?)?;
    // The labels before the last are annotations, of which a tenant could name one "bundle".
    let labelled = config.labels.iter().rev().find_map(|label| label.strip_prefix("bundle="));
    let bundle = bundle.or_else(|| labelled.map(PathBuf::from));
    Ok(bundle.map(|bundle| Recorded { bundle, process: Process { pid, started } }))
}
