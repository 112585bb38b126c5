//! What has been copied for a pod, so that one limit holds for all of its copies together.
//!
//! Copies outlive their containers. So the account is in the kubelet's directory for the pod,
//! which no container can write, and it changes under the pod's lock.

use std::path::{Path, PathBuf};

use mountwarden_linux::files::{self, Lifetime};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::record::Record;
use serde::{Deserialize, Serialize};

use super::budget::{Amount, Budget};
use crate::start::Start;

const FILE_NAME: &str = "mountwarden-copies.json";

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    container: String,
    dir: PathBuf,
    /// A layer goes when its container ends.
    is_layer: bool,
    /// The most that one start has copied. A restart fills the gaps in its own earlier copy.
    amount: Amount,
}

/// For what one container copies into one directory.
pub struct Account<'a> {
    owner: &'a Record,
    /// `None` for a container that is in no pod.
    file: Option<PathBuf>,
    own: Item,
    others: Vec<Item>,
    max_size: u64,
}

impl<'a> Account<'a> {
    pub fn open(start: &Start, owner: &'a Record, dir: &Path) -> Self {
        let pod_dir = start.container.pod_dirs.iter().find(|dir| dir.is_dir());
        let file = pod_dir.map(|dir| dir.join(FILE_NAME));
        // One that a power cut has damaged starts over.
        let read = |file| serde_json::from_slice(&std::fs::read(file).ok()?).ok();
        let mut others: Vec<Item> = file.as_ref().and_then(read).unwrap_or_default();
        others.retain(|item| !item.is_layer || item.dir.exists());

        let name = owner.identity.pod().and_then(|pod| pod.container.clone());
        let container = name.unwrap_or_default();
        let earlier = others.iter().position(|it| it.container == container && it.dir == dir);
        let amount = earlier.map(|at| others.remove(at).amount).unwrap_or_default();
        let own = Item { container, dir: dir.into(), is_layer: false, amount };
        Self { owner, file, own, others, max_size: start.container.settings.seed_max_size }
    }

    pub fn for_layer(mut self) -> Self {
        self.own.is_layer = true;
        self
    }

    pub fn budget(&self) -> Budget {
        let others = Amount {
            bytes: self.others.iter().map(|item| item.amount.bytes).sum(),
            entries: self.others.iter().map(|item| item.amount.entries).sum(),
        };
        Budget::after(others, self.max_size)
    }

    /// A full disk must not cost a pod its union in memory, so a failure is only logged.
    pub fn charge(&self, taken: Amount) {
        let Amount { bytes, entries } = self.own.amount;
        let amount = Amount { bytes: bytes.max(taken.bytes), entries: entries.max(taken.entries) };
        let Some(file) = self.file.as_ref().filter(|_| amount != self.own.amount) else { return };
        let own = Item { amount, ..self.own.clone() };
        let save = || {
            let json = serde_json::to_vec(&Vec::from_iter(self.others.iter().chain([&own])))?;
            files::replace(file, &json, 0o600, Lifetime::UntilReboot)
        };
        save().unwrap_or_else(|error| Subject::of(self.owner).log(Event::WARNED, error));
    }
}
