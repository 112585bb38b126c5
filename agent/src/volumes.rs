//! The CSI volumes that running containers use, and what the host last had mounted for each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mountwarden_actions::heal;
use mountwarden_linux::mount_table::{Device, MountTable};
use mountwarden_node::state::record::{Content, Key, Record};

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
        let roots = record.binds.iter().filter_map(|bind| match &bind.content {
            Content::Csi { root, .. } => {
                Some(Volume { root: root.clone(), seen: None, can_hang: false })
            }
            _ => None,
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
        std::mem::take(&mut *heal::passed_over())
            .into_iter()
            .for_each(|key| jobs.push(Job::Heal(key)));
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

    pub fn probes(&self) -> impl Iterator<Item = Job> {
        self.0.iter().flat_map(|(key, volumes)| {
            volumes
                .iter()
                .filter(|volume| volume.can_hang)
                .map(|volume| Job::Probe(key.clone(), volume.root.clone()))
        })
    }
}
