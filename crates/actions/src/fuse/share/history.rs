//! Where a pod has had FUSE mounts. An emptyDir outlives its containers and a reboot, so this is
//! kept beside it, in the kubelet's directory for the pod, which no container can write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_node::Record;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "mountwarden-fuse.json";
const EMPTY_DIRS: &str = "volumes/kubernetes.io~empty-dir";
const MAX_PLACES: usize = 256;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FuseHistory {
    /// The oldest first.
    pub places: Vec<FuseSite>,
    /// The sandbox of the latest mount.
    sandbox: Option<String>,
    /// The containers that have only ever run before the first mount, as init containers do.
    early: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FuseSite {
    /// On the host.
    pub path: PathBuf,
    /// The name of the container that mounted there last.
    pub mounter: String,
}

pub fn name_of(record: &Record) -> &str {
    record.identity.pod().and_then(|pod| pod.container.as_deref()).unwrap_or(&record.id)
}

fn sandbox_of(record: &Record) -> Option<&String> {
    record.identity.pod()?.sandbox_id.as_ref()
}

/// The outermost match, since a subPath can repeat the kubelet's names.
pub fn file_for(record: &Record) -> Option<PathBuf> {
    record.empty_dirs().find_map(|(_, dir)| {
        let empty_dirs = dir.ancestors().filter(|above| above.ends_with(EMPTY_DIRS)).last()?;
        Some(empty_dirs.parent()?.with_file_name(FILE_NAME))
    })
}

impl FuseHistory {
    pub fn note_mount(&mut self, path: &Path, lender: &Record) {
        self.sandbox = sandbox_of(lender).cloned();
        let mounter = name_of(lender).to_owned();
        match self.places.iter_mut().find(|place| place.path == path) {
            Some(place) => place.mounter = mounter,
            None => self.places.push(FuseSite { path: path.into(), mounter }),
        }
        self.places.drain(..self.places.len().saturating_sub(MAX_PLACES));
    }

    pub fn note_container(&mut self, record: &Record) {
        if self.places.is_empty() {
            self.early.insert(name_of(record).to_owned());
        } else if !self.is_early(record) {
            self.early.remove(name_of(record));
        }
    }

    /// Whether it is an init container that is running again. In a new sandbox the init containers run
    /// again, and the sidecar waits for them to succeed.
    pub fn is_early(&self, record: &Record) -> bool {
        self.early.contains(name_of(record)) && self.sandbox.as_ref() != sandbox_of(record)
    }
}
