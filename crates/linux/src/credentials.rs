//! Asks the kernel what a user may do to files, so that ACLs and read-only mounts count.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use rustix::fs::{self, Access, AtFlags, CWD, Gid};
use rustix::thread::{self, CapabilitySet};

use crate::{fd, mounts, sys};

/// A user, as the host sees it.
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Whether it is root with the capability to write anywhere.
    pub overrides_modes: bool,
}

impl Credentials {
    /// Runs `work` on a thread that reaches files as this user.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        mounts::on_own_thread(|| {
            let groups = self.groups.iter().filter(|&&gid| gid != u32::MAX);
            thread::set_thread_groups(&Vec::from_iter(groups.copied().map(Gid::from_raw)))?;
            sys::set_file_ids(self.uid, self.gid)?;
            let mut capabilities = thread::capabilities(None)?;
            capabilities.effective = CapabilitySet::empty();
            capabilities.effective.set(CapabilitySet::DAC_OVERRIDE, self.overrides_modes);
            thread::set_capabilities(None, capabilities)?;
            Ok(work()?)
        })
    }

    /// A directory must be searchable too.
    pub fn check_writable(&self, file: &OwnedFd) -> Result<()> {
        let mut access = Access::WRITE_OK;
        access.set(Access::EXEC_OK, fd::cached_stat(file)?.0.is_dir());
        self.act(|| Ok(fs::accessat(CWD, fd::proc_path(file), access, AtFlags::EACCESS)?))
    }
}
