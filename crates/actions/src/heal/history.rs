//! Where the host has shown each FUSE or NFS file system that still exists. A dead mount no longer
//! says where its daemon mounts, and that is where the next one will be.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mountwarden_linux::files::Lifetime;
use mountwarden_linux::{Device, Mount};
use mountwarden_node::stored;
use mountwarden_policy::kubelet;
use serde::{Deserialize, Serialize};

const FILE: &str = "/run/mountwarden/mounts.json";

/// A number for the file system that has this device now, which is higher for each later one.
/// Device numbers and mount ids are reused at once.
pub fn generation(Device { major, minor }: Device) -> Option<u64> {
    std::fs::symlink_metadata(format!("/sys/class/bdi/{major}:{minor}")).ok().map(|it| it.ino())
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sighting {
    device: Device,
    generation: u64,
    pub mount_point: PathBuf,
    pub root: PathBuf,
}

#[derive(Default, PartialEq)]
pub struct Sightings(HashSet<Sighting>);

impl Sightings {
    /// Reads what the last agent left. Without it, only what needs no history heals.
    pub fn load() -> Self {
        Self(stored::read_or_discard(FILE.as_ref()).ok().flatten().unwrap_or_default())
    }

    pub fn save(&self) -> anyhow::Result<()> {
        stored::write(FILE.as_ref(), &self.0, Lifetime::UntilReboot)
    }

    /// A copy with these mounts, and without the file systems that have gone.
    pub fn with<'a>(&self, mounts: impl Iterator<Item = &'a Mount>) -> Self {
        let is_daemons = |mount: &&Mount| {
            !kubelet::is_in_a_pod_dir(&mount.mount_point)
                && mount.mount_point.to_str().and(mount.root.to_str()).is_some()
        };
        let new = mounts.filter(is_daemons).filter_map(|mount| {
            let Mount { device, mount_point, root, .. } = mount.clone();
            Some(Sighting { device, generation: generation(device)?, mount_point, root })
        });
        Self(self.0.iter().filter(|old| old.is_current()).cloned().chain(new).collect())
    }

    pub fn of(&self, device: Device) -> impl Iterator<Item = &Sighting> {
        self.0.iter().filter(move |seen| seen.device == device && seen.is_current())
    }
}

impl Sighting {
    fn is_current(&self) -> bool {
        generation(self.device) == Some(self.generation)
    }
}
