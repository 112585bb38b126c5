//! What is written down about a container, for its pod's other containers, the agent and the
//! clean-up. Containers outlive upgrades, so a field that is added needs a default.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::mount_table::Device;
use mountwarden_linux::process::Process;
use mountwarden_policy::Identity;
use mountwarden_policy::model::Propagation;
use mountwarden_policy::text::file_name;
use serde::{Deserialize, Serialize};

use crate::runtime;
use crate::state::acl_entry::AclEntry;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub key: Key,
    pub id: String,
    pub identity: Identity,
    /// Its first process. While it [is launching](Self::is_launching), its runtime's.
    pub process: Process,
    pub mount_namespace: u64,
    pub rootfs_mount: u64,
    pub user_namespace: bool,
    pub has_sys_admin: bool,
    /// `None` for a root whom no owner or mode holds back.
    #[serde(default)]
    pub user: Option<User>,
    /// Whether the shim will announce a `kill`.
    pub behind_shim: bool,
    pub mount_label: String,
    /// Whether the whole plan is carried out, and the container's process is known.
    pub ready: bool,
    /// Set for a container that has no hook.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    pub binds: Vec<TrackedBind>,
    pub overlays: Vec<Overlay>,
    pub work_dirs: Vec<PathBuf>,
    pub collected: Vec<PathBuf>,
    /// The overlays whose upper directories are `collected`.
    #[serde(default)]
    pub collecting: Vec<Overlay>,
    pub fuse: Option<Fuse>,
    /// Other containers' FUSE mounts that were copied into this one, and the covers beneath them.
    pub borrowed: Vec<Device>,
    pub leaks: Vec<Leak>,
    /// ACL entries for a user namespace's ids, which pass to another pod after this one.
    #[serde(rename = "passing_acls")]
    pub temporary_acls: Vec<(PathBuf, u32)>,
    #[serde(default)]
    pub acl_entries: Vec<AclEntry>,
}

/// How to find a container that the shim has recorded before its runtime made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub state_dirs: Vec<PathBuf>,
    pub rootfs: PathBuf,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct User {
    pub inside: u32,
    pub on_host: u32,
}

impl User {
    /// An id-mapped volume stores the container's ids unshifted.
    pub fn in_volume(self, id_mapped: bool) -> u32 {
        if id_mapped { self.inside } else { self.on_host }
    }
}

/// A record's place: its pod's directory, and its file there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub pod: String,
    pub container: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrackedBind {
    /// Where it is mounted in the container, with symlinks followed.
    pub mount_point: PathBuf,
    pub source: PathBuf,
    pub content: Content,
    pub read_only: bool,
    pub id_mapped: bool,
    pub propagation: Propagation,
    /// Set for a FUSE mount of the node's. It is no kind of `content`, which an older agent must
    /// be able to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fuse_origin: Option<FuseOrigin>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FuseOrigin {
    /// Where its daemon mounts on the host.
    pub root: PathBuf,
    pub sub_path: PathBuf,
}

/// Where the host will show a bind's content again, once its daemon or driver is back.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub root: &'a Path,
    /// `None` if it is not known.
    pub sub_path: Option<&'a Path>,
    pub is_csi: bool,
}

impl Origin<'_> {
    pub fn kind(&self) -> &'static str {
        if self.is_csi { "CSI volume" } else { "FUSE mount" }
    }
}

