//! Names a CSI volume or a FUSE mount that is dead or hung.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::{fd, mounts};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state;
use mountwarden_node::state::record::Key;
use mountwarden_policy::text::quoted;
use rustix::io::Errno;

const TIMEOUT: Duration = Duration::from_secs(3);

/// A copy of the mount at `root`, so that waiting on it does not keep its driver from unmounting.
pub fn copy_of(root: &Path) -> Result<OwnedFd> {
    mounts::clone_alone(fd::open_exact(root, fd::HANDLE)?)
}

/// Waits for the daemon or the server. `statfs` is the one question that is never cached.
pub fn why_dead(mount: &OwnedFd) -> Option<Errno> {
    let fatal = [
        Errno::NOTCONN,
        Errno::CONNABORTED,
        Errno::CONNREFUSED,
        Errno::STALE,
        Errno::IO,
        Errno::HOSTDOWN,
    ];
    rustix::fs::fstatfs(mount).err().filter(|error| fatal.contains(error))
}

pub fn volume(key: &Key, root: &Path) -> Result<()> {
    let (Some(record), Ok(mount)) = (state::load(key)?, copy_of(root)) else { return Ok(()) };
    let Some(origin) = record.origins().find(|origin| origin.root == root) else { return Ok(()) };
    let server = if origin.is_csi { "driver" } else { "daemon" };
    let report = |condition: String| {
        let message = format!("the {} at {} is {condition}", origin.kind(), quoted(root));
        Subject::of(&record).log(Event::VOLUME_UNWELL, message);
    };
    let (answer, answered) = mpsc::channel();
    // The scope waits for the answer, so a hung volume is named once and ties up one probe.
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || answer.send(why_dead(&mount)))?;
        match answered.recv_timeout(TIMEOUT) {
            Ok(Some(error)) => {
                report(format!("dead ({error}); it heals when its {server} mounts again"))
            }
            Err(RecvTimeoutError::Timeout) => {
                report(format!("hung: no answer in {} seconds", TIMEOUT.as_secs()))
            }
            Ok(None) | Err(RecvTimeoutError::Disconnected) => {}
        }
        Ok(())
    })
}
