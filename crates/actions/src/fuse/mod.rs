//! FUSE for unprivileged containers. The hook provides a stand-in `fusermount`, which asks the
//! agent's broker to mount. Neither is ever in the data path.

mod broker;
mod caller;
pub mod fusermount;
pub mod launcher;
pub mod listener;
pub mod mounter;
mod options;
mod protocol;
mod provide;
pub mod seccomp;
pub mod share;
pub mod stuck;

use anyhow::{Context, Result};
use mountwarden_linux::tree;
use mountwarden_node::{LockedPod, Record};
use mountwarden_policy::quoted;
pub(crate) use provide::provide;

use crate::Start;

pub(crate) fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    let Some(dir) = record.fuse.as_ref().map(|_| record.fuse_dir()) else { return Ok(()) };
    tree::remove_path(&dir).with_context(|| format!("removing {}", quoted(&dir)))
}

/// It has no undo: the pod's history of mounts must outlive its containers, and goes with the pod.
pub(crate) fn share_with(start: &mut Start) -> Result<()> {
    start.track_empty_dirs()?;
    start.save()?;
    let mut record = start.record.clone();
    let shared = share::update_newcomer(start.pod()?, &mut record);
    start.record = record;
    shared.context("cannot show it its pod's FUSE mounts")
}
