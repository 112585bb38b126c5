//! A container that is about to start: its mounts, its image and its record.

use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE, Root};
use mountwarden_linux::{Credentials, HostMounts, ProcDir, Process};
use mountwarden_node::{
    Content, Event, FORMAT, Key, LockedPod, Record, Subject, TrackedBind, User, state,
};
use mountwarden_policy::{Bind, Container, VolumeKind};

use crate::View;
use crate::admission::Judged;
use crate::siblings::{self, Sibling, held_back_user};
use crate::view::MountNamespace;

pub struct Start<'a> {
    pub container: &'a Container<'a>,
    pub host: &'a HostMounts,
    /// It is stored only if a step saves it.
    pub record: Record,
    pub began: Instant,
    is_recorded: Cell<bool>,
    /// The container's first process. `None` in the shim.
    process: Option<ProcDir>,
    pod: OnceCell<LockedPod>,
    siblings: OnceCell<Vec<Sibling>>,
    view: OnceCell<View>,
}

/// The error of a step that the shim has tried, and that needs the container's process or mounts.
#[derive(Debug, thiserror::Error)]
#[error("its runtime has not made it yet")]
pub struct NeedsHook;

impl<'a> Start<'a> {
    /// The start as the shim has it, before it becomes the runtime.
    pub fn before_runtime(judged: &Judged<'a>) -> Self {
        let (container, host) = (judged.container, judged.facts.mounts());
        let (is_recorded, pod, siblings, view) = Default::default();
        let (record, began) = (blank_record(judged), Instant::now());
        Self { container, host, record, began, is_recorded, process: None, pod, siblings, view }
    }

    /// The start of a container that waits for its hook.
    pub fn mounted(judged: &Judged<'a>, pid: i32) -> Result<Self> {
        let mut start = Self::before_runtime(judged);
        let (process, dir) =
            Process::with_dir(pid).with_context(|| format!("finding its process, pid {pid}"))?;
        let mount_ns = MountNamespace::of(&dir)?;
        mount_ns.ensure_not_ours()?;
        start.record = Record {
            process,
            mount_namespace: mount_ns.namespace_inode,
            rootfs_mount: fd::place(mount_ns.open_rootfs(&start.rootfs()?)?)?.mount_id,
            user: held_back_user(judged.container, Some(&dir))?,
            ..start.record
        };
        Ok(Self { process: Some(dir), ..start })
    }

    pub fn is_mounted(&self) -> bool {
        self.process.is_some()
    }

    pub fn process(&self) -> Result<&ProcDir> {
        self.process.as_ref().ok_or_else(|| NeedsHook.into())
    }

    /// Its user, unless that is a root whom no owner or mode holds back.
    pub fn user(&self) -> Result<Option<User>> {
        if self.record.user_namespace {
            self.process()?;
        }
        Ok(self.record.user)
    }

    /// Its user, as the file system behind `bind` sees it.
    pub fn credentials(&self, bind: &Bind) -> Result<Credentials> {
        let user = &self.container.process.user;
        let (mut uid, mut gids) = (user.uid, [&[user.gid], &user.additional_gids[..]].concat());
        let is_shifted = self.record.user_namespace && !bind.id_mapped;
        if is_shifted {
            let (uids, map) = (self.process()?.uid_map()?, self.process()?.gid_map()?);
            uid = uids.to_host(uid).context("its user has no id on the host")?;
            let shifted = gids.iter().map(|&gid| map.to_host(gid)).collect::<Option<_>>();
            gids = shifted.context("its group has no id on the host")?;
        }
        let overrides_modes = uid == 0 && self.container.capabilities.contains("DAC_OVERRIDE");
        Ok(Credentials { uid, gid: gids[0], groups: gids, overrides_modes })
    }

    /// Its name in its pod.
    pub fn name(&self) -> &str {
        self.record.identity.pod().and_then(|pod| pod.container.as_deref()).unwrap_or_default()
    }

    /// The kubelet's directory for its pod, which no container can write.
    pub fn pod_dir(&self) -> Option<&Path> {
        self.container.pod_dirs.iter().map(PathBuf::as_path).find(|dir| dir.is_dir())
    }

