//! Finds the mount that has taken a dead one's place on the host. It asks no file system that can
//! hang, and nothing here depends on what a container has done with its own mounts.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::{Mount, MountTable, files, mounts};
use mountwarden_node::settings_file;
use mountwarden_policy::{Settings, quoted};
use serde::Deserialize;

use super::history::{Sightings, generation};
use super::probe;

const CSI: &str = "kubernetes.io~csi";
const LOCAL: &str = "kubernetes.io~local-volume";

/// Whether a path is spelled as one at which a CSI driver mounts.
pub fn is_csi_target(path: &Path) -> bool {
    let mut names = path.iter().rev();
    names.next().is_some_and(|name| name == "mount") && names.nth(1).is_some_and(|it| it == CSI)
}

/// A path at which the kubelet has a volume or a subPath mounted.
pub struct PodPath<'a> {
    pub pod_dir: PathBuf,
    pub uid: &'a str,
    volume: &'a str,
    /// `None` for a subPath.
    plugin: Option<&'a str>,
}

/// A directory or a file on one of the host's mounts.
pub struct Successor<'a> {
    pub mount: &'a Mount,
    sub_path: PathBuf,
}

impl<'a> Successor<'a> {
    pub fn at(mount: &'a Mount, path: &Path) -> Option<Self> {
        Some(Self { mount, sub_path: path.strip_prefix(&mount.mount_point).ok()?.into() })
    }

    /// Opens it. `None` if it is dead, or no longer there. Waits for a daemon that is still starting.
    fn open_if_alive(&self) -> Result<Option<OwnedFd>> {
        let open = || {
            let top = files::if_present(fd::open_exact(&self.mount.mount_point, HANDLE))?;
            let Some(top) = top else { return anyhow::Ok(None) };
            let place = fd::place(&top)?;
            // Ids are reused. Only on a disk can the two devices differ.
            let is_same = place.mount_id == self.mount.id
                && (place.device == self.mount.device || !self.mount.can_hang());
            Ok(is_same.then_some(top))
        };
        let copy = open()?.map(mounts::clone_alone).transpose()?;
        if copy.is_none_or(|copy| probe::why_dead(&copy).is_some()) {
            return Ok(None);
        }
        match open()? {
            // The volume's content is the tenant's, so this follows no symlink.
            Some(top) if !self.sub_path.as_os_str().is_empty() => {
                let found = fd::open_beneath(top, &self.sub_path, HANDLE);
                found
                    .map(Some)
                    .with_context(|| format!("opening its subPath {}", quoted(&self.sub_path)))
            }
            top => Ok(top),
        }
    }
}

/// The first of these that answers, opened.
pub fn first_alive<'a>(origins: &[Successor<'a>]) -> Result<Option<(&'a Mount, OwnedFd)>> {
    let open = |origin: &Successor<'a>| Ok(origin.open_if_alive()?.map(|it| (origin.mount, it)));
    origins.iter().find_map(|origin| open(origin).transpose()).transpose()
}

pub struct HostState {
    pub mounts: MountTable,
    pub settings: Settings,
    history: Arc<Sightings>,
    /// The `pods` directory of each of the kubelet's roots.
    pods_dirs: Vec<PathBuf>,
}

impl HostState {
    pub fn read(history: Arc<Sightings>) -> Result<Self> {
        let mounts = MountTable::of_host().context("reading the host's mounts")?;
        let settings = settings_file::load().settings;
        let roots = settings.kubelet_roots.iter();
        let pods_dirs = roots.flat_map(|root| root.join("pods").canonicalize()).collect();
        Ok(Self { mounts, settings, history, pods_dirs })
    }

