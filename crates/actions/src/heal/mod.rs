//! Swaps a running container's dead mount for the one that its CSI driver or its FUSE daemon has
//! made since. It works from the mount tables and the specs, and needs nothing from the start.

mod container;
mod history;
mod host;
mod probe;
mod rebind;
mod swap;
mod watch;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use container::ContainerMounts;
use history::{Sightings, generation};
use host::HostState;
use mountwarden_linux::{Device, fd};
use mountwarden_node::running::{self, Running};
use mountwarden_node::{Event, Subject};
use mountwarden_policy::{Identity, Mode, quoted};
use probe::Unwell;
use swap::Swap;
pub use watch::MountWatch;

use crate::admission::allowance;
use crate::threads::lock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// A piece of healing. Those that can wait on a daemon wait on one volume's, and hold up no other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Find what may need healing on the whole node.
    Survey,
    /// The same for the container of this directory. Even a look at a stuck process can wait.
    Inspect(PathBuf),
    /// Heal one mount of the container of `dir`.
    Swap { dir: PathBuf, point: PathBuf },
    /// Heal the host's mount at this path in a pod's directory. One of its containers, if it has
    /// any, tells whose the pod is.
    Rebind(PathBuf, Option<Running>),
    /// Ask the host's mount at this path whether it is dead or hung. A survey then names its users.
    Probe(PathBuf),
}

#[derive(PartialEq)]
pub enum Attempt {
    Done,
    Healed,
    /// To be tried again: no event will tell when a daemon dies, or a runtime is done.
    NotYet,
}

/// Whether an error is the system's, and so may pass. Any other is a refusal.
pub fn may_pass(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<rustix::io::Errno>())
}

#[derive(Default)]
pub struct Healer {
    history: Mutex<Arc<Sightings>>,
    /// As the last survey saw it. Each new mount brings another.
    surveyed: Mutex<Option<Arc<HostState>>>,
    /// What the probes have found, with each file system's generation.
    unwell: Mutex<HashMap<Device, (Option<u64>, Unwell)>>,
    /// The warnings given so far, by a directory that lasts as long as their subject.
    told: Mutex<HashMap<PathBuf, HashSet<String>>>,
}

fn kind(is_csi: bool) -> &'static str {
    if is_csi { "CSI volume" } else { "FUSE mount" }
}

fn is_observed(identity: &Identity) -> bool {
    allowance(identity).mode == Some(Mode::Observe)
}

fn proc_dir(running: &Running) -> PathBuf {
    format!("/proc/{}", running.pid).into()
}

impl Healer {
    pub fn load() -> Self {
        Self { history: Arc::new(Sightings::load()).into(), ..Self::default() }
    }

    fn history(&self) -> Arc<Sightings> {
        lock(&self.history).clone()
    }

    /// `queue` takes the tasks that follow from this one.
    pub fn run(&self, task: &Task, queue: &dyn Fn(Task)) -> Result<Attempt> {
        let host = || HostState::read(self.history());
        match task {
            Task::Survey => self.survey(host()?.into(), queue)?,
            // It may have got the dead mount already.
            Task::Inspect(dir) if running::is_being_created(dir) => return Ok(Attempt::NotYet),
            Task::Inspect(dir) => self.inspect(dir, queue)?,
            Task::Swap { dir, point } => return self.swap(&host()?, dir, point, queue),
            Task::Rebind(path, running) => return self.rebind(&host()?, path, running.as_ref()),
            Task::Probe(path) => self.probe(path, queue)?,
        }
        Ok(Attempt::Done)
    }

    fn survey(&self, host: Arc<HostState>, queue: &dyn Fn(Task)) -> Result<()> {
        lock(&self.told).retain(|subject, _| subject.exists());
        lock(&self.unwell).retain(|device, (then, _)| generation(*device) == *then);
        *lock(&self.surveyed) = Some(host.clone());
        let dirs = running::dirs(&host.mounts)?;
        dirs.iter().cloned().map(Task::Inspect).for_each(queue);

        let pods = LazyCell::new(|| {
            HashMap::<_, _>::from_iter(dirs.iter().filter_map(|dir| {
                let found = Running::in_dir(dir).ok()??;
                Some((found.read_bundle(&host.settings).ok()?.identity.pod()?.uid.clone()?, found))
            }))
        });
        for mount in host.mounts.iter().filter(|mount| mount.can_hang()) {
            let path = &mount.mount_point;
            if let Some(place) = host.pod_path(path).filter(|_| !host.successors(path).is_empty()) {
                queue(Task::Rebind(path.clone(), pods.get(place.uid).cloned()));
            }
        }
        Ok(())
    }

