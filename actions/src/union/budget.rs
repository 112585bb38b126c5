//! How much of an image one start may copy.

use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{FileType, Stat};

pub const MAX_ENTRIES: usize = 100_000;

pub struct Budget {
    pub max_size: u64,
    pub size: u64,
    entries: usize,
    /// The first limit that something did not fit.
    pub exceeded: Option<String>,
}

impl Budget {
    pub fn of(max_size: u64) -> Self {
        Self { max_size, size: 0, entries: 0, exceeded: None }
    }

    /// Whether a walk should stop. What is too large is skipped, and smaller files may follow.
    pub fn is_spent(&self) -> bool {
        self.entries > MAX_ENTRIES
    }

    /// Counts an entry that has `levels` left beneath it, and returns whether it fits.
    pub fn take(&mut self, stat: &Stat, levels: usize) -> bool {
        self.entries += 1;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let size = if kind.is_file() { tree::bytes_on_disk(stat) } else { 0 };
        let limit = if self.is_spent() {
            format!("the image has more than {MAX_ENTRIES} files to copy")
        } else if kind.is_dir() && levels == 0 {
            format!("the image's content is more than {MAX_DEPTH} directories deep")
        } else if size > self.max_size - self.size {
            self.too_large()
        } else {
            self.size += size;
            return true;
        };
        self.exceeded.get_or_insert(limit);
        false
    }

    pub fn too_large(&self) -> String {
        format!(
            "the image has more to copy than the limit of {} bytes (seed_max_size in node.toml)",
            self.max_size
        )
    }
}
