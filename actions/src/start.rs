//! A container that is about to start: its mounts, its image and its record.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::fd::{self, HANDLE, Root};
use mountwarden_linux::host_mounts::HostMounts;
use mountwarden_linux::process::{ProcDir, Process};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::{Content, FORMAT, Key, Launch, Record, TrackedBind, User};
use mountwarden_policy::Container;
use mountwarden_policy::binds::{Bind, VolumeKind};

use crate::admission::Judged;
use crate::mount_points;
use crate::view::{Entrance, View};

pub struct Start<'a> {
    pub container: &'a Container<'a>,
    pub host: &'a HostMounts,
    pub pod: LockedPod,
    pub record: Record,
    rootfs: PathBuf,
    phase: Phase,
    view: OnceCell<View>,
}

enum Phase {
    /// In the shim, with the place that each of the spec's destinations will lead to.
    BeforeRuntime(HashMap<PathBuf, PathBuf>),
    /// In the hook, with the container's first process, and its root with its mounts.
    Mounted(ProcDir, Root),
}

impl<'a> Start<'a> {
    /// For a container that waits for its hook. Locks the pod. The record is not saved yet.
    pub fn mounted(judged: &Judged<'a>, pid: i32) -> Result<Self> {
        let (process, dir) =
            Process::with_dir(pid).with_context(|| format!("finding its process, pid {pid}"))?;
        let rootfs = rootfs_of(judged)?;
        let entrance = Entrance::of(&dir)?;
        entrance.ensure_not_ours()?;
        let root = entrance.open_rootfs(&rootfs)?;
        let record = Record {
            mount_namespace: entrance.namespace_inode,
            rootfs_mount: fd::place(&root)?.mount_id,
            user: held_back_user(judged.container, |inside| {
                dir.uid_map()?.to_host(inside).context("its user has no id on the host")
            })?,
            ..blank_record(judged, process)
        };
        Self::new(judged, record, rootfs, Phase::Mounted(dir, Root::with_mounts(root)))
    }

    /// The same for the shim, which will become the runtime. `None` for a container that the agent
    /// could not [adopt](crate::adopt), or whose mounts cannot be told beforehand.
    pub fn before_runtime(judged: &Judged<'a>, state_dirs: &[PathBuf]) -> Result<Option<Self>> {
        let record = blank_record(judged, Process::of(std::process::id().try_into()?)?);
        if record.user_namespace || record.has_sys_admin {
            return Ok(None);
        }
        let rootfs = rootfs_of(judged)?;
        let (image, mounts) = (fd::open_exact(&rootfs, HANDLE)?, &judged.container.spec.mounts);
        let Some(points) = mount_points::predict(&image, mounts) else { return Ok(None) };
        let state_dirs = state_dirs.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        let record = Record {
            user: held_back_user(judged.container, Ok)?,
            behind_shim: true,
            launch: Some(Launch { state_dirs, rootfs: rootfs.clone() }),
            ..record
        };
        Self::new(judged, record, rootfs, Phase::BeforeRuntime(points)).map(Some)
    }

    fn new(judged: &Judged<'a>, record: Record, rootfs: PathBuf, phase: Phase) -> Result<Self> {
        let (container, host) = (judged.container, judged.facts.mounts());
        let pod = LockedPod::lock(&record.key)?;
        let mut start = Self { container, host, pod, record, rootfs, phase, view: OnceCell::new() };
        for bind in container.binds.iter().filter(|it| it.volume(VolumeKind::EmptyDir).is_some()) {
            let tracked = start.track(bind)?;
            start.record.binds.extend(tracked);
        }
        Ok(start)
    }

    pub fn is_mounted(&self) -> bool {
        matches!(self.phase, Phase::Mounted(..))
    }

    pub fn process(&self) -> Result<&ProcDir> {
        match &self.phase {
            Phase::Mounted(process, _) => Ok(process),
            Phase::BeforeRuntime(_) => bail!("its runtime has not made it yet"),
        }
    }

