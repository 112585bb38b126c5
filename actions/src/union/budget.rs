//! How much of an image one copy may take.

use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

pub const MAX_ENTRIES: usize = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub entries: usize,
}

#[derive(Clone)]
pub struct Budget {
    max_size: u64,
    /// What the pod's other copies have left of the limits.
    pub room: Amount,
    pub taken: Amount,
    /// The first limit that something did not fit.
    pub exceeded: Option<String>,
}

impl Budget {
    pub fn after(others: Amount, max_size: u64) -> Self {
        let room = Amount {
            bytes: max_size.saturating_sub(others.bytes),
            entries: MAX_ENTRIES.saturating_sub(others.entries),
        };
        Self { max_size, room, taken: Amount::default(), exceeded: None }
    }

    /// Whether a walk should stop. What is too large is skipped, and smaller files may follow.
    pub fn is_spent(&self) -> bool {
        self.taken.entries > self.room.entries
    }

    /// Counts an entry that has `levels` left beneath it, and returns whether it fits.
    pub fn take(&mut self, stat: &Stat, levels: usize) -> bool {
        self.taken.entries += 1;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let size = if kind.is_file() { tree::bytes_on_disk(stat) } else { 0 };
        let limit = if self.is_spent() {
            format!("the pod's images have more than {MAX_ENTRIES} files to copy")
        } else if kind.is_dir() && levels == 0 {
            format!("the image's content is more than {MAX_DEPTH} directories deep")
        } else if size > self.room.bytes - self.taken.bytes {
            self.too_large()
        } else {
            self.taken.bytes += size;
            return true;
        };
        self.exceeded.get_or_insert(limit);
        false
    }

    pub fn too_large(&self) -> String {
        format!(
            "the pod's images have more to copy than the limit of {} bytes (seed_max_size in \
             node.toml)",
            self.max_size
        )
    }
}
