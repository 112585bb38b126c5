//! Asks a mount whether it is dead or hung.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::{fd, mounts};
use rustix::io::Errno;

pub const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Unwell {
    Dead(Errno),
    Hung,
}

/// A copy of the mount at `root`, so that waiting on it does not keep its driver from unmounting.
pub fn copy_of(root: &Path) -> Result<OwnedFd> {
    mounts::clone_alone(fd::open_exact(root, fd::HANDLE)?)
}

/// The error that a dead mount gives. Waits for the daemon or the server. `statfs` is the one question
/// that is never cached.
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

/// Reports the mount's answer, and before that if it is slow to come. It returns only with the
/// answer, so a hung mount ties up one probe.
pub fn check(mount: &OwnedFd, report: impl Fn(Option<Unwell>)) -> Result<()> {
    let (answer, answered) = mpsc::channel();
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || answer.send(why_dead(mount)))?;
        let error = answered.recv_timeout(TIMEOUT).or_else(|_| {
            report(Some(Unwell::Hung));
            answered.recv()
        })?;
        report(error.map(Unwell::Dead));
        Ok(())
    })
}
