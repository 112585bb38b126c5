//! The questions that a decision may ask about the node.

use std::path::{Path, PathBuf};

use crate::evidence::{Declared, Record};
use crate::identity::Pod;
use crate::labels::Labels;
use crate::model::HostNamespace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNumber {
    pub block: bool,
    pub major: i64,
    pub minor: i64,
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

/// Each question is asked only when a spec calls for it. None has a default answer, since one that
/// was forgotten could allow something.
pub trait Host {
    /// Seconds since the epoch.
    fn now(&self) -> i64;

    fn stage(&self) -> Stage;

    /// The path with its symlinks followed, as far as it exists.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// The path with only those symlinks followed that no tenant can have made, such as `/var/run`.
    fn follow_system_links(&self, path: &Path) -> PathBuf;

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

    /// Whether `path` leads to this device.
    fn is_device(&self, path: &Path, number: DeviceNumber) -> bool;

    /// Whether the kubelet attached this device as a block volume of the pod in `pod_dir`.
    fn is_block_volume(&self, pod_dir: &Path, number: DeviceNumber) -> bool;

    /// What a record says is added to this container of a pod, or to one that is in no pod.
    fn declared(&self, record: Record, pod: Option<&Pod>) -> Declared;

    /// A namespace's labels, or why they are not known.
    fn namespace_labels(&self, namespace: &str) -> Result<Labels, String>;

    /// The paths of the hostPath PersistentVolumes that are bound to the pod's claims, or why they
    /// are not known. `None` where nothing keeps a record of them.
    fn claimed_paths(&self, pod: &Pod) -> Option<Result<Vec<PathBuf>, String>>;

    /// Where the links of the image at `rootfs` lead `path`. `None` if it has nothing there.
    fn resolve_in_image(&self, rootfs: &Path, path: &Path) -> Option<PathBuf>;

    /// Whether the kubelet has prepared a container of this name for the pod in `pod_dir`.
    fn has_container(&self, pod_dir: &Path, name: &str) -> bool;

    /// Why `make_writable` must not touch what is at `path`, if it exists and is unfit.
    fn unfit_log(&self, path: &Path) -> Option<String>;
}
