//! The host's mounts, asked for one at a time. A full node's table takes milliseconds to read, so
//! it is read only where the kernel gives no quicker answer. Neither way wakes a file system.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, anyhow};

use crate::mount_table::{Location, Mount, MountTable};
use crate::{fd, statmount};

#[derive(Default)]
pub struct HostMounts(OnceCell<io::Result<MountTable>>);

impl From<MountTable> for HostMounts {
    fn from(table: MountTable) -> Self {
        Self(Ok(table).into())
    }
}

impl HostMounts {
    /// Once it has been read, it gives every answer.
    pub fn table(&self) -> Result<&MountTable> {
        let table = self.0.get_or_init(MountTable::of_host).as_ref();
        table.map_err(|error| anyhow!("reading the host's mounts: {error}"))
    }

    fn ask(&self, kernel: impl FnOnce() -> io::Result<Mount>) -> Option<Mount> {
        self.0.get().is_none().then(kernel)?.ok()
    }

    pub fn of(&self, file: impl AsFd) -> Option<Mount> {
        self.ask(|| statmount::mount_of(&file))
            .or_else(|| self.table().ok()?.get(fd::place(&file).ok()?.mount_id).cloned())
    }

    /// The mount that a path without symlinks ends on.
    pub fn holding(&self, path: &Path) -> Option<Mount> {
        self.ask(|| statmount::mount_of(fd::open_cached(path)?))
            .or_else(|| self.table().ok()?.holding(path).cloned())
    }

    pub fn locate(&self, path: &Path) -> Option<Location> {
        self.holding(path)?.location_of(path)
    }
}
