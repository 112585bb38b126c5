//! Finds what a volume lacks of a directory, and how much of that may be copied.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use mountwarden_linux::fd::{self, ENTRY};
use mountwarden_linux::files::if_present;
use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{AtFlags, FileType, Stat, statat};

use super::account::Amount;
use super::deletions::is_whiteout;
use super::ownership::Mark;

pub const MAX_ENTRIES: usize = 100_000;

/// Devices, FIFOs and sockets are never copied: on the host, they would be traps for collectors.
pub fn is_plain(stat: &Stat) -> bool {
    let kind = FileType::from_raw_mode(stat.st_mode);
    kind.is_file() || kind.is_dir() || kind.is_symlink()
}

/// Whether `name` is a copy whose last pages a power cut has lost. No copy is synced, and whatever
/// the pod does to one changes its time.
pub fn is_torn(dir: &OwnedFd, name: &Path, stat: &Stat, original: &Stat) -> bool {
    let is_copy =
        || fd::open_beneath(dir, name, ENTRY).is_ok_and(|it| Mark::of(&it, stat).is_some());
    [stat, original].iter().all(|it| FileType::from_raw_mode(it.st_mode).is_file())
        && (stat.st_mtime, stat.st_mtime_nsec) == (original.st_mtime, original.st_mtime_nsec)
        && stat.st_size < original.st_size
        && stat.st_size % 4096 == 0
        && is_copy()
}

/// How much of an image one copy may take.
#[derive(Default)]
pub struct Budget {
    /// What the pod's other copies have left of the limits.
    pub room: Amount,
    pub taken: Amount,
    /// What to say of a file that does not fit.
    pub too_large: String,
    /// The first limit that something did not fit.
    pub exceeded: Option<String>,
    pub hard_links: HashSet<(u64, u64)>,
}

impl Budget {
    pub fn unlimited() -> Self {
        Self { room: Amount { bytes: u64::MAX, entries: usize::MAX }, ..Self::default() }
    }

    /// Whether a walk should stop. What is too large is skipped, and smaller files may follow.
    pub fn is_spent(&self) -> bool {
        self.taken.entries > self.room.entries
    }

    /// Counts the entry at `path`, and returns whether it fits.
    pub fn take(&mut self, path: &Path, stat: &Stat) -> bool {
        self.taken.entries += 1;
        let (kind, inode) = (FileType::from_raw_mode(stat.st_mode), (stat.st_dev, stat.st_ino));
        let takes_room = kind.is_file() && !self.hard_links.contains(&inode);
        let size = if takes_room { tree::bytes_on_disk(stat) } else { 0 };
        let limit = if self.is_spent() {
            format!("the pod's images have more than {MAX_ENTRIES} files to copy")
        } else if kind.is_dir() && path.iter().count() > MAX_DEPTH {
            format!("the image's content is more than {MAX_DEPTH} directories deep")
        } else if size > self.room.bytes - self.taken.bytes {
            self.too_large.clone()
        } else {
            self.taken.bytes += size;
            self.hard_links.extend((takes_room && stat.st_nlink > 1).then_some(inode));
            return true;
        };
        self.exceeded.get_or_insert(limit);
        false
    }
}

/// Each list has a directory before its content.
#[derive(Default)]
pub struct Survey {
    pub present: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// What else the volume lacks, and the budget has room for.
    pub missing: Vec<PathBuf>,
    /// Those of them whose directory the volume has.
    pub topmost: Vec<PathBuf>,
    pub budget: Budget,
}

type Question<'a> = &'a dyn Fn(&Path) -> bool;

impl Survey {
    pub fn of(
        content: &OwnedFd,
        volume: &OwnedFd,
        budget: Budget,
        was_deleted: Question,
    ) -> io::Result<Self> {
        let mut survey = Self { budget, ..Self::default() };
        survey.compare(content, Some(volume), Path::new(""), was_deleted)?;
        Ok(survey)
    }

    fn compare(
        &mut self,
        content: &OwnedFd,
        volume: Option<&OwnedFd>,
        path: &Path,
        was_deleted: Question,
    ) -> io::Result<()> {
        for entry in tree::entries(content)? {
            let entry = entry?;
            if self.budget.is_spent() {
                break;
            }
            let (name, path) = (entry.name(), path.join(entry.name()));
            let found = volume.map(|it| if_present(statat(it, name, AtFlags::SYMLINK_NOFOLLOW)));
            let found = volume.zip(found.transpose()?.flatten());
            let is_torn = found.is_some_and(|(dir, stat)| is_torn(dir, name, &stat, &entry.stat));
            let is_there = !is_torn && found.is_some_and(|(_, stat)| !is_whiteout(&stat));
            if is_there {
                self.present.push(path.clone());
            } else if volume.is_some() && !is_torn && was_deleted(&path) {
                self.deleted.push(path);
                continue;
            } else if is_plain(&entry.stat) && self.budget.take(&path, &entry.stat) {
                self.topmost.extend(volume.map(|_| path.clone()));
                self.missing.push(path.clone());
            } else {
                continue;
            }
            if entry.kind() != FileType::Directory || path.iter().count() > MAX_DEPTH {
                continue;
            }
            let counterpart = volume.filter(|_| is_there).map(|dir| tree::subdirectory(dir, name));
            let counterpart = counterpart.transpose()?;
            // Where the volume has a file or a symlink, that wins over the image's directory.
            if !matches!(counterpart, Some(None))
                && let Some(below) = tree::subdirectory(content, name)?
            {
                self.compare(&below, counterpart.flatten().as_ref(), &path, was_deleted)?;
            }
        }
        Ok(())
    }
}
