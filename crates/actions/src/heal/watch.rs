//! Tells the changes of the host's mounts that may heal something from all the others.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use mountwarden_linux::{Device, Mount, MountTable};

use super::history::generation;
use super::host::is_csi_target;
use super::{Healer, Task};
use crate::threads::lock;

pub struct MountWatch {
    healer: Arc<Healer>,
    /// Each mount's id, device, generation and mount point, as of the last reading.
    seen: HashSet<(u64, Device, Option<u64>, OsString)>,
    /// One mount point for each file system that can hang.
    to_probe: HashMap<Device, PathBuf>,
    is_saved: bool,
}

impl MountWatch {
    pub fn new(healer: Arc<Healer>) -> Self {
        Self { healer, seen: HashSet::new(), to_probe: HashMap::new(), is_saved: true }
    }

    /// Reads the host's table, and returns whether it has a mount that calls for a [`Task::Survey`].
    pub fn finds_new(&mut self) -> io::Result<bool> {
        let table = MountTable::of_host()?;
        let watched = Vec::from_iter(table.iter().filter(|mount| {
            (mount.can_hang() || is_csi_target(&mount.mount_point))
                && !table
                    .at(&mount.mount_point)
                    .any(|above| above.parent == mount.id && above != *mount)
        }));
        let mut generations = HashMap::new();
        let now =
            HashSet::from_iter(watched.iter().map(|Mount { id, device, mount_point, .. }| {
                let generation = *generations.entry(*device).or_insert_with(|| generation(*device));
                (*id, *device, generation, mount_point.into())
            }));
        let has_new = !now.is_subset(&self.seen);
        if now != self.seen {
            self.seen = now;
            let can_hang = || watched.iter().copied().filter(|mount| mount.can_hang());
            self.to_probe = can_hang().map(|it| (it.device, it.mount_point.clone())).collect();
            let history = self.healer.history().with(can_hang());
            self.is_saved &= history == *self.healer.history();
            *lock(&self.healer.history) = history.into();
        }
        self.is_saved = self.is_saved || self.healer.history().save().is_ok();
        Ok(has_new)
    }

    pub fn probes(&self) -> impl Iterator<Item = Task> {
        self.to_probe.values().cloned().map(Task::Probe)
    }
}
