//! What has been copied for a pod, so that one limit holds for all of its copies together.
//!
//! Copies outlive their containers. So the account is in the kubelet's directory for the pod,
//! which no container can write, and it changes under the pod's lock.

use std::path::{Path, PathBuf};

use mountwarden_linux::files::Lifetime;
use mountwarden_node::{Event, stored};
use serde::{Deserialize, Serialize};

use super::survey::{Budget, MAX_ENTRIES};
use crate::Start;

const FILE_NAME: &str = "mountwarden-copies.json";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub entries: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    container: String,
    dir: PathBuf,
    /// A layer goes when its container ends.
    is_layer: bool,
    /// The most that one start has copied. A restart fills the gaps in its own earlier copy.
    amount: Amount,
}

/// The account, for what one container copies into one directory.
pub struct Account<'a> {
    start: &'a Start<'a>,
    dir: PathBuf,
    earlier: Option<Amount>,
    others: Vec<Item>,
    pub is_layer: bool,
}

impl<'a> Account<'a> {
    pub fn open(start: &'a Start, dir: &Path) -> Self {
        let read = |dir: &Path| stored::read_or_discard(&dir.join(FILE_NAME)).ok()?;
        let mut others: Vec<Item> = start.pod_dir().and_then(read).unwrap_or_default();
        others.retain(|item| !item.is_layer || item.dir.exists());
        let own = others.iter().position(|it| it.container == start.name() && it.dir == dir);
        let earlier = own.map(|at| others.remove(at).amount);
        Self { start, dir: dir.into(), earlier, others, is_layer: false }
    }

    pub fn budget(&self) -> Budget {
        let (max_size, others) = (self.start.container.settings.seed_max_size, self.others.iter());
        let room = Amount {
            bytes: max_size.saturating_sub(others.clone().map(|it| it.amount.bytes).sum()),
            entries: MAX_ENTRIES.saturating_sub(others.map(|it| it.amount.entries).sum()),
        };
        let too_large = format!(
            "the pod's images have more to copy than the limit of {max_size} bytes (seed_max_size \
             in node.toml)"
        );
        Budget { room, too_large, ..Budget::default() }
    }

    /// Returns whether this is the container's first charge. A full disk must not cost a pod its
    /// union in memory, so a failure is only logged.
    pub fn charge(self, taken: Amount) -> bool {
        let Self { start, dir, earlier, mut others, is_layer } = self;
        let Amount { bytes, entries } = earlier.unwrap_or_default();
        let amount = Amount { bytes: bytes.max(taken.bytes), entries: entries.max(taken.entries) };
        others.push(Item { container: start.name().into(), dir, is_layer, amount });
        let save = |dir: &Path| stored::write(&dir.join(FILE_NAME), &others, Lifetime::UntilReboot);
        if let Some(Err(error)) = start.pod_dir().filter(|_| earlier != Some(amount)).map(save) {
            start.log(Event::WARNED, error);
        }
        earlier.is_none()
    }
}
