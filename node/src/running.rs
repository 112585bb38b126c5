//! Lists the containers that run on this node, from their runtimes' own state. No engine is asked,
//! so it works for all of them, and while they are down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::files::children;
use mountwarden_linux::process::Process;
use mountwarden_policy::{Container, Decision, Policy, Settings, decide};

use crate::bundle::{Bundle, CONFIG_NAME};
use crate::facts::{Facts, Stage};
use crate::runtime;

/// Where containerd has its runtime keep state. Other engines have that directly in `/run`.
const CONTAINERD_RUNTIME_ROOTS: &str = "/run/containerd/runc";
/// Where containerd keeps each bundle, as `NAMESPACE/ID` and with an `init.pid`.
pub const BUNDLE_DIRS: [&str; 4] = [
    "/run/containerd/io.containerd.runtime.v2.task",
    "/run/k3s/containerd/io.containerd.runtime.v2.task",
    "/run/k0s/containerd/io.containerd.runtime.v2.task",
    "/var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Running {
    pub id: String,
    pub pid: i32,
    pub bundle: PathBuf,
}

/// Only root sees them.
pub fn containers() -> Vec<Running> {
    let id = |dir: &Path| Some(dir.file_name()?.to_str()?.to_owned());
    let roots = children("/run").chain(children(CONTAINERD_RUNTIME_ROOTS));
    let by_runtime = roots.flat_map(children).filter_map(|dir| {
        let recorded = runtime::recorded(&dir).ok()??;
        Some(Running { id: id(&dir)?, pid: recorded.process.pid, bundle: recorded.bundle })
    });
    // Also those whose runtime keeps its state elsewhere.
    let bundles = BUNDLE_DIRS.iter().flat_map(children).flat_map(children);
    let by_engine = bundles.filter_map(|bundle| {
        let pid = std::fs::read_to_string(bundle.join("init.pid")).ok()?.trim().parse().ok()?;
        Some(Running { id: id(&bundle)?, pid, bundle })
    });
    let live = by_runtime
        .chain(by_engine)
        .filter(|found| Process::of(found.pid).is_ok_and(Process::is_running));
    live.map(|found| (found.pid, found)).collect::<BTreeMap<_, _>>().into_values().collect()
}

impl Running {
    pub fn read_bundle(&self, settings: &Settings) -> Result<Bundle> {
        Bundle::read(&self.bundle, CONFIG_NAME.as_ref(), None, settings)
    }

    /// Its verdict if it started now.
    pub fn judge(&self, policy: &Policy, settings: &Settings) -> Result<(Bundle, Decision)> {
        let bundle = self.read_bundle(settings)?;
        let facts = Facts::new(settings, Stage::Running(self.pid));
        let decision =
            decide(&Container::new(bundle.request(Some(&self.id)), settings, &facts), policy);
        Ok((bundle, decision))
    }
}
