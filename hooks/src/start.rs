//! A container that waits for its hook: its mounts, its image and its record.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_node::facts::Facts;
use mountwarden_node::fd::{self, HANDLE, Root};
use mountwarden_node::journal::{Event, Subject};
use mountwarden_node::mount_table::MountTable;
use mountwarden_node::process::{ProcDir, Process};
use mountwarden_node::record::{Content, FORMAT, Key, Record, TrackedBind, User};
use mountwarden_node::state::{self, LockedPod};
use mountwarden_node::view::View;
use mountwarden_node::{cleanup, leaks};
use mountwarden_policy::Container;
use mountwarden_policy::binds::{Bind, VolumeKind};
use mountwarden_policy::model::Propagation;
use mountwarden_policy::text::quoted;

use crate::invocation::State;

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
    /// Locks the pod and records the container. `None` if a hook that is registered twice has
    /// done all the work already.
    pub fn begin(
        container: &'a Container<'a>,
        facts: &'a Facts,
        state: &State,
        pid: i32,
        behind_shim: bool,
    ) -> Result<Option<Self>> {
        let (process, dir) =
            Process::with_dir(pid).with_context(|| format!("finding its process, pid {pid}"))?;
        let rootfs = state
            .bundle
            .join(&container.spec.root.path)
            .canonicalize()
            .context("finding its root")?;
        let view = View::before_pivot(&dir, &rootfs)?;

        let key = Key::new(container.identity, &state.id, &state.bundle);
        let pod = LockedPod::lock(&key)?;
        cleanup::forget_ended(&pod)?;
        if state::load(&key)?.is_some_and(|earlier| earlier.process == process && earlier.ready) {
            return Ok(None);
        }
        let record = Record {
            format: FORMAT,
            key,
            id: state.id.clone(),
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
            binds: Vec::new(),
            overlays: Vec::new(),
            work_dirs: Vec::new(),
            collected: Vec::new(),
            collecting: Vec::new(),
            fuse: None,
            borrowed: Vec::new(),
            leaks: Vec::new(),
            passing_acls: Vec::new(),
        };
        let mut start =
            Self { container, host: facts.mounts()?, process: dir, view, pod, record, rootfs };
        start.track_mounts()?;
        start.save()?;
        Ok(Some(start))
    }

    pub fn save(&self) -> Result<()> {
        self.pod.save(&self.record)
    }

    pub fn log(&self, event: Event, message: impl std::fmt::Display) {
        Subject::of(&self.record).log(event, message);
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

    fn track_mounts(&mut self) -> Result<()> {
        let root = self.view.root()?;
        // The runtime has just walked these paths, so they lead through nothing that hangs.
        let mount_point = |destination: &Path| {
            let mount = self.view.mount_of(&root.open(destination, HANDLE).ok()?).ok()?;
            (*mount != self.view.rootfs).then(|| self.view.inner_path(&mount.mount_point))
        };
        let binds = &self.container.binds;
        let tracked =
            binds.iter().filter_map(|bind| Some(self.track(bind, mount_point(&bind.destination)?)));
        let mut tracked: Vec<_> = tracked.collect();

        // Of the rest, only those inside a CSI volume matter: healing has to bring them back.
        let is_csi = |bind: &&TrackedBind| matches!(bind.content, Content::Csi { .. });
        let csi: std::collections::HashSet<_> =
            tracked.iter().filter(is_csi).map(|bind| bind.mount_point.clone()).collect();
        tracked.retain(|bind| {
            bind.content != Content::Other
                || bind.mount_point.ancestors().any(|above| csi.contains(above))
        });

        if binds.iter().any(|bind| bind.propagation == Propagation::Bidirectional) {
            let mounts = &self.container.spec.mounts;
            let points: Vec<_> =
                mounts.iter().filter_map(|mount| mount_point(&mount.destination)).collect();
            self.record.leaks =
                leaks::find(&self.view, self.host, points.iter().map(PathBuf::as_path));
        }
        self.record.binds = tracked;
        Ok(())
    }

    fn track(&self, bind: &Bind, mount_point: PathBuf) -> TrackedBind {
        let content = if let Some(volume) = bind.volume(VolumeKind::Csi) {
            if self.host.mounted_at(&volume.root).is_none() {
                let (inside, root) = (quoted(&bind.destination), quoted(&volume.root));
                let message = format!(
                    "the CSI volume at {inside} is not mounted at {root}, so writes land on the node's disk"
                );
                self.log(Event::VOLUME_UNWELL, message);
            }
            Content::Csi { root: volume.root.clone(), sub_path: volume.sub_path.clone() }
        } else if bind.volume(VolumeKind::EmptyDir).is_some() {
            Content::EmptyDir(bind.host_path())
        } else {
            Content::Other
        };
        TrackedBind {
            mount_point,
            source: bind.source.clone(),
            content,
            read_only: bind.read_only,
            id_mapped: bind.id_mapped,
            propagation: bind.propagation,
        }
    }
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
