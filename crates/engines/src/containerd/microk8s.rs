//! MicroK8s renders containerd's config from a template at each start. Paths go through `current`,
//! since a revision's number does not outlive a refresh of the snap.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::config::Config;
use crate::View;

pub const CONFIG: &str = "/var/snap/microk8s/current/args/containerd.toml";
pub const SOCKET: &str = "/var/snap/microk8s/common/run/containerd.sock";
const TEMPLATE: &str = "/var/snap/microk8s/current/args/containerd-template.toml";
const SNAP: &str = "/snap/microk8s/current";

/// Those that bear on a handler. The type is runc.v1 on cgroup v1, which takes the same options.
const VARIABLES: &[(&str, &str)] = &[
    ("${RUNTIME}", "runc"),
    ("${RUNTIME_TYPE}", super::RUNC_TYPE),
    ("${SNAP}", SNAP),
    ("${SNAP_DATA}", "/var/snap/microk8s/current"),
];

/// The rendered file or its template, of any revision.
pub fn owns(config: &Path) -> bool {
    config.starts_with("/var/snap/microk8s")
        && config.parent().is_some_and(|dir| dir.ends_with("args"))
}

pub fn search_path() -> Vec<PathBuf> {
    ["usr/sbin", "usr/bin", "sbin", "bin"].map(|dir| Path::new(SNAP).join(dir)).into()
}

pub fn config(view: &View) -> Result<Config> {
    let manifest = view.read(&Path::new(SNAP).join("meta/snap.yaml"))?.unwrap_or_default();
    ensure!(
        !manifest.lines().any(|line| line.trim_end() == "confinement: strict"),
        "the strict snap of MicroK8s cannot run programs of the host; use the classic snap"
    );
    ensure!(view.root.exists(TEMPLATE), "{TEMPLATE} is missing; reinstall MicroK8s");
    let mut config = Config::read(view, TEMPLATE.as_ref(), None)?;
    config.variables = VARIABLES;
    Ok(config)
}
