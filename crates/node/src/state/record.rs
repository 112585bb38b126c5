//! What is written down about a container, for its pod's other containers, the agent and the
//! clean-up. Containers outlive upgrades, so a field that is added needs a default.

use std::path::{Path, PathBuf};

use mountwarden_linux::{Device, Process};
use mountwarden_policy::{Identity, Propagation, file_name};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub key: Key,
    pub id: String,
    pub identity: Identity,
    /// Its first process.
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
    /// Whether the whole plan is carried out.
    pub ready: bool,
    /// Set by an earlier release for a container with no hook, which has nothing to undo.
    #[serde(default, skip_serializing)]
    pub launch: Option<IgnoredAny>,
    /// Its emptyDirs, in a pod that shares FUSE mounts.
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relabelled: Vec<Relabelled>,
}

/// A host file or directory whose SELinux label `make_writable` has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relabelled {
    /// Where it was when the container started.
    pub path: PathBuf,
    pub file: FileId,
    pub is_directory: bool,
    pub before: String,
    pub given: String,
    /// When it was changed, in seconds since the epoch.
    pub since: i64,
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
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// This directory of one of the pod's emptyDirs, by its host path.
    EmptyDir(PathBuf),
    /// Only earlier releases record these two.
    Csi(serde_json::Value),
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

/// A file's device and inode, which a rename leaves as they are.
pub type FileId = (Device, u64);

/// An ACL entry that `make_writable` has added, and will take away again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AclEntry {
    /// Where the file was when its container started.
    pub path: PathBuf,
    pub uid: u32,
    /// `None` where an earlier release recorded only the path.
    pub file: Option<FileId>,
    pub is_directory: bool,
}

impl AclEntry {
    /// Whether this is the entry that `uid` has on `file`, which is now at `path`.
    pub fn is_on(&self, file: FileId, path: &Path, uid: u32) -> bool {
        self.uid == uid && self.file.map_or(self.path == path, |own| own == file)
    }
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

    /// The readable start of a `pod` or `container`, without the hash.
    pub fn stem(name: &str) -> &str {
        name.rsplit_once('-').map_or(name, |(stem, _)| stem)
    }

    /// Whether it is of a container with this id, whatever its bundle.
    pub(super) fn has_id(&self, id: &str) -> bool {
        Self::stem(&Self::container_name(id, "".as_ref())) == Self::stem(&self.container)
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
    /// True unless it is seen not to.
    pub fn is_running(&self) -> bool {
        self.launch.is_none() && self.process.is_running()
    }

    /// Whether the record has served its purpose.
    pub fn has_ended(&self) -> bool {
        self.launch.is_some() || self.process.has_ended()
    }

    /// Whether it may mount FUSE, or has been lent its pod's FUSE mounts.
    pub fn uses_fuse(&self) -> bool {
        self.fuse.is_some() || !self.borrowed.is_empty()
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
}
