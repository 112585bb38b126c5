//! What each step of a plan must be able to do.

use anyhow::Result;
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::Record;

use crate::start::Start;

pub trait Action {
    /// Saves the record before it makes anything that `undo` would have to take away. In the shim, a
    /// step that needs the container itself fails with [`NeedsHook`](crate::start::NeedsHook).
    fn apply(&self, start: &mut Start) -> Result<()>;

    /// Called once the container has ended or been refused, whether or not `apply` ran or finished.
    /// Mounts inside the container have gone with it.
    fn undo(pod: &LockedPod, record: &Record) -> Result<()>;
}
