//! What runc and crun remember of their containers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::Process;
use mountwarden_linux::files::{self, if_present};
use mountwarden_policy::spec::{MAX_BYTES, parse_json};
use serde::Deserialize;

/// What crun takes for the bundle of a container that has both a user namespace and a device. To
/// make the device it changes its own mount namespace, and so loses its working directory.
pub const LOST_BUNDLE: &str = "/";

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
    // crun keeps a copy of the spec here.
    let bundle = bundle.map(|it| if it == Path::new(LOST_BUNDLE) { dir.into() } else { it });
    Ok(bundle.map(|bundle| Recorded { bundle, process: Process { pid, started } }))
}
