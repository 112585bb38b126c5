//! Copies an image's files, each to the same path in a directory that no container uses yet.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, DIRECTORY, ENTRY, HANDLE};
use mountwarden_linux::files::if_present;
use mountwarden_linux::tree;
use mountwarden_policy::quoted;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::ownership::Ownership;
use super::survey::Budget;

pub struct Copier<'a> {
    content: &'a OwnedFd,
    into: &'a OwnedFd,
    ownership: &'a Ownership,
    /// A file system that compresses tells the budget too little.
    bytes_left: u64,
    too_large: String,
    dirs: Vec<(PathBuf, Stat)>,
    hard_links: HashMap<(u64, u64), PathBuf>,
    /// The last link to the container's output.
    pub output_link: Option<PathBuf>,
}

impl<'a> Copier<'a> {
    pub fn new(content: &'a OwnedFd, into: &'a OwnedFd, by: &'a Ownership, of: &Budget) -> Self {
        let (bytes_left, too_large) = (of.room.bytes, of.too_large.clone());
        let (dirs, hard_links, output_link) = Default::default();
        Self { content, into, ownership: by, bytes_left, too_large, dirs, hard_links, output_link }
    }

    /// Copies one entry, and the directories above it. A directory comes without its content.
    pub fn copy(&mut self, path: &Path) -> Result<()> {
        let Some((above, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let dir = match if_present(fd::open_beneath(self.into, above, HANDLE))? {
            Some(dir) => dir,
            None => {
                self.copy(above).and_then(|()| Ok(fd::open_beneath(self.into, above, HANDLE)?))?
            }
        };
        self.copy_entry(path, &dir, name.as_ref())
            .with_context(|| format!("copying {}", quoted(path)))
    }

    /// Gives the directories their times, which each new entry has changed.
    pub fn finish(&self) -> Result<()> {
        self.dirs.iter().try_for_each(|(path, stat)| {
            Ok(fs::futimens(fd::open_beneath(self.into, path, DIRECTORY)?, &tree::times_of(stat))?)
        })
    }

    fn copy_entry(&mut self, path: &Path, dir: &OwnedFd, name: &Path) -> Result<()> {
        let source = fd::open_beneath(self.content, path, ENTRY)?;
        let stat = fs::fstat(&source)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => {
                let target = fs::readlinkat(source, "", Vec::new())?;
                if is_output(target.to_bytes()) {
                    self.output_link = Some(path.into());
                }
                fs::symlinkat(target, dir, name)?;
                let (uid, gid) = self.ownership.owner_of_copy(&stat);
                fs::chownat(dir, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
                fs::utimensat(dir, name, &tree::times_of(&stat), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            FileType::Directory if fs::mkdirat(dir, name, Mode::RWXU) != Err(Errno::EXIST) => {
                self.ownership.apply(&fd::open_beneath(dir, name, DIRECTORY)?, &stat)?;
                self.dirs.push((path.into(), stat));
            }
            FileType::RegularFile if !self.link(path, &stat, dir, name) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let made = File::from(fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
                self.copy_data(&File::open(fd::proc_path(&source))?, &made, &stat)?;
                let made = made.into();
                self.ownership.apply(&made, &stat)?;
                fs::futimens(&made, &tree::times_of(&stat))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether it has made another name for an earlier copy. Some volumes have no links.
    fn link(&mut self, path: &Path, stat: &Stat, dir: &OwnedFd, name: &Path) -> bool {
        stat.st_nlink > 1 && {
            let first = self.hard_links.entry((stat.st_dev, stat.st_ino)).or_insert(path.into());
            fd::open_parent(self.into, first).is_ok_and(|(from, first)| {
                fs::linkat(from, first, dir, name, AtFlags::empty()).is_ok()
            })
        }
    }

    /// Holes stay holes: `lastlog` can be terabytes long.
    fn copy_data(&mut self, from: &File, mut to: &File, stat: &Stat) -> Result<()> {
        let (mut position, length) = (0, stat.st_size as u64);
        while position < length {
            let mut data = position..length;
            if tree::bytes_on_disk(stat) < length {
                data.start = match fs::seek(from, SeekFrom::Data(position)) {
                    Err(Errno::NXIO) => return Ok(to.set_len(length)?),
                    other => other?,
                };
                data.end = fs::seek(from, SeekFrom::Hole(data.start))?;
                fs::seek(from, SeekFrom::Start(data.start))?;
                to.seek(io::SeekFrom::Start(data.start))?;
            }
            let left = self.bytes_left.checked_sub(data.end - data.start);
            self.bytes_left = left.with_context(|| self.too_large.clone())?;
            io::copy(&mut from.take(data.end - data.start), &mut to)?;
            position = data.end;
        }
        Ok(())
    }
}

fn is_output(target: &[u8]) -> bool {
    let ends = [&b"/dev/stdout"[..], b"/dev/stderr", b"/fd/1", b"/fd/2"];
    ends.iter().any(|end| target.ends_with(end))
}
