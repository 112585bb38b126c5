//! Copies an image's files into a directory that no tenant can reach yet.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, DIRECTORY};
use mountwarden_linux::files::if_present;
use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::budget::Budget;
use super::ownership::Ownership;
use super::survey::is_plain;

/// Of a directory.
#[derive(PartialEq)]
enum Content {
    Included,
    LeftOut,
}

/// Leaves out what the budget has no room for.
pub struct Copier<'a> {
    ownership: &'a Ownership,
    pub budget: Budget,
    /// A file system that compresses tells the budget too little.
    bytes_left: u64,
}

impl<'a> Copier<'a> {
    pub fn new(ownership: &'a Ownership, budget: Budget) -> Self {
        Self { ownership, bytes_left: budget.room.bytes, budget }
    }

    /// Copies `path` below `content` to `name` in `into`.
    pub fn copy(
        &mut self,
        content: &OwnedFd,
        path: &Path,
        into: &OwnedFd,
        name: &Path,
    ) -> Result<()> {
        let source = open_entry(content, path)?;
        self.copy_entry(&source, into, name, levels_below(path), Content::Included)
    }

    /// Copies `path` to the same place in `layer`, with the directories above it. A directory
    /// comes without its content.
    pub fn copy_alone(&mut self, content: &OwnedFd, path: &Path, layer: &OwnedFd) -> Result<()> {
        let Some((above, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let in_layer = |path| if_present(fd::open_beneath(layer, path, DIRECTORY));
        if in_layer(path)?.is_some() {
            return Ok(());
        }
        self.copy_alone(content, above, layer)?;
        // The budget may have had no room for it.
        let Some(into) = in_layer(above)? else { return Ok(()) };
        let (source, before) = (open_entry(content, path)?, fs::fstat(&into)?);
        self.copy_entry(&source, &into, name.as_ref(), levels_below(path), Content::LeftOut)?;
        Ok(fs::futimens(&into, &tree::times_of(&before))?)
    }

    fn copy_entries(&mut self, dir: &OwnedFd, into: &OwnedFd, levels: usize) -> Result<()> {
        for entry in tree::entries(dir)? {
            let entry = entry?;
            if self.budget.is_spent() {
                break;
            }
            let source = open_entry(dir, entry.name())?;
            self.copy_entry(&source, into, entry.name(), levels, Content::Included)?;
        }
        Ok(())
    }

    fn copy_entry(
        &mut self,
        source: &OwnedFd,
        into: &OwnedFd,
        name: &Path,
        levels: usize,
        content: Content,
    ) -> Result<()> {
        let stat = fs::fstat(source)?;
        if !is_plain(&stat) || !self.budget.take(&stat, levels) {
            return Ok(());
        }
        let made = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(source, "", Vec::new())?, into, name)?;
                let (uid, gid) = self.ownership.owner_of_copy(&stat);
                return Ok(fs::chownat(
                    into,
                    name,
                    Some(uid),
                    Some(gid),
                    AtFlags::SYMLINK_NOFOLLOW,
                )?);
            }
            FileType::Directory => {
                fs::mkdirat(into, name, Mode::RWXU)?;
                let made = fd::open_beneath(into, name, DIRECTORY)?;
                if content == Content::Included {
                    self.copy_entries(source, &made, levels - 1)?;
                }
                made
            }
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let made = File::from(fs::openat(into, name, flags, Mode::RUSR | Mode::WUSR)?);
                self.copy_data(&File::open(fd::proc_path(source))?, &made)?;
                made.into()
            }
        };
        self.ownership.apply(&made, &stat)?;
        Ok(fs::futimens(&made, &tree::times_of(&stat))?)
    }

    /// Holes stay holes: `lastlog` can be terabytes long.
    fn copy_data(&mut self, from: &File, mut to: &File) -> Result<()> {
        let mut position = 0;
        loop {
            let data = match fs::seek(from, SeekFrom::Data(position)) {
                Err(Errno::NXIO) => return Ok(to.set_len(from.metadata()?.len())?),
                other => other?,
            };
            position = fs::seek(from, SeekFrom::Hole(data))?;
            let left = self.bytes_left.checked_sub(position - data);
            self.bytes_left = left.with_context(|| self.budget.too_large())?;
            fs::seek(from, SeekFrom::Start(data))?;
            to.seek(io::SeekFrom::Start(data))?;
            io::copy(&mut from.take(position - data), &mut to)?;
        }
    }
}

fn levels_below(path: &Path) -> usize {
    (MAX_DEPTH + 1).saturating_sub(path.iter().count())
}

fn open_entry(dir: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    fd::open_beneath(dir, path, fd::ENTRY)
}