    fn rootfs(&self) -> Result<PathBuf> {
        self.container.rootfs.canonicalize().context("finding its root")
    }

    /// Its mounts, read when a step first needs them. Most pods have no such step.
    pub fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => View::before_pivot(self.process()?, &self.rootfs()?)
                .map(|view| self.view.get_or_init(|| view)),
        }
    }

    /// To be called once the hook has added a mount.
    pub fn forget_view(&mut self) {
        self.view.take();
    }

    /// Notes in the record where it has its pod's emptyDirs, but for those that a later mount hides.
    pub fn track_empty_dirs(&mut self) -> Result<()> {
        let (view, binds) = (self.view()?, self.container.binds.iter());
        let root = view.root()?;
        let track = |bind: &Bind| {
            let Bind { source, read_only, id_mapped, propagation, .. } = bind.clone();
            bind.volume(VolumeKind::EmptyDir)?;
            let mount_point = view.mount_point(&root, &bind.destination)?;
            let content = Content::EmptyDir(bind.host_path());
            Some(TrackedBind { mount_point, source, content, read_only, id_mapped, propagation })
        };
        self.record.binds = binds.filter_map(track).collect();
        Ok(())
    }

    /// Fails if the runtime has mounted anything but `source` for this bind. The shim's binds are
    /// the kubelet's, which no tenant can swap.
    pub fn ensure_mounted_from(&self, bind: &Bind, source: &OwnedFd) -> Result<()> {
        if self.is_mounted() {
            let mounted = self.view()?.root()?.open(&bind.destination, HANDLE)?;
            let is_volume =
                fd::place(&mounted)?.is_mount_root && fd::is_same_file(mounted, source)?;
            ensure!(is_volume, "what the container has there is not its volume");
        }
        Ok(())
    }

    /// Its pod, locked from the first call until the start's end.
    pub fn pod(&self) -> Result<&LockedPod> {
        match self.pod.get() {
            Some(pod) => Ok(pod),
            None => LockedPod::lock(&self.record.key).map(|pod| self.pod.get_or_init(|| pod)),
        }
    }

    pub fn save(&self) -> Result<()> {
        self.process()?;
        self.is_recorded.set(true);
        self.pod()?.save(&self.record)
    }

    pub fn is_recorded(&self) -> bool {
        self.is_recorded.get()
    }

    pub fn pod_has_records(&self) -> bool {
        !state::pod_records(&self.record.key).is_ok_and(|records| records.is_empty())
    }

    pub fn log(&self, event: Event, message: impl std::fmt::Display) {
        Subject::of(&self.record).log(event, message);
    }

    /// Logs an error as a warning, unless it calls for the hook.
    pub fn warn_on_error(&self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if !error.is::<NeedsHook>() => self.log(Event::WARNED, error),
            other => other?,
        }
        Ok(())
    }

    /// The other containers of its pod that run.
    pub fn siblings(&self) -> &[Sibling] {
        self.siblings.get_or_init(|| siblings::of(self))
    }

    /// The records of those that have one.
    pub fn recorded_siblings(&self) -> Result<Vec<Record>> {
        match self.pod_has_records() {
            true => Ok(self.pod()?.running_besides(&self.record.key)),
            false => Ok(Vec::new()),
        }
    }

    pub fn image(&self) -> Result<Root> {
        Root::image(&self.rootfs()?).context("opening its image")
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

/// What the spec alone says.
fn blank_record(judged: &Judged) -> Record {
    let &Judged { container, bundle, behind_shim, .. } = judged;
    Record {
        format: FORMAT,
        key: Key::new(container.identity, container.id, &bundle.dir),
        id: container.id.into(),
        identity: container.identity.clone(),
        user_namespace: container.spec.lists_user_namespace(),
        has_sys_admin: container.capabilities.contains("SYS_ADMIN"),
        user: held_back_user(container, None).unwrap_or_default(),
        behind_shim,
        mount_label: container.spec.linux.mount_label.clone(),
        ..Record::default()
    }
}
