//! Matches a running container's mounts with its spec's, and says what each one needs. It asks no
//! file system that can hang.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::fd::{self, ENTRY};
use mountwarden_linux::{Mount, ProcDir, join, links};
use mountwarden_node::running::Running;
use mountwarden_node::{Bundle, Facts, Stage, Subject};
use mountwarden_policy::{Host as _, Propagation, capability, clean, kubelet, spec};

use super::history::generation;
use super::host::{HostState, Successor, is_csi_target};
use super::may_pass;
use crate::View;

pub struct ContainerMounts {
    pub running: Running,
    pub process: ProcDir,
    pub bundle: Bundle,
    pub view: View,
    /// The spec's mounts that no later one hides, in order: each one's index, place and source.
    points: Vec<(usize, PathBuf, PathBuf)>,
}

/// A bind of the spec's, or a mount of the host's that one has brought along.
pub struct BindMount<'a> {
    pub bind: &'a spec::Mount,
    pub is_beneath: bool,
    pub point: &'a Path,
    /// Its path on the host.
    pub source: PathBuf,
    /// What the container has there now.
    pub top: Option<&'a Mount>,
}

pub enum Cure<'a> {
    /// Propagation has brought a new mount, with the driver's flags.
    MakeReadOnly,
    /// If it is dead or missing, from the first of these that answers.
    Replace(Vec<Successor<'a>>),
    /// It shows the directory beneath its driver's mount, having started while that was away.
    ReplaceBare(Successor<'a>),
}

impl ContainerMounts {
    /// From one of [`mountwarden_node::running::dirs`]. `None` unless a container runs there.
    pub fn read(dir: &Path, host: &HostState) -> Result<Option<Self>> {
        let running = match Running::in_dir(dir) {
            Ok(Some(running)) => running,
            Err(error) if may_pass(&error) => return Err(error),
            Ok(None) | Err(_) => return Ok(None),
        };
        match Self::of(running.clone(), host) {
            Err(_) if !running.is_running() || !running.bundle.exists() => Ok(None),
            container => container.map(Some),
        }
    }

    fn of(running: Running, host: &HostState) -> Result<Self> {
        let process = ProcDir::open(running.pid)?;
        let bundle = running.read_bundle(&host.settings)?;
        let view = View::of_namespace(&process)?;
        let facts = Facts::new(Stage::Offline);
        let (mut points, mut later) = (Vec::new(), HashSet::new());
        for (index, mount) in bundle.spec.mounts.iter().enumerate().rev() {
            let point = resolve(&view, &mount.destination);
            if !point.ancestors().any(|above| later.contains(above)) {
                later.insert(point.clone());
                // Any link but the system's could be a tenant's by now.
                let source = mount
                    .is_bind()
                    .then(|| facts.follow_system_links(&bundle.dir.join(&mount.source)));
                points.push((index, point, source.unwrap_or_default()));
            }
        }
        points.reverse();
        Ok(Self { running, process, bundle, view, points })
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject::new(&self.bundle.identity, &self.running.id)
    }

    pub fn has_user_namespace(&self) -> bool {
        self.bundle.spec.lists_user_namespace()
    }

    pub fn has_sys_admin(&self) -> bool {
        let mut names = self.bundle.spec.process.capabilities.names();
        names.any(|name| capability::normalise(name) == "SYS_ADMIN")
    }

    /// The spec's mounts, of every type.
    pub fn mounts(&self) -> impl Iterator<Item = BindMount<'_>> {
        self.points.iter().map(|(index, point, source)| {
            let (bind, top) =
                (&self.bundle.spec.mounts[*index], self.view.mounts.mounted_at(point));
            BindMount { bind, is_beneath: false, point, source: source.clone(), top }
        })
    }

    pub fn mounts_inside<'a>(&'a self, point: &'a Path) -> impl Iterator<Item = BindMount<'a>> {
        self.mounts().filter(move |it| it.point != point && it.point.starts_with(point))
    }

    pub fn volumes(&self) -> impl Iterator<Item = BindMount<'_>> {
        let table = &self.view.mounts;
        let binds = self.mounts().filter(|it| it.bind.is_bind());
        let beneath = table.iter().filter(|mount| mount.can_hang()).filter_map(|mount| {
            let point = &*mount.mount_point;
            let (index, above, source) = self.points.iter().rfind(|it| point.starts_with(&it.1))?;
            let bind = &self.bundle.spec.mounts[*index];
            // With propagation, the next mount comes by itself.
            if above == point || !bind.is_bind() || bind.propagation() != Propagation::None {
                return None;
            }
            let source = join(source, point.strip_prefix(above).ok()?);
            // Other pods' volumes come and go.
            (!kubelet::is_in_a_volume(&source) && table.mounted_at(point) == Some(mount))
                .then_some(BindMount { bind, is_beneath: true, point, source, top: Some(mount) })
        });
        binds.chain(beneath)
    }

    pub fn cure<'h>(&self, volume: &BindMount, host: &'h HostState) -> Option<Cure<'h>> {
        let BindMount { bind, source, .. } = volume;
        let shown = host.mounts.holding(source)?;
        let is_whole_volume = shown.mount_point == *source && host.is_volume_root(source);
        let is_csi = is_whole_volume && is_csi_target(source);
        if !shown.can_hang() && !is_csi {
            return None;
        }
        let (at_source, path) = (Successor::at(shown, source)?, shown.location_of(source)?.path);
        let Some(top) = volume.top else {
            return self.has_lost(volume, &path).then(|| Cure::Replace(vec![at_source]));
        };
        let is_stacked = self.view.mounts.parent(top)?.mount_point == top.mount_point;
        let has_propagated = top.master.or(top.peer_group).is_some();
        let is_bare = is_csi && is_bare_directory(top, source, host);
        let is_leftover = self.is_half_swapped(top, is_bare);
        if is_stacked && !has_propagated && !is_leftover && self.is_own(volume, top) {
            return None;
        }
        let is_widened = bind.is_read_only() && !top.has_option("ro");
        let is_hosts = top.master.is_some() || has_propagated && top.device == shown.device;
        if is_stacked && is_hosts && is_widened {
            return Some(Cure::MakeReadOnly);
        }
        if !top.can_hang() {
            return (is_bare && shown.shows() != top.shows())
                .then_some(Cure::ReplaceBare(at_source));
        }
        // Else the path has come to lie on a mount further up, or to show a wider directory.
        let is_same_place = is_whole_volume || path == top.root;
        let is_alike =
            shown.fs_type == top.fs_type || !volume.is_beneath && (shown.is_fuse() || is_csi);
        let mut origins = host.successors(source);
        origins.insert(0, at_source);
        origins.retain(|origin| origin.mount.device != top.device);
        (is_same_place && is_alike && !origins.is_empty()).then_some(Cure::Replace(origins))
    }

    /// Whether a killed agent has put the new mount beneath `top` already. What a container
    /// mounts itself is later than what it covers.
    pub fn is_half_swapped(&self, top: &Mount, is_bare: bool) -> bool {
        let below = self.view.mounts.parent(top).filter(|it| it.mount_point == top.mount_point);
        below.is_some_and(|below| match (generation(below.device), generation(top.device)) {
            _ if is_bare => true,
            (Some(below), Some(top)) => below > top,
            _ => below.fs_type == top.fs_type && below.device != top.device,
        })
    }

    /// Whether the container made this private mount on top of another. The runtime stacks them
    /// too: where a spec names a place twice, and beneath a bind, where the host has a stack.
    fn is_own(&self, volume: &BindMount, top: &Mount) -> bool {
        let mounts = self.bundle.spec.mounts.iter();
        let named = mounts.filter(|mount| mount.destination == volume.bind.destination).count();
        !volume.is_beneath && self.view.mounts.at(&top.mount_point).count() > named
    }

    /// Whether a bind of `root` has gone: with a dead mount around it, or in a swap that was killed
    /// before Linux 6.5. The container could also have unmounted it, or moved its directory.
    fn has_lost(&self, volume: &BindMount, root: &Path) -> bool {
        let is_moved = |mount: &Mount| {
            mount.root == root
                && mount.can_hang()
                && *mount != self.view.rootfs
                && self.points.iter().all(|(_, point, _)| *point != mount.mount_point)
        };
        let table = &self.view.mounts;
        table.at(volume.point).next().is_none()
            && !self.has_sys_admin()
            && !table.iter().any(is_moved)
    }
}

/// Whether a container's mount shows the directory that the host's mounts at `target` cover.
fn is_bare_directory(mount: &Mount, target: &Path, host: &HostState) -> bool {
    host.mounts.at(target).any(|drivers| {
        host.mounts.parent(drivers).is_some_and(|below| below.mount_point != target)
            && host.mounts.covered_by(drivers) == Some(mount.shows())
    })
}

/// Where a spec's destination leads, as far as that shows without asking a volume's daemon.
fn resolve(view: &View, destination: &Path) -> PathBuf {
    let spelled = clean(Path::new("/").join(destination));
    if view.mounts.at(&spelled).next().is_some() {
        return spelled;
    }
    let (Ok(followed) | Err(followed)) = links::follow(&spelled, |path| {
        let base = view.mounts.holding(path)?;
        if base.mount_point == path {
            return Some(None);
        }
        let (dir, name) =
            (!base.can_hang() || *base == view.rootfs).then(|| view.open_parent(path))?.ok()?;
        fd::open_across(dir, name, ENTRY).and_then(links::target).ok()
    });
    followed
}
