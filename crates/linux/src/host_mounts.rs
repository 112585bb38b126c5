//! The host's mounts, asked for one at a time. A full node's table takes milliseconds to read, so
//! it is read only where the kernel gives no quicker answer. Neither way wakes a file system.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::mount_table::{Device, Location, Mount, MountTable};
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

    fn ask_for(&self, path: &Path) -> Option<Mount> {
        self.ask(|| statmount::mount_of(self.open(path)?))
    }

    /// An absolute path, as an [`fd::ENTRY`] and through no symlink. It fails where a file system
    /// that can hang would have to be asked.
    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        let cached = fd::open_cached(path, fd::ENTRY);
        if !fd::gave_up(&cached) {
            return cached;
        }
        let mut names = path.strip_prefix("/").map_err(io::Error::other)?.iter();
        let top = fd::open_exact("/".as_ref(), fd::HANDLE)?;
        names.try_fold(top, |dir, name| self.open_in(&dir, name.as_ref()))
    }

    /// As [`Self::open`], but where the cache gives up it goes on from the path's open `parent`.
    pub fn open_from(&self, parent: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
        let cached = fd::open_cached(path, fd::ENTRY);
        match path.file_name() {
            Some(name) if fd::gave_up(&cached) => self.open_in(parent, name.as_ref()),
            _ => cached,
        }
    }

    fn open_in(&self, dir: &OwnedFd, name: &Path) -> io::Result<OwnedFd> {
        let asked = || self.ask(|| statmount::mount_of(dir));
        if !is_on_a_disk(dir) && asked().is_none_or(|mount| mount.can_hang()) {
            // The cache comes before the table, which an old kernel needs for `can_hang`.
            let cached = fd::open_cached_entry(dir, name);
            if !fd::gave_up(&cached) || self.can_hang(dir) {
                return cached;
            }
        }
        fd::open_across(dir, name, fd::ENTRY)
    }

    pub fn of(&self, file: impl AsFd) -> Option<Mount> {
        self.ask(|| statmount::mount_of(&file))
            .or_else(|| self.table().ok()?.get(fd::place(&file).ok()?.mount_id).cloned())
    }

    /// The mount that a path without symlinks ends on.
    pub fn holding(&self, path: &Path) -> Option<Mount> {
        self.ask_for(path).or_else(|| self.table().ok()?.holding(path).cloned())
    }

    /// The path in one of `dirs` that shows what is mounted at `path`, if the kernel tells.
    pub fn origin_within(&self, path: &Path, dirs: &[PathBuf]) -> Option<PathBuf> {
        let shown = self.ask_for(path).filter(|mount| mount.mount_point == path)?.shows();
        dirs.iter().find_map(|dir| {
            let mount = self.ask_for(dir)?;
            let origin = mount.path_to(&shown).filter(|origin| origin.starts_with(dir))?;
            (self.ask_for(&origin)?.id == mount.id).then_some(origin)
        })
    }

    pub fn locate(&self, path: &Path) -> Option<Location> {
        self.holding(path)?.location_of(path)
    }

    pub fn can_hang(&self, file: impl AsFd) -> bool {
        !is_on_a_disk(&file) && self.of(file).is_none_or(|mount| mount.can_hang())
    }
}

/// A file system on a disk has a major number. That saves an old kernel reading the table.
/// A FUSE daemon such as ntfs-3g borrows its disk's, and sysfs tells that without asking it.
fn is_on_a_disk(file: impl AsFd) -> bool {
    fd::place(file).is_ok_and(|place| {
        let Device { major, minor } = place.device;
        major != 0 && !Path::new(&format!("/sys/class/bdi/{major}:{minor}-fuseblk")).exists()
    })
}