    /// Its mounts, read when a step first needs them. Most pods have no such step.
    pub fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => View::before_pivot(self.process()?, &self.rootfs)
                .map(|view| self.view.get_or_init(|| view)),
        }
    }

    /// To be called once the hook has added a mount.
    pub fn forget_view(&mut self) {
        self.view.take();
    }

    /// `None` if a later mount hides it.
    pub fn track(&self, bind: &Bind) -> Result<Option<TrackedBind>> {
        let content = match (bind.volume(VolumeKind::Csi), bind.volume(VolumeKind::EmptyDir)) {
            (Some(csi), _) => {
                Content::Csi { root: csi.root.clone(), sub_path: csi.sub_path.clone() }
            }
            (_, Some(_)) => Content::EmptyDir(bind.host_path()),
            _ => Content::Other,
        };
        Ok(self.mount_point(&bind.destination)?.map(|mount_point| TrackedBind {
            mount_point,
            source: bind.source.clone(),
            content,
            read_only: bind.read_only,
            id_mapped: bind.id_mapped,
            propagation: bind.propagation,
            fuse_origin: None,
        }))
    }

    /// Where the mount at a spec's `destination` is, as the container spells it. The runtime has
    /// just walked that path, so nothing on it hangs.
    fn mount_point(&self, destination: &Path) -> Result<Option<PathBuf>> {
        let root = match &self.phase {
            Phase::BeforeRuntime(points) => return Ok(points.get(destination).cloned()),
            Phase::Mounted(_, root) => root,
        };
        let Ok(handle) = root.open(destination, HANDLE) else { return Ok(None) };
        let place = fd::place(&handle)?;
        if !place.is_mount_root || place.mount_id == self.record.rootfs_mount {
            return Ok(None);
        }
        let link = fd::proc_path(&handle).read_link().unwrap_or_default();
        // That ending may be the kernel's note on a bind's source, or a part of the name.
        let is_exact = !link.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        Ok(match link.strip_prefix(&self.rootfs) {
            Ok(inside) if is_exact => Some(Path::new("/").join(inside)),
            _ => self.view()?.mount_point(root, destination),
        })
    }

    pub fn save(&self) -> Result<()> {
        self.pod.save(&self.record)
    }

    pub fn log(&self, event: Event, message: impl std::fmt::Display) {
        Subject::of(&self.record).log(event, message);
    }

    pub fn warn_on_error(&self, result: Result<()>) {
        result.unwrap_or_else(|error| self.log(Event::WARNED, error));
    }

    pub fn siblings(&self) -> Vec<Record> {
        self.pod.running_besides(&self.record.key)
    }

    pub fn image(&self) -> Result<Root> {
        Root::image(&self.rootfs).context("opening its image")
    }

    /// The container's own handle on a directory of its image. `None` if a mount covers it there.
    pub fn uncovered(&self, in_image: &OwnedFd) -> Result<Option<(OwnedFd, PathBuf)>> {
        // Before the pivot, the container spells the path as the host does.
        let path = fd::proc_path(in_image).read_link()?;
        let view = self.view()?;
        if view.mounts.holding(&path) != Some(&view.rootfs) {
            return Ok(None);
        }
        let inside = view.open_path(&path)?;
        ensure!(fd::is_same_file(&inside, in_image)?, "its image changed meanwhile");
        Ok(Some((inside, path)))
    }
}

fn rootfs_of(judged: &Judged) -> Result<PathBuf> {
    judged.container.rootfs.canonicalize().context("finding its root")
}

/// What the spec alone says.
fn blank_record(judged: &Judged, process: Process) -> Record {
    let &Judged { container, bundle, behind_shim, .. } = judged;
    Record {
        format: FORMAT,
        key: Key::new(container.identity, container.id, &bundle.dir),
        id: container.id.into(),
        identity: container.identity.clone(),
        process,
        mount_namespace: 0,
        rootfs_mount: 0,
        user_namespace: container.spec.linux.namespaces.iter().any(|entry| entry.kind == "user"),
        has_sys_admin: container.capabilities.contains("SYS_ADMIN"),
        user: None,
        behind_shim,
        mount_label: container.spec.linux.mount_label.clone(),
        ready: false,
        launch: None,
        binds: Vec::new(),
        overlays: Vec::new(),
        work_dirs: Vec::new(),
        collected: Vec::new(),
        collecting: Vec::new(),
        fuse: None,
        borrowed: Vec::new(),
        leaks: Vec::new(),
        temporary_acls: Vec::new(),
        acl_entries: Vec::new(),
    }
}

fn held_back_user(
    container: &Container,
    to_host: impl FnOnce(u32) -> Result<u32>,
) -> Result<Option<User>> {
    let inside = container.process.user.uid;
    if inside == 0
        && ["DAC_OVERRIDE", "FOWNER"].iter().all(|it| container.capabilities.contains(*it))
    {
        return Ok(None);
    }
    Ok(Some(User { inside, on_host: to_host(inside)? }))
}