    pub fn pod_path<'a>(&self, path: &'a Path) -> Option<PodPath<'a>> {
        let (pods, rest) =
            self.pods_dirs.iter().find_map(|dir| Some((dir, path.strip_prefix(dir).ok()?)))?;
        let (uid, plugin, volume) = match Vec::from_iter(rest.to_str()?.split('/'))[..] {
            [uid, "volumes", CSI, volume, "mount"] => (uid, Some(CSI), volume),
            [uid, "volumes", plugin, volume] if plugin != CSI => (uid, Some(plugin), volume),
            [uid, "volume-subpaths", volume, _, _] => (uid, None, volume),
            _ => return None,
        };
        Some(PodPath { pod_dir: pods.join(uid), uid, volume, plugin })
    }

    pub fn is_volume_root(&self, path: &Path) -> bool {
        self.pod_path(path).is_some_and(|place| place.plugin.is_some())
    }

    /// The mount of the pod's volume that `path` is, or is a subPath of.
    fn volume_of(&self, path: &Path) -> Option<&Mount> {
        let PodPath { pod_dir, volume, plugin, .. } = self.pod_path(path)?;
        if plugin.is_some() {
            return self.mounts.mounted_at(path);
        }
        files::children(pod_dir.join("volumes")).find_map(|plugin| {
            let root = plugin.join(volume);
            self.mounts.mounted_at(&if plugin.ends_with(CSI) { root.join("mount") } else { root })
        })
    }

    /// Whether `path` is a CSI volume, or a subPath of one.
    pub fn is_csi(&self, path: &Path) -> bool {
        self.volume_of(path).is_some_and(|volume| is_csi_target(&volume.mount_point))
    }

    /// Where a later mount shows what the host shows at `path`, if that should be dead.
    pub fn successors(&self, path: &Path) -> Vec<Successor<'_>> {
        let Some(old) = self.mounts.holding(path).filter(|it| it.can_hang()) else {
            return Vec::new();
        };
        let volume = self.volume_of(path);
        let plugin = volume.and_then(|it| self.pod_path(&it.mount_point)?.plugin);
        // A driver may give a path to another tenant's volume. A local volume's is the admin's.
        let is_alike = |new: &&Mount| {
            new.fs_type == old.fs_type && (new.source == old.source || plugin == Some(LOCAL))
        };
        let mut sightings = self.history.of(old.device).peekable();
        let is_unseen = sightings.peek().is_none();
        let at_old_paths = sightings.filter_map(|seen| {
            self.mounts.mounted_at(&seen.mount_point).filter(|new| new.root == seen.root)
        });
        let staged = volume.filter(|_| is_unseen && plugin == Some(CSI));
        let staged = staged.and_then(|target| self.staged_after(old, target));

        let shown = old.location_of(path).map(|it| it.path).unwrap_or_default();
        (volume.into_iter().chain(at_old_paths.chain(staged).filter(is_alike)))
            .filter(|new| new.device != old.device)
            .filter_map(|mount| {
                Some(Successor { mount, sub_path: shown.strip_prefix(&mount.root).ok()?.into() })
            })
            .collect()
    }

    /// The staging mount of the CSI volume at `target`, if it was made after `old`. An earlier
    /// one is what the driver built `old` from, and may show more.
    fn staged_after(&self, old: &Mount, target: &Mount) -> Option<&Mount> {
        let is_later = |new: &&Mount| {
            new.source == old.source
                && new.mount_point.ends_with("globalmount")
                && generation(new.device) > generation(old.device)
        };
        let mut later = self.mounts.iter().filter(is_later).peekable();
        let wanted = later.peek().and_then(|_| self.csi_volume_at(target))?;
        let found = later.find(|new| self.csi_volume_at(new).as_ref() == Some(&wanted))?;
        self.mounts.mounted_at(&found.mount_point)
    }

    /// From the kubelet's note beside a target or a staging path.
    fn csi_volume_at(&self, mount: &Mount) -> Option<CsiVolume> {
        let path = &mount.mount_point;
        let is_staging = |pods: &PathBuf| path.starts_with(pods.with_file_name("plugins"));
        let is_kubelets = self.is_volume_root(path) || self.pods_dirs.iter().any(is_staging);
        let note = is_kubelets.then(|| path.with_file_name("vol_data.json"))?;
        serde_json::from_slice(&files::read_regular(&note, 64 << 10).ok()?).ok()
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiVolume {
    driver_name: String,
    volume_handle: String,
}
