//! Copies an image's files into a directory that no tenant can reach yet.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::budget::Budget;
use super::ownership::Ownership;
use super::survey::is_plain;

/// Leaves out what the budget has no room for.
pub struct Copier<'a> {
    ownership: &'a Ownership,
    pub budget: Budget,
    /// A file system that compresses tells the budget too little.
    bytes_left: u64,
    is_wanted: fn(&Ownership, &Stat) -> bool,
}

impl<'a> Copier<'a> {
    pub fn of_everything(ownership: &'a Ownership, max_size: u64) -> Self {
        let budget = Budget::of(max_size);
        Self { ownership, budget, bytes_left: max_size, is_wanted: |_, _| true }
    }

    /// For a layer above the image: the directories, and the files that are not the user's yet.
    pub fn of_differences(ownership: &'a Ownership, max_size: u64) -> Self {
        let is_wanted = |ownership: &Ownership, stat: &Stat| {
            FileType::from_raw_mode(stat.st_mode).is_dir() || !ownership.is_users_already(stat)
        };
        Self { is_wanted, ..Self::of_everything(ownership, max_size) }
    }

    /// Copies `path` below `content` to `name` in `into`.
    pub fn copy(
        &mut self,
        content: &OwnedFd,
        path: &Path,
        into: &OwnedFd,
        name: &Path,
    ) -> Result<()> {
        let levels = (MAX_DEPTH + 1).saturating_sub(path.iter().count());
        self.copy_entry(&open_entry(content, path)?, into, name, levels)
    }

    pub fn copy_content(&mut self, content: &OwnedFd, into: &OwnedFd) -> Result<()> {
        self.copy_entries(content, into, MAX_DEPTH)
    }

    fn copy_entries(&mut self, dir: &OwnedFd, into: &OwnedFd, levels: usize) -> Result<()> {
        for entry in tree::entries(dir)? {
            let entry = entry?;
            if self.budget.is_spent() {
                break;
            }
            self.copy_entry(&open_entry(dir, entry.name())?, into, entry.name(), levels)?;
        }
        Ok(())
    }

    fn copy_entry(
        &mut self,
        source: &OwnedFd,
        into: &OwnedFd,
        name: &Path,
        levels: usize,
    ) -> Result<()> {
        let stat = fs::fstat(source)?;
        let is_wanted = is_plain(&stat) && (self.is_wanted)(self.ownership, &stat);
        if !is_wanted || !self.budget.take(&stat, levels) {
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
                self.copy_entries(source, &made, levels - 1)?;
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

fn open_entry(dir: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    fd::open_beneath(dir, path, HANDLE | OFlags::NOFOLLOW)
}
