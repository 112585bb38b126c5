//! Where a pod has had FUSE mounts. An emptyDir outlives its containers and a reboot, so this is
//! kept beside it, in the kubelet's directory for the pod, which no container can write.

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
    /// The pod's containers, in the order of their first starts.
    #[serde(alias = "early")]
    started: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FuseSite {
    /// On the host.
    pub path: PathBuf,
    /// The name of the container that mounted there last.
    pub mounter: String,
    /// The containers that have only ever run before the mount, as init containers do, in order.
    early: Option<Vec<String>>,
    /// How many of those have run again since the latest mount.
    #[serde(default)]
    rerun: usize,
}

impl FuseSite {
    /// Whether it is an init container that runs again, and that the mounter waits for.
    pub fn is_before_mounter(&self, record: &Record) -> bool {
        self.early.iter().flatten().take(self.rerun).any(|name| name == name_of(record))
    }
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
            Some(place) => (place.mounter, place.rerun) = (mounter, 0),
            None => {
                self.places.push(FuseSite { path: path.into(), mounter, ..FuseSite::default() })
            }
        }
        self.places.drain(..self.places.len().saturating_sub(MAX_PLACES));
    }

    /// No spec says which is an init container. A pod that starts over, after a reboot or by
    /// `RestartAllContainers`, runs them again: in their order, and before the mounter.
    pub fn note_running(&mut self, containers: &[Record]) {
        let is_running = |name: &str| containers.iter().any(|record| name_of(record) == name);
        let is_new_sandbox = containers.iter().any(|it| self.sandbox.as_ref() != sandbox_of(it));
        for place in &mut self.places {
            let early = place.early.get_or_insert_with(|| self.started.clone());
            let is_next = early.get(place.rerun).is_some_and(|next| is_running(next));
            if is_new_sandbox {
                place.rerun = early.len();
            } else if is_next && !is_running(&place.mounter) {
                place.rerun += 1;
            }
            let mut places_in_order = 0..;
            early.retain(|name| places_in_order.next() < Some(place.rerun) || !is_running(name));
        }
        for name in containers.iter().map(name_of) {
            if !self.started.iter().any(|known| known == name) {
                self.started.push(name.into());
            }
        }
        self.started.truncate(MAX_PLACES);
    }
}
