//! An ACL entry that `make_writable` has added, and will take away again.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AclEntry {
    pub path: PathBuf,
    pub uid: u32,
}
