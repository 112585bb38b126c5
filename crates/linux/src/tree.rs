//! Walks and removes directory trees that a tenant shapes, and may reshape meanwhile.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, RenameFlags, Stat};
use rustix::io::Errno;

use crate::fd::{self, DIRECTORY};
use crate::files::if_present;

/// Bounds the stack and the open descriptors of a walk.
pub const MAX_DEPTH: usize = 64;

pub struct Entry {
    name: CString,
    pub stat: Stat,
}

impl Entry {
    pub fn name(&self) -> &Path {
        OsStr::from_bytes(self.name.to_bytes()).as_ref()
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }
}

/// The entries of `dir`, one at a time, without those that vanish meanwhile.
pub fn entries<D: AsFd>(dir: D) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
    let listing = Dir::new(fd::open_beneath(&dir, ".", DIRECTORY)?)?;
    let describe = move |name: &CStr| {
        if name == c"." || name == c".." {
            return Ok(None);
        }
        let stat = if_present(fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(stat.map(|stat| Entry { name: name.to_owned(), stat }))
    };
    Ok(listing.filter_map(move |entry| {
        entry.map_err(io::Error::from).and_then(|entry| describe(entry.file_name())).transpose()
    }))
}

pub fn has_entries(dir: impl AsFd) -> io::Result<bool> {
    Ok(entries(dir)?.next().is_some())
}

/// Opens a directory. `None` where `name` is missing, no directory, a symlink or another mount.
pub fn subdirectory(dir: impl AsFd, name: &Path) -> io::Result<Option<OwnedFd>> {
    const NONE_THERE: [Errno; 4] = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::XDEV];
    match fd::open_beneath(dir, name, DIRECTORY) {
        Err(error) if Errno::from_io_error(&error).is_some_and(|e| NONE_THERE.contains(&e)) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Visits each entry below `dir`, a directory after its content, down to [`MAX_DEPTH`]. The
/// visitor's last argument says that the entry is a directory too deep to have been entered.
pub fn walk(
    dir: &OwnedFd,
    visit: &mut impl FnMut(&OwnedFd, &Entry, bool) -> io::Result<()>,
) -> io::Result<()> {
    walk_within(dir, MAX_DEPTH, visit)
}

fn walk_within(
    dir: &OwnedFd,
    levels: usize,
    visit: &mut impl FnMut(&OwnedFd, &Entry, bool) -> io::Result<()>,
) -> io::Result<()> {
    for entry in entries(dir)? {
        let entry = entry?;
        let is_dir = entry.kind() == FileType::Directory;
        if is_dir
            && levels > 0
            && let Some(below) = subdirectory(dir, entry.name())?
        {
            walk_within(&below, levels - 1, visit)?;
        }
        visit(dir, &entry, is_dir && levels == 0)?;
    }
    Ok(())
}

/// Moves a directory that lies too deep up to `top`, where the next walk reaches its content.
pub fn hoist(dir: &OwnedFd, entry: &Entry, top: &OwnedFd) -> io::Result<()> {
    let name = format!(".too-deep-{}", entry.stat.st_ino);
    Ok(fs::renameat_with(dir, entry.name(), top, name, RenameFlags::NOREPLACE)?)
}

/// Removes `name` and all below it, however deep, following no symlink and entering no mount.
pub fn remove(parent: impl AsFd, name: &Path) -> io::Result<()> {
    let Some(top) = subdirectory(&parent, name)? else {
        return if_present(fs::unlinkat(&parent, name, AtFlags::empty())).map(drop);
    };
    let mut again = true;
    while std::mem::take(&mut again) {
        walk(&top, &mut |dir, entry, too_deep| {
            again |= too_deep;
            match entry.kind() {
                _ if too_deep => hoist(dir, entry, &top),
                FileType::Directory => match fs::unlinkat(dir, entry.name(), AtFlags::REMOVEDIR) {
                    Err(Errno::NOTEMPTY) if again => Ok(()),
                    other => if_present(other).map(drop),
                },
                _ => if_present(fs::unlinkat(dir, entry.name(), AtFlags::empty())).map(drop),
            }
        })?;
    }
    Ok(fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)?)
}

/// [`remove`], for a host path without symlinks. One that is missing is no error.
pub fn remove_path(path: &Path) -> io::Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    if_present(fd::open_exact(dir, DIRECTORY))?.map_or(Ok(()), |dir| remove(dir, name.as_ref()))
}

pub fn bytes_on_disk(stat: &Stat) -> u64 {
    (stat.st_blocks as u64).saturating_mul(512)
}

pub fn times_of(stat: &Stat) -> fs::Timestamps {
    let time = |tv_sec, nanoseconds| fs::Timespec { tv_sec, tv_nsec: nanoseconds as _ };
    fs::Timestamps {
        last_access: time(stat.st_atime, stat.st_atime_nsec),
        last_modification: time(stat.st_mtime, stat.st_mtime_nsec),
    }
}