impl TrackedBind {
    /// `None` for a bind that is not healed.
    pub fn origin(&self) -> Option<Origin<'_>> {
        match (&self.content, &self.fuse_origin) {
            (Content::Csi { root, sub_path }, _) => {
                Some(Origin { root, sub_path: sub_path.as_deref(), is_csi: true })
            }
            (_, Some(FuseOrigin { root, sub_path })) => {
                Some(Origin { root, sub_path: Some(sub_path), is_csi: false })
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// This directory of one of the pod's emptyDirs, by its host path.
    EmptyDir(PathBuf),
    Csi {
        root: PathBuf,
        sub_path: Option<PathBuf>,
    },
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub mount_point: PathBuf,
    /// The directory on the host that it shows: the upper one, or a part of that.
    pub upper: PathBuf,
    pub device: Device,
    /// Those of the record's that it needs.
    #[serde(default)]
    pub work_dirs: Vec<PathBuf>,
    /// The image and the path in it that it shows.
    #[serde(default)]
    pub lower: Option<String>,
    /// Unused, and part of format 1.
    pub yields: bool,
}

impl Overlay {
    pub fn new(mount_point: PathBuf, upper: PathBuf, device: Device) -> Self {
        Self { mount_point, upper, device, work_dirs: Vec::new(), lower: None, yields: false }
    }

    /// Whether it shows this directory of the host's.
    pub fn holds(&self, dir: &Path) -> bool {
        dir.starts_with(&self.upper)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fuse {
    pub mounts: Vec<FuseMount>,
    /// Lazily unmounted, so their connections may live on.
    pub detached: Vec<Device>,
    /// The SELinux label of the container's processes, if they have one.
    #[serde(default)]
    pub process_label: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FuseMount {
    pub device: Device,
    pub owner: u32,
}

/// A copy that propagation made on the host of a mount beneath a Bidirectional one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub id: u64,
    pub parent: u64,
    pub device: Device,
    pub root: PathBuf,
    pub mount_point: PathBuf,
}

impl Key {
    pub fn new(identity: &Identity, id: &str, bundle: &Path) -> Self {
        let container = Self::container_name(id, bundle);
        let uid = identity.pod().and_then(|pod| pod.uid.as_deref());
        Self {
            pod: uid.map_or_else(|| container.clone(), |uid| short_name(uid, uid.as_bytes())),
            container,
        }
    }

    /// Two runtime roots can each have a container of one id, but not of one bundle.
    pub fn container_name(id: &str, bundle: &Path) -> String {
        let bundle: PathBuf = bundle.components().collect();
        short_name(id, &[id.as_bytes(), bundle.as_os_str().as_encoded_bytes()].concat())
    }
}

/// FNV-1a, which stays the same across releases.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Short enough for a socket's path.
fn short_name(readable: &str, distinct: &[u8]) -> String {
    format!("{:.36}-{:016x}", file_name(readable), stable_hash(distinct))
}

impl Record {
    pub fn is_launching(&self) -> bool {
        self.launch.is_some() && !self.ready
    }

    /// The first process of a container that is launching, once its runtime has recorded one.
    pub fn launched(&self) -> Result<Option<Process>> {
        let launch = self.launch.iter().filter(|_| self.is_launching());
        for dir in launch.flat_map(|launch| &launch.state_dirs) {
            // An older one is another container of the same id.
            let process = runtime::recorded(dir)?.map(|it| it.process);
            if let Some(process) = process.filter(|it| it.started >= self.process.started) {
                return Ok(Some(process));
            }
        }
        Ok(None)
    }

    /// True unless it is seen not to. The runtime is asked about first: once that has ended, its
    /// state is final.
    pub fn is_running(&self) -> bool {
        self.process.is_running()
            || self.launched().map_or(true, |it| it.is_some_and(Process::is_running))
    }

    /// Whether it is seen to have been reaped, or never to have been made.
    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
            && self.launched().is_ok_and(|it| it.is_none_or(Process::has_ended))
    }

    pub fn fuse_dir(&self) -> PathBuf {
        Path::new(crate::paths::FUSE_DIR).join(&self.key.container)
    }

    pub fn empty_dirs(&self) -> impl Iterator<Item = (&TrackedBind, &Path)> {
        self.binds.iter().filter_map(|bind| match &bind.content {
            Content::EmptyDir(dir) => Some((bind, dir.as_path())),
            _ => None,
        })
    }

    pub fn all_overlays(&self) -> impl Iterator<Item = &Overlay> {
        self.overlays.iter().chain(&self.collecting)
    }

    pub fn origins(&self) -> impl Iterator<Item = Origin<'_>> {
        self.binds.iter().filter_map(TrackedBind::origin)
    }
}
