//! Lists the containers that run on this node, from their runtimes' own state. No engine is asked,
//! so it works for all of them, and while they are down.

pub mod runtime_state;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::{MountTable, Process};
use mountwarden_policy::Settings;
use mountwarden_sources::bundle::{Bundle, CONFIG_NAME};
use rustix::io::Errno;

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

/// The running containers. Only root sees them.
pub fn containers() -> Vec<Running> {
    let dirs = dirs(&MountTable::of_host().unwrap_or_default()).unwrap_or_default();
    let live = dirs.iter().filter_map(|dir| Running::in_dir(dir).ok()?).filter(Running::is_running);
    live.map(|found| (found.pid, found)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// A directory for each container, whether it runs or not: its runtime's, or else its bundle.
pub fn dirs(host: &MountTable) -> io::Result<Vec<PathBuf>> {
    let below = |parents: Vec<PathBuf>| {
        let mut found = Vec::new();
        for parent in parents {
            match std::fs::read_dir(parent).map_err(|error| Errno::from_io_error(&error)) {
                Ok(entries) => found.extend(entries.flatten().map(|entry| entry.path())),
                Err(Some(lack @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => Err(lack)?,
                Err(_) => {}
            }
        }
        found.retain(|dir| !host.at(dir).any(|mount| mount.can_hang()));
        io::Result::Ok(found)
    };
    let mut dirs = below(below(vec!["/run".into(), CONTAINERD_RUNTIME_ROOTS.into()])?)?;
    dirs.retain(|dir| {
        has_begun(dir) || ["state.json", "status"].iter().any(|it| dir.join(it).is_file())
    });
    let is_listed = |bundle: &Path| {
        let in_root = BUNDLE_DIRS.iter().find_map(|dir| bundle.strip_prefix(dir).ok());
        in_root.is_some_and(|it| Path::new(CONTAINERD_RUNTIME_ROOTS).join(it).exists())
    };
    let bundles = below(below(BUNDLE_DIRS.map(PathBuf::from).into())?)?;
    dirs.extend(bundles.into_iter().filter(|bundle| !is_listed(bundle)));
    Ok(dirs)
}

/// Whether a runtime has begun a container in `dir`, and not started it. `crun run` makes no FIFO.
fn has_begun(dir: &Path) -> bool {
    let is_cruns = || {
        dir.parent().is_some_and(|root| root.ends_with("crun"))
            && dir.join(CONFIG_NAME).exists()
            && !dir.join("status").exists()
    };
    dir.join("exec.fifo").exists() || is_cruns()
}

/// Whether a runtime is still at work on the container in one of [`dirs`]. Some releases of runc
/// first record a helper of theirs, which stays in the host's mount namespace.
pub fn is_being_created(dir: &Path) -> bool {
    /// Past any engine's patience, so what is older has been abandoned.
    const LONGEST: Duration = Duration::from_secs(600);
    let namespace = |pid: &dyn std::fmt::Display| files::identity(format!("/proc/{pid}/ns/mnt"));
    let has_own =
        |it: Running| namespace(&it.pid).is_some_and(|own| Some(own) != namespace(&"self"));
    let age = || dir.metadata().ok()?.modified().ok().map(|it| it.elapsed().unwrap_or_default());
    has_begun(dir)
        && age().is_some_and(|age| age < LONGEST)
        && !Running::in_dir(dir).is_ok_and(|found| found.is_some_and(has_own))
}

impl Running {
    /// What one of [`dirs`] says. The process may have ended since.
    pub fn in_dir(dir: &Path) -> Result<Option<Self>> {
        let Some(id) = dir.file_name().and_then(|name| name.to_str()) else { return Ok(None) };
        let found = match BUNDLE_DIRS.iter().any(|bundles| dir.starts_with(bundles)) {
            true => if_present(std::fs::read_to_string(dir.join("init.pid")))?
                .and_then(|pid| Some((pid.trim().parse().ok()?, dir.to_owned()))),
            false => runtime_state::recorded(dir)?.map(|it| (it.process.pid, it.bundle)),
        };
        Ok(found.map(|(pid, bundle)| Self { id: id.into(), pid, bundle }))
    }

    /// Whether it runs: true unless it is seen not to.
    pub fn is_running(&self) -> bool {
        let unread = Process { pid: self.pid, started: 0 };
        Process::of(self.pid).map_or_else(|_| !unread.is_surely_gone(), Process::is_running)
    }

    pub fn read_bundle(&self, settings: &Settings) -> Result<Bundle> {
        Bundle::read(&self.bundle, CONFIG_NAME.as_ref(), None, settings)
    }
}
