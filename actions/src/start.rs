//! A container that waits for its hook: its mounts, its image and its record.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, Root};
use mountwarden_linux::mount_table::MountTable;
use mountwarden_linux::process::{ProcDir, Process};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::{Content, FORMAT, Key, Record, TrackedBind, User};
use mountwarden_policy::Container;
use mountwarden_policy::binds::{Bind, VolumeKind};

use crate::admission::Judged;
use crate::view::View;

pub struct Start<'a> {
    pub container: &'a Container<'a>,
    pub host: &'a MountTable,
    pub process: ProcDir,
    pub view: View,
    pub pod: LockedPod,
    pub record: Record,
    rootfs: PathBuf,
}

impl<'a> Start<'a> {
    /// Locks the pod. The record is not saved yet.
    pub fn new(judged: &Judged<'a>, pid: i32) -> Result<Self> {
        let &Judged { container, bundle, facts, behind_shim, .. } = judged;
        let (process, dir) =
            Process::with_dir(pid).with_context(|| format!("finding its process, pid {pid}"))?;
        let rootfs = bundle
            .dir
            .join(&container.spec.root.path)
            .canonicalize()
            .context("finding its root")?;
        let view = View::before_pivot(&dir, &rootfs)?;

        let key = Key::new(container.identity, container.id, &bundle.dir);
        let pod = LockedPod::lock(&key)?;
        let record = Record {
            format: FORMAT,
            key,
            id: container.id.into(),
            identity: container.identity.clone(),
            process,
            mount_namespace: view.namespace_inode,
            rootfs_mount: view.rootfs.id,
            user_namespace: container
                .spec
                .linux
                .namespaces
                .iter()
                .any(|entry| entry.kind == "user"),
            has_sys_admin: container.capabilities.contains("SYS_ADMIN"),
            user: held_back_user(container, &dir)?,
            behind_shim,
            mount_label: container.spec.linux.mount_label.clone(),
            ready: false,
            binds: tracked_binds(container, &view)?,
            overlays: Vec::new(),
            work_dirs: Vec::new(),
            collected: Vec::new(),
            collecting: Vec::new(),
            fuse: None,
            borrowed: Vec::new(),
            leaks: Vec::new(),
            temporary_acls: Vec::new(),
        };
        Ok(Self { container, host: facts.mounts()?, process: dir, view, pod, record, rootfs })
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
        if self.view.mounts.holding(&path) != Some(&self.view.rootfs) {
            return Ok(None);
        }
        let inside = self.view.open_path(&path)?;
        ensure!(fd::is_same_file(&inside, in_image)?, "its image changed meanwhile");
        Ok(Some((inside, path)))
    }

    /// Looks at the mounts again, after the hook has added one.
    pub fn refresh(&mut self) -> Result<()> {
        self.view = View::before_pivot(&self.process, &self.rootfs)?;
        Ok(())
    }
}

/// The binds that other containers or the agent need to know of.
fn tracked_binds(container: &Container, view: &View) -> Result<Vec<TrackedBind>> {
    let root = view.root()?;
    let track = |bind: &Bind| {
        let content = match (bind.volume(VolumeKind::Csi), bind.volume(VolumeKind::EmptyDir)) {
            (Some(csi), _) => {
                Content::Csi { root: csi.root.clone(), sub_path: csi.sub_path.clone() }
            }
            (_, Some(_)) => Content::EmptyDir(bind.host_path()),
            _ => Content::Other,
        };
        Some(TrackedBind {
            mount_point: view.mount_point(&root, &bind.destination)?,
            source: bind.source.clone(),
            content,
            read_only: bind.read_only,
            id_mapped: bind.id_mapped,
            propagation: bind.propagation,
        })
    };
    let mut tracked: Vec<_> = container.binds.iter().filter_map(track).collect();

    // Of the rest, only those inside a CSI volume matter: healing has to bring them back.
    let is_csi = |bind: &&TrackedBind| matches!(bind.content, Content::Csi { .. });
    let csi: HashSet<_> =
        tracked.iter().filter(is_csi).map(|bind| bind.mount_point.clone()).collect();
    tracked.retain(|bind| {
        bind.content != Content::Other
            || bind.mount_point.ancestors().any(|above| csi.contains(above))
    });
    Ok(tracked)
}

fn held_back_user(container: &Container, process: &ProcDir) -> Result<Option<User>> {
    let inside = container.process.user.uid;
    if inside == 0
        && ["DAC_OVERRIDE", "FOWNER"].iter().all(|it| container.capabilities.contains(*it))
    {
        return Ok(None);
    }
    let on_host = process.uid_map()?.to_host(inside).context("its user has no id on the host")?;
    Ok(Some(User { inside, on_host }))
}
