//! Copies into a volume what it lacks from the image.
//!
//! All is first built in a staging directory and then renamed into place, so neither a failure
//! nor a kill leaves half a file that the next start would take for the tenant's.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::fd::{self, DIRECTORY};
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::tree;
use mountwarden_policy::text::quoted;
use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

use super::account::Account;
use super::budget::Budget;
use super::copy::Copier;
use super::ownership::Ownership;
use super::survey::Survey;
use super::whiteouts::is_whiteout;

const STAGING: &str = ".mountwarden-seed";

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Fails if the budget has no room for that.
    Everything,
    /// Directories, symlinks and empty files, which take no room.
    Skeleton,
}

pub struct Seeding<'a> {
    pub extent: Extent,
    pub account: Account<'a>,
    pub ownership: Ownership,
    /// Whether a daemon or a server decides owners and modes.
    pub is_remote: bool,
}

impl Seeding<'_> {
    pub fn run(&self, content: &OwnedFd, volume: &OwnedFd) -> Result<()> {
        remove_abandoned_staging(volume)?;
        let Survey { topmost: mut missing, budget, .. } =
            Survey::of(content, volume, self.budget())?;
        self.tolerate(budget.exceeded)?;
        missing.retain(|path| path != Path::new(STAGING));
        if missing.is_empty() {
            return Ok(());
        }
        fs::mkdirat(volume, STAGING, Mode::RWXU)?;
        let staging = File::from(fd::open_beneath(volume, STAGING, DIRECTORY)?);
        let seeded =
            self.stage(content, &staging, &missing).and_then(|dir| publish(&dir, volume, &missing));
        let removed = tree::remove(volume, STAGING.as_ref());
        seeded.and(removed.context("removing its staging directory"))
    }

    fn budget(&self) -> Budget {
        let mut budget = self.account.budget();
        if self.extent == Extent::Skeleton {
            budget.room.bytes = 0;
        }
        budget
    }

    fn tolerate(&self, exceeded: Option<String>) -> Result<()> {
        match exceeded {
            Some(limit) if self.extent != Extent::Skeleton => bail!(limit),
            _ => Ok(()),
        }
    }

    fn stage(&self, content: &OwnedFd, staging: &File, missing: &[PathBuf]) -> Result<OwnedFd> {
        files::lock(staging, Duration::ZERO)?;
        let stat = fs::fstat(staging)?;
        let is_ours = stat.st_uid == 0 && stat.st_mode & 0o077 == 0;
        ensure!(is_ours || self.is_remote, "its staging directory was swapped");
        let staging = OwnedFd::from(staging.try_clone()?);
        let mut copier = Copier::new(&self.ownership, self.budget());
        for (index, path) in missing.iter().enumerate() {
            (copier.copy(content, path, &staging, index.to_string().as_ref()))
                .with_context(|| format!("copying {}", quoted(path)))?;
        }
        self.tolerate(copier.budget.exceeded)?;
        self.account.charge(copier.budget.taken);
        Ok(staging)
    }
}

/// Waits for another pod that is seeding the same volume.
fn remove_abandoned_staging(volume: &OwnedFd) -> Result<()> {
    let _held = match tree::subdirectory(volume, STAGING.as_ref())?.map(File::from) {
        Some(staging) => files::lock(&staging, Duration::from_secs(5)).map(|()| Some(staging))?,
        None => None,
    };
    tree::remove(volume, STAGING.as_ref()).context("removing an old staging directory")
}

fn publish(staging: &OwnedFd, volume: &OwnedFd, missing: &[PathBuf]) -> Result<()> {
    let in_volume = |path: &'_ Path| {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        io::Result::Ok((fd::open_beneath(volume, dir, DIRECTORY)?, PathBuf::from(name)))
    };
    let mut published = Vec::new();
    for (index, path) in missing.iter().enumerate() {
        let staged = index.to_string();
        match in_volume(path).and_then(|(dir, name)| move_in(staging, &staged, &dir, &name)) {
            Ok(moved) => published.extend(moved.then_some((path, staged))),
            Err(error) => {
                for (path, staged) in published {
                    let _ = in_volume(path)
                        .and_then(|(dir, name)| Ok(fs::renameat(dir, name, staging, staged)?));
                }
                return Err(error).with_context(|| format!("placing {}", quoted(path)));
            }
        }
    }
    Ok(())
}

/// Never overwrites. Returns whether the place was still free.
fn move_in(staging: &OwnedFd, staged: &str, dir: &OwnedFd, name: &Path) -> io::Result<bool> {
    match if_present(fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW))? {
        Some(stat) if is_whiteout(&stat) => fs::unlinkat(dir, name, AtFlags::empty())?,
        Some(_) => return Ok(false),
        None => {}
    }
    match fs::renameat_with(staging, staged, dir, name, RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => return Ok(false),
        // NFS and many FUSE daemons lack the flag, which leaves only the look above.
        Err(Errno::INVAL) => fs::renameat(staging, staged, dir, name)?,
        other => other?,
    }
    Ok(true)
}
