//! Completes the record of a container that has no hook, once its runtime has made it.

use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::process::Process;
use mountwarden_node::state::agent_link::{self, Notice};
use mountwarden_node::state::record::{Key, Record};
use mountwarden_node::state::{self, LockedPod};

use crate::plan;
use crate::view::Entrance;

/// Most runtimes are done by then, and so are not slowed by a look at their work.
const PAUSE: Duration = Duration::from_millis(250);

/// Waits for the runtime.
pub fn container(key: &Key) -> Result<()> {
    let launching = || anyhow::Ok(state::load(key)?.filter(Record::is_launching));
    loop {
        std::thread::sleep(PAUSE);
        let Some(record) = launching()? else { return Ok(()) };
        if !record.process.has_ended() && record.launched()?.is_none() {
            continue;
        }
        let pod = LockedPod::lock(key)?;
        let Some(record) = launching()? else { return Ok(()) };
        if let Some(process) = record.launched()? {
            pod.save(&completed(record, process)?)?;
            agent_link::notify(&Notice::Changed(key.clone()));
            return Ok(());
        }
        if record.has_ended() {
            return plan::undo(&pod, key);
        }
    }
}

/// Its tenant's code may have run by now. If that has left the root or the namespace that the
/// runtime gave it, the record names no mount, and healing says so.
fn completed(mut record: Record, process: Process) -> Result<Record> {
    if let Some((launch, dir)) = record.launch.as_ref().zip(process.dir()?) {
        match Entrance::as_launched(&dir, &launch.rootfs) {
            Ok(Some(found)) => (record.mount_namespace, record.rootfs_mount) = found,
            Err(error) if process.is_running() => return Err(error),
            Ok(None) | Err(_) => {}
        }
    }
    Ok(Record { process, ready: true, ..record })
}