    fn inspect(&self, dir: &Path, queue: &dyn Fn(Task)) -> Result<()> {
        let Some(host) = lock(&self.surveyed).clone() else { return Ok(()) };
        let Some(container) = ContainerMounts::read(dir, &host)? else { return Ok(()) };
        let has_unwell = !lock(&self.unwell).is_empty();
        for volume in container.volumes().take_while(|_| has_unwell) {
            let Some(device) = volume.top.map(|top| top.device) else { continue };
            let Some((_, unwell)) = lock(&self.unwell).get(&device).copied() else { continue };
            let root = host.mounts.holding(&volume.source).filter(|it| it.device == device);
            if let Some(root) = root.filter(|_| !is_observed(&container.bundle.identity)) {
                let message = describe(&host, &root.mount_point, unwell);
                self.warn_once(proc_dir(&container.running), container.subject(), message);
            }
        }
        for volume in container.volumes().filter(|it| container.cure(it, &host).is_some()) {
            queue(Task::Swap { dir: dir.into(), point: volume.point.into() });
        }
        Ok(())
    }

    fn swap(
        &self,
        host: &HostState,
        dir: &Path,
        point: &Path,
        queue: &dyn Fn(Task),
    ) -> Result<Attempt> {
        let Some(container) = &ContainerMounts::read(dir, host)? else { return Ok(Attempt::Done) };
        let running = &container.running;
        let volume = container.volumes().find(|volume| volume.point == point);
        let cure = volume.as_ref().and_then(|volume| container.cure(volume, host));
        let due = volume.as_ref().zip(cure).filter(|_| !is_observed(&container.bundle.identity));
        let Some((volume, cure)) = due else { return Ok(Attempt::Done) };
        let is_in_a_dead_one = || {
            let mut above =
                container.volumes().filter(|it| it.point != point && point.starts_with(it.point));
            above.any(|outer| container.cure(&outer, host).is_some())
        };
        match (Swap { host, container, volume }).apply(cure) {
            Ok(Attempt::Healed) => {
                lock(&self.told).remove(&proc_dir(running));
                // A volume inside it has come back as the host has it, which may be dead too.
                if container.mounts_inside(point).next().is_some() {
                    queue(Task::Inspect(dir.into()));
                }
                Ok(Attempt::Healed)
            }
            Err(_) if !running.is_running() => Ok(Attempt::Done),
            Err(error) if may_pass(&error) && is_in_a_dead_one() => Ok(Attempt::NotYet),
            Err(error) => Ok(self.failed(proc_dir(running), container.subject(), point, error)),
            outcome => outcome,
        }
    }

    fn rebind(&self, host: &HostState, path: &Path, running: Option<&Running>) -> Result<Attempt> {
        let bundle =
            running.filter(|it| it.bundle.exists()).map(|it| it.read_bundle(&host.settings));
        let identity = bundle.transpose()?.map(|bundle| bundle.identity);
        // With no container to tell whose it is, the node's mode counts.
        if is_observed(identity.as_ref().unwrap_or(&Identity::Disputed)) {
            return Ok(Attempt::Done);
        }
        let dir = path.parent().unwrap_or(path);
        match rebind::replace(host, path) {
            Err(_) if !dir.exists() => Ok(Attempt::Done),
            Err(error) => Ok(self.failed(dir.into(), Subject::default(), path, error)),
            outcome => outcome,
        }
    }

    fn probe(&self, path: &Path, queue: &dyn Fn(Task)) -> Result<()> {
        // It may have been unmounted since.
        let Ok(mount) = probe::copy_of(path) else { return Ok(()) };
        let device = fd::place(&mount)?.device;
        probe::check(&mount, |unwell| match unwell {
            None => drop(lock(&self.unwell).remove(&device)),
            Some(unwell) => {
                let now = (generation(device), unwell);
                if lock(&self.unwell).insert(device, now) != Some(now) {
                    queue(Task::Survey);
                }
            }
        })
    }

    fn failed(&self, dir: PathBuf, subject: Subject, path: &Path, error: anyhow::Error) -> Attempt {
        self.warn_once(dir, subject, format!("cannot heal {}: {error:#}", quoted(path)));
        if may_pass(&error) { Attempt::NotYet } else { Attempt::Done }
    }

    fn warn_once(&self, dir: PathBuf, subject: Subject, message: String) {
        let is_new = lock(&self.told).entry(dir).or_default().insert(message.clone());
        if is_new {
            subject.log(Event::VOLUME_UNWELL, message);
        }
    }
}

fn describe(host: &HostState, root: &Path, unwell: Unwell) -> String {
    let is_csi = host.is_csi(root);
    let server = if is_csi { "driver" } else { "daemon" };
    let condition = match unwell {
        Unwell::Dead(error) => format!("dead ({error}); it heals when its {server} mounts again"),
        Unwell::Hung => format!("hung: no answer in {} seconds", probe::TIMEOUT.as_secs()),
    };
    format!("the {} at {} is {condition}", kind(is_csi), quoted(root))
}
