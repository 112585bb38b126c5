//! The CSI volumes and FUSE mounts that running containers use, and what the host last had mounted
//! for each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mountwarden_actions::heal;
use mountwarden_linux::mount_table::{Device, MountTable};
use mountwarden_node::state::record::{Key, Record};

use crate::jobs::{Job, Queue};

struct Volume {
    root: PathBuf,
    /// `None` until the table has been read for it.
    seen: Option<Option<(u64, Device)>>,
    can_hang: bool,
}

#[derive(Default)]
pub struct Volumes(BTreeMap<Key, Vec<Volume>>);

impl Volumes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn watch(&mut self, record: &Record) {
        let roots = (record.origins()).map(|origin| Volume {
            root: origin.root.into(),
            seen: None,
            can_hang: false,
        });
        self.0.insert(record.key.clone(), roots.collect());
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
        heal::passed_over().remove(key);
    }

    /// Queues a heal for each container that has a new mount behind one of its volumes. That
    /// includes a container that is new to us: its driver may have come back unseen.
    pub fn compare(&mut self, host: &MountTable, jobs: &Queue) {
        let mut probes = Vec::new();
        retry_passed_over(jobs);
        for (key, volumes) in &mut self.0 {
            for volume in volumes {
                let mount = host.mounted_at(&volume.root);
                let now = mount.map(|mount| (mount.id, mount.device));
                volume.can_hang = mount.is_some_and(|mount| mount.can_hang());
                if volume.seen.replace(now) != Some(now) && now.is_some() {
                    jobs.push(Job::Heal(key.clone()));
                    probes.extend(
                        volume.can_hang.then(|| Job::Probe(key.clone(), volume.root.clone())),
                    );
                }
            }
        }
        probes.into_iter().for_each(|probe| jobs.push(probe));
    }

    pub fn probe(&self, jobs: &Queue) {
        retry_passed_over(jobs);
        for (key, volumes) in &self.0 {
            for volume in volumes.iter().filter(|volume| volume.can_hang) {
                jobs.push(Job::Probe(key.clone(), volume.root.clone()));
            }
        }
    }
}

fn retry_passed_over(jobs: &Queue) {
    let keys = std::mem::take(&mut *heal::passed_over());
    keys.into_iter().for_each(|key| jobs.push(Job::Heal(key)));
}
