//! The questions that a decision may ask. Each is asked only when a container calls for it. None
//! has a default answer, since one that was forgotten could allow something.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::spec::{DeviceNumber, Mount};
use crate::{HostNamespace, Pod, Settings};

pub type Labels = BTreeMap<String, String>;
/// A function from a path to where an image's links lead it, if the image has anything there.
pub type ImageLinks<'a> = Box<dyn Fn(&Path) -> Option<PathBuf> + 'a>;

/// A part of the node that adds mounts and devices to containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Injector {
    /// The kubelet's checkpoint of what device plugins allocated.
    DevicePlugins,
    Cdi,
    /// containerd's `base_runtime_spec`.
    BaseSpecs,
}

/// What one injector is on record as adding to one container.
#[derive(Debug, Default)]
pub struct Declared {
    pub mounts: Vec<Mount>,
    pub devices: Vec<DeclaredDevice>,
    /// Network interfaces, by their names on the host.
    pub interfaces: Vec<String>,
    /// Each part that could not be read and so declares nothing, with the cause.
    pub unread: Vec<String>,
}

#[derive(Debug)]
pub struct DeclaredDevice {
    pub host_path: PathBuf,
    /// Of `rwm`. Empty for all.
    pub access: String,
}

/// How far a spec has come on this node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// It may be from another node or another day, so its pids and device numbers mean nothing.
    Offline,
    /// Its container is about to be made here, and no runtime has seen it yet.
    Starting,
    /// Its container's first process has this pid.
    Running(i32),
    /// Its container has ended here, or was refused, and its bundle is gone.
    Stopped,
}

/// What every caller can tell, with a node or without.
pub trait Host {
    /// Seconds since the epoch.
    fn now(&self) -> i64;

    /// The path with its symlinks followed, as far as it exists.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// The path with only those symlinks followed that no tenant can have made, such as `/var/run`.
    fn follow_system_links(&self, path: &Path) -> PathBuf;

    /// A namespace's labels, or why they are not known.
    fn namespace_labels(&self, namespace: &str) -> Result<Labels, String>;
}

/// What only a node can tell. It is never asked about a manifest.
pub trait NodeFacts: Host {
    fn stage(&self) -> Stage;

    /// What a link in a bundle says, or why it cannot be read.
    fn read_link(&self, path: &Path) -> Result<PathBuf, String>;

    /// The other paths of what is mounted at `path`. `None` if nothing is mounted there.
    /// One that lies in a `likely` directory may be given alone.
    fn mounted_from(&self, path: &Path, likely: &[PathBuf]) -> Option<Vec<PathBuf>>;

    /// How many mounts are stacked at `path`.
    fn stacked_at(&self, path: &Path) -> usize;

    /// Whether joining `path` enters the host's namespace. `None` if that cannot be seen.
    fn is_host_namespace(&self, kind: HostNamespace, path: &Path) -> Option<bool>;

    /// What the node calls a device that a spec calls `claimed`.
    fn device_paths(&self, number: DeviceNumber, claimed: Option<&Path>) -> Vec<PathBuf>;

    /// The device that `path` leads to.
    fn device_at(&self, path: &Path) -> Option<DeviceNumber>;

    /// The character device that a name in `/dev` leads to, or why it cannot be given to a container.
    fn character_device(&self, path: &Path) -> Result<DeviceNumber, String>;

    /// Whether the kubelet attached this device as a block volume of the pod in `pod_dir`.
    fn is_block_volume(&self, pod_dir: &Path, number: DeviceNumber) -> bool;

    /// What an injector adds to this container of a pod, or to one that is in no pod.
    fn declared(&self, by: Injector, pod: Option<&Pod>, settings: &Settings) -> Declared;

    /// The paths of the hostPath PersistentVolumes that are bound to the pod's claims, or why they
    /// are not known. `None` where nothing keeps a record of them.
    fn claimed_paths(&self, pod: &Pod) -> Option<Result<Vec<PathBuf>, String>>;

    /// The links of the image at `rootfs`, if it can be opened.
    fn image_links(&self, rootfs: &Path) -> Option<ImageLinks<'_>>;

    /// Whether the kubelet has prepared a container of this name for the pod in `pod_dir`.
    fn has_container(&self, pod_dir: &Path, name: &str) -> bool;

    /// Why `make_writable` must not touch what is at `path`, if it exists and is unfit.
    fn unfit_log(&self, path: &Path) -> Option<String>;
}
