//! An ACL entry that `make_writable` has added, and will take away again.

use std::path::{Path, PathBuf};

use mountwarden_linux::mount_table::Device;
use serde::{Deserialize, Serialize};

/// A file's device and inode, which a rename leaves as they are.
pub type FileId = (Device, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AclEntry {
    /// Where the file was when its container started.
    pub path: PathBuf,
    pub uid: u32,
    /// `None` where an earlier release recorded only the path.
    pub file: Option<FileId>,
    pub is_directory: bool,
}

impl AclEntry {
    /// Whether this is the entry that `uid` has on `file`, which is now at `path`.
    pub fn is_on(&self, file: FileId, path: &Path, uid: u32) -> bool {
        self.uid == uid && self.file.map_or(self.path == path, |own| own == file)
    }
}
