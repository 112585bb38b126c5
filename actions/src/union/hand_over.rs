//! Ends a running container's overlay when a second container is to write the same directory.
//!
//! The kernel does not define changes beneath a live overlay, so the image's files are copied by
//! the overlay itself: touching each one makes it copy that file up. Then the overlay is detached,
//! which uncovers the volume. A file that is open for writing is the volume's file already.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, DIRECTORY};
use mountwarden_linux::files::if_present;
use mountwarden_linux::{mounts, tree};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::record::{Overlay, Record};
use mountwarden_policy::text::quoted;
use rustix::fs::{self, AtFlags, CWD, FileType, UTIME_OMIT};

use super::account::Account;
use super::ownership::mark_as_copy;
use super::survey::Survey;
use super::{whiteouts, writes_to};
use crate::start::Start;
use crate::view::View;

pub fn hand_over_to(start: &Start) -> Result<()> {
    for mut sibling in start.siblings() {
        let overlays = sibling.overlays.clone();
        let is_written = |it: &&Overlay| writes_to(&start.record, &it.upper).next().is_some();
        // An overlay takes the mounts on it along, so those that were made later end first.
        for overlay in overlays.iter().rev() {
            let (path, owner) = (quoted(&overlay.mount_point), sibling.identity.to_string());
            let mut ending = overlays.iter().filter(is_written).filter(|it| it.yields);
            if !ending.any(|it| overlay.mount_point.starts_with(&it.mount_point)) {
                if is_written(&overlay) {
                    let message = format!(
                        "{owner} has strategy overlay on {path}, and will not see this one's renames"
                    );
                    start.log(Event::WARNED, message);
                }
                continue;
            }
            match end(&sibling, overlay, &Account::open(start, &sibling, &overlay.upper)) {
                Err(_) if !sibling.process.is_running() => continue,
                other => other.with_context(|| format!("cannot share {path} with {owner}"))?,
            }
            sibling.overlays.retain(|other| other.device != overlay.device);
            start.pod.save(&sibling)?;
            let message = format!(
                "{path} is now the plain volume, since {} writes there too",
                start.record.identity
            );
            Subject::of(&sibling).log(Event::HANDED_OVER, message);
        }
    }
    Ok(())
}

fn end(owner: &Record, overlay: &Overlay, account: &Account) -> Result<()> {
    View::retrying(owner, |view| {
        let path = view.outer_path(&overlay.mount_point);
        let Some(upper) = if_present(fd::open_exact(&overlay.upper, DIRECTORY))? else {
            anyhow::bail!("its directory {} is gone", quoted(&overlay.upper));
        };
        if let Some(mount) = view.mounts.at(&path).find(|mount| mount.device == overlay.device) {
            let handle = view.open_mount(mount)?;
            let alone = view.enter(|_| mounts::clone_alone(&handle))?;
            copy_up(owner, &fd::open_beneath(&alone, ".", DIRECTORY)?, &upper, account)?;
            view.enter(|inside| inside.detach(&handle))?;
        }
        Ok(whiteouts::remove(&upper)?)
    })
}

/// What is too large to copy leaves the owner's view, since a writer must not be kept from starting.
fn copy_up(owner: &Record, merged: &OwnedFd, upper: &OwnedFd, account: &Account) -> Result<()> {
    let survey = Survey::of(merged, upper, account.budget())?;
    account.charge(survey.budget.taken);
    for path in &survey.missing {
        let file = if_present(fd::open_beneath(merged, path, fd::ENTRY))?;
        file.map_or(Ok(()), |file| touch(&file))?;
    }
    match survey.budget.exceeded {
        Some(limit) => {
            let message = format!("some of the image's files leave its union: {limit}");
            Subject::of(owner).log(Event::WARNED, message);
        }
        None => {
            let is_whole = Survey::of(merged, upper, account.budget())?.missing.is_empty();
            ensure!(is_whole, "the volume changed meanwhile");
        }
    }
    Ok(())
}

/// Sets the access time that the file has already: a change to the overlay, and to no one else.
fn touch(file: &OwnedFd) -> std::io::Result<()> {
    let stat = fs::fstat(file)?;
    let mut times = tree::times_of(&stat);
    times.last_modification.tv_nsec = UTIME_OMIT;
    if_present(fs::utimensat(CWD, fd::proc_path(file), &times, AtFlags::empty()))?;
    if !FileType::from_raw_mode(stat.st_mode).is_symlink() {
        mark_as_copy(file);
    }
    Ok(())
}
