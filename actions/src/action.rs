//! What each step of a plan must be able to do.

use anyhow::Result;
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::Record;

use crate::start::Start;

pub trait Action {
    /// Saves the record before it makes anything that `undo` would have to take away.
    fn apply(&self, start: &mut Start) -> Result<()>;

    /// Whether the shim can apply it, before the container has a process or a mount. Such a step
    /// leaves nothing to undo.
    fn can_precede_runtime(&self, _: &Start) -> bool {
        false
    }

    /// Called once the container has ended or been refused, whether or not `apply` ran or finished.
    /// Mounts inside the container have gone with it.
    fn undo(pod: &LockedPod, record: &Record) -> Result<()>;
}
