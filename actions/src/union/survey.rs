//! Finds what a volume lacks of a directory, before anything is copied.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use mountwarden_linux::files::if_present;
use mountwarden_linux::tree::{self, MAX_DEPTH};
use rustix::fs::{AtFlags, FileType, Stat, statat};

use super::budget::Budget;
use super::whiteouts::is_whiteout;

/// Devices, FIFOs and sockets are never copied: on the host, they would be traps for collectors.
pub fn is_plain(stat: &Stat) -> bool {
    let kind = FileType::from_raw_mode(stat.st_mode);
    kind.is_file() || kind.is_dir() || kind.is_symlink()
}

pub struct Survey {
    /// What the volume lacks and the budget has room for, a directory before its content.
    pub missing: Vec<PathBuf>,
    /// Those of them whose directory the volume has.
    pub topmost: Vec<PathBuf>,
    pub budget: Budget,
}

impl Survey {
    pub fn of(content: &OwnedFd, volume: &OwnedFd, budget: Budget) -> io::Result<Self> {
        let mut survey = Self { missing: Vec::new(), topmost: Vec::new(), budget };
        survey.compare(content, Some(volume), Path::new(""), MAX_DEPTH)?;
        Ok(survey)
    }

    fn compare(
        &mut self,
        content: &OwnedFd,
        volume: Option<&OwnedFd>,
        path: &Path,
        levels: usize,
    ) -> io::Result<()> {
        for entry in tree::entries(content)? {
            let entry = entry?;
            if self.budget.is_spent() {
                break;
            }
            let (name, path) = (entry.name(), path.join(entry.name()));
            let found =
                volume.map(|volume| if_present(statat(volume, name, AtFlags::SYMLINK_NOFOLLOW)));
            let is_there = found.transpose()?.flatten().is_some_and(|stat| !is_whiteout(&stat));
            if !is_there {
                if !is_plain(&entry.stat) || !self.budget.take(&entry.stat, levels) {
                    continue;
                }
                self.topmost.extend(volume.map(|_| path.clone()));
                self.missing.push(path.clone());
            }
            if entry.kind() != FileType::Directory || levels == 0 {
                continue;
            }
            let counterpart = volume.filter(|_| is_there).map(|dir| tree::subdirectory(dir, name));
            let counterpart = counterpart.transpose()?;
            // Where the volume has a file or a symlink, that wins over the image's directory.
            if !matches!(counterpart, Some(None))
                && let Some(below) = tree::subdirectory(content, name)?
            {
                self.compare(&below, counterpart.flatten().as_ref(), &path, levels - 1)?;
            }
        }
        Ok(())
    }
}
