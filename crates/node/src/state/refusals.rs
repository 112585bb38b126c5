//! The last refused start of each of a pod's containers, kept until the pod is deleted, for `scan`.
//! containerd forgets a sandbox that it could not start, and CRI-O a container too.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_policy::{Container, Engine, HostNamespace, Identity, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Bundle, stored};

pub(super) const DIR: &str = "/run/mountwarden/refused";
const FORMAT: u32 = 1;
/// A tenant must not be able to fill `/run` with these.
const MAX_BYTES: usize = 256 << 10;
/// No container can have this name.
const SANDBOX: &str = "_sandbox";

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    format: u32,
    pub at: SystemTime,
    pub id: String,
    pub identity: Identity,
    pub bundle: PathBuf,
    /// The spec's own paths to them end with the sandbox.
    pub host_namespaces: BTreeSet<HostNamespace>,
    /// Without its arguments, environment and hooks.
    pub spec: Value,
    /// The engine, if the spec is only what that announced to the NRI plugin.
    #[serde(default)]
    pub announced_by: Option<Engine>,
}

fn is_file_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('/') && !name.starts_with('.')
}

/// A kubelet keeps a pod's directory from before its first sandbox until the pod is deleted.
pub fn kubelet_has_pod(uid: &str, settings: &Settings) -> bool {
    is_file_name(uid) && settings.kubelet_roots.iter().any(|it| it.join("pods").join(uid).is_dir())
}

fn is_of_live_pod(dir: &Path, settings: &Settings) -> bool {
    dir.file_name().and_then(|uid| uid.to_str()).is_some_and(|uid| kubelet_has_pod(uid, settings))
}

/// Best effort: the verdict does not depend on it.
pub fn remember(bundle: &Bundle, container: &Container, announced_by: Option<Engine>) {
    for dir in files::children(DIR).filter(|dir| !is_of_live_pod(dir, container.settings)) {
        let _ = fs::remove_dir_all(dir);
    }
    let _ = save(bundle, container, announced_by);
}

fn save(bundle: &Bundle, container: &Container, announced_by: Option<Engine>) -> Result<()> {
    let pod = bundle.identity.pod().context("it is in no pod")?;
    let uid = pod.uid.as_deref().filter(|uid| kubelet_has_pod(uid, container.settings));
    let dir = Path::new(DIR).join(uid.context("no kubelet will try it again")?);
    let name = if pod.is_sandbox { Some(SANDBOX) } else { pod.container.as_deref() };
    let name = name.filter(|name| is_file_name(name)).context("it has no name")?;

    let mut spec: serde_json::Map<String, Value> = serde_json::from_slice(&bundle.json)?;
    spec.remove("hooks");
    if let Some(Value::Object(process)) = spec.get_mut("process") {
        process.retain(|key, _| key != "args" && key != "env");
    }
    let json = serde_json::to_vec(&Refusal {
        format: FORMAT,
        at: SystemTime::now(),
        id: container.id.into(),
        identity: bundle.identity.clone(),
        bundle: bundle.dir.clone(),
        host_namespaces: container.host_namespaces.clone(),
        spec: spec.into(),
        announced_by,
    })?;
    ensure!(json.len() <= MAX_BYTES, "it is too long");
    files::make_dirs(&dir, 0o700)?;
    files::replace(&dir.join(name), &stored::with_checksum(&json), 0o600, Lifetime::UntilReboot)
}

/// Those whose pod still exists.
pub fn all(settings: &Settings) -> impl Iterator<Item = Refusal> {
    let pods = files::children(DIR).filter(|dir| is_of_live_pod(dir, settings));
    let paths = pods.flat_map(files::children).filter(|path| !files::is_temporary(path));
    paths
        .filter_map(|path| stored::read_or_discard(&path).ok()?)
        .filter(|refusal: &Refusal| refusal.format == FORMAT)
}
