//! Brings one container's mounts in line with its pod's FUSE mounts.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::{Mount, fd, join, mounts};
use mountwarden_node::{Event, LockedPod, Record, Subject};
use mountwarden_policy::quoted;
use rustix::fs::FileType;

use super::cover::{self, is_cover};
use super::history::{FuseSite, name_of};
use super::{EmptyDirMount, SharedMount, Sharing, volumes};
use crate::View;

/// Bounds the work for a container that keeps changing its own mounts.
const MAX_STEPS: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Cover,
    Lend,
}

pub fn update(pod: &LockedPod, sharing: &Sharing, record: &mut Record) -> Result<()> {
    let unchanged = record.clone();
    let mut borrower = Borrower { pod, sharing, record };
    let mut finish = |phase| {
        for _ in 0..MAX_STEPS {
            if !View::retrying(&unchanged, |view| borrower.step(view, phase))? {
                return Ok(());
            }
        }
        bail!("its mounts keep changing")
    };
    finish(Phase::Cover)?;
    // With the covers in place, a missing copy loses nothing.
    if let Err(error) = finish(Phase::Lend)
        && unchanged.process.is_running()
    {
        Subject::of(&unchanged).log(Event::WARNED, error.context("cannot show it a FUSE mount"));
    }
    Ok(())
}

/// Attaches a mount that the container did not make, and records it first.
pub fn attach(
    pod: &LockedPod,
    record: &mut Record,
    view: &View,
    mount: &OwnedFd,
    target: &OwnedFd,
) -> Result<()> {
    note(pod, record, view, mount)?;
    view.enter(|inside| inside.attach(mount, target))
}

/// The number of a device that is gone passes to another, so it is dropped from the record.
fn note(pod: &LockedPod, record: &mut Record, view: &View, mount: &OwnedFd) -> Result<()> {
    let device = fd::place(mount)?.device;
    record.borrowed.retain(|old| *old != device && view.own_mounts().any(|m| m.device == *old));
    record.borrowed.push(device);
    if let Some(fuse) = &mut record.fuse {
        fuse.mounts.retain(|own| own.device != device);
        fuse.detached.retain(|own| *own != device);
    }
    pod.save(record)
}

struct Borrower<'a> {
    pod: &'a LockedPod,
    sharing: &'a Sharing,
    record: &'a mut Record,
}

impl Borrower<'_> {
    /// Makes one change, which outdates `view`. Returns whether there was one to make.
    fn step(&mut self, view: &View, phase: Phase) -> Result<bool> {
        if let Some(copy) = view.own_mounts().find(|mount| self.is_outdated_copy(mount, view)) {
            return self.take_back(copy, view).map(|()| true);
        }
        let Sharing { host, history, .. } = self.sharing;
        // A mount on a Bidirectional volume would reach the host.
        let all = volumes(view, self.record, host);
        for volume in all.iter().filter(|volume| volume.mount.peer_group.is_none()) {
            for place in &history.places {
                if place.is_before_mounter(self.record) {
                    continue;
                }
                if self.update_place(view, volume, place, phase)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn is_outdated_copy(&self, mount: &Mount, view: &View) -> bool {
        self.record.borrowed.contains(&mount.device)
            && !is_cover(mount, self.record)
            && !self.sharing.shared.iter().any(|share| share.mount.device == mount.device)
            && view.mounts.mounted_at(&mount.mount_point) == Some(mount)
    }

    fn take_back(&mut self, copy: &Mount, view: &View) -> Result<()> {
        let handle = view.open_mount(copy)?;
        if view.mounts.parent(copy).is_some_and(|below| is_cover(below, self.record)) {
            return view.enter(|inside| inside.detach(handle));
        }
        // A copy that an earlier release made has no cover beneath it.
        let cover = cover::dead(fd::cached_stat(&handle)?.0, self.record)?;
        note(self.pod, self.record, view, &cover)?;
        let (dir, name) = view.open_parent(&copy.mount_point)?;
        view.enter(|inside| inside.replace(dir, name, &cover))
    }

    fn update_place(
        &mut self,
        view: &View,
        volume: &EmptyDirMount,
        place: &FuseSite,
        phase: Phase,
    ) -> Result<bool> {
        let (path, is_sub_path_below) = match place.path.strip_prefix(&volume.on_host) {
            Ok(rest) => (join(&volume.mount.mount_point, rest), false),
            _ if volume.on_host.starts_with(&place.path) => {
                (volume.mount.mount_point.clone(), true)
            }
            _ => return Ok(false),
        };
        let top = view.mounts.holding(&path).context("the container has no root")?;
        // The daemon's own container starts as it did the first time, when it could mount.
        if top == volume.mount && place.mounter != name_of(self.record) {
            return self.cover(view, volume, &path, is_sub_path_below).map(|()| true);
        }
        let is_covered =
            top.mount_point == path && top.parent == volume.mount.id && is_cover(top, self.record);
        let share = (self.sharing.shared.iter())
            .find(|share| share.path == place.path && share.lender.key != self.record.key);
        match share {
            Some(share) if phase == Phase::Lend && is_covered && !is_sub_path_below => {
                self.lend(view, share, top, volume.read_only).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn lend(
        &mut self,
        view: &View,
        share: &SharedMount,
        cover: &Mount,
        read_only: bool,
    ) -> Result<()> {
        let source = share.view.open_mount(&share.mount)?;
        let copy = share.view.enter(|_| mounts::clone_alone(&source))?;
        if read_only {
            mounts::add_flags(&copy, mounts::READ_ONLY)?;
        }
        attach(self.pod, self.record, view, &copy, &view.open_mount(cover)?)
    }

    fn cover(
        &mut self,
        view: &View,
        volume: &EmptyDirMount,
        path: &Path,
        for_good: bool,
    ) -> Result<()> {
        let shown = quoted(view.inner_path(path));
        let bare = view.open_path(path)?;
        ensure!(view.mount_of(&bare)? == volume.mount, "its mounts changed meanwhile");
        let stat = rustix::fs::fstat(&bare)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let may_mount = self.record.fuse.is_some() && !volume.read_only && !for_good;
        let cover = match kind {
            FileType::Directory if may_mount => cover::empty(&stat, self.record)?,
            _ => cover::dead(kind, self.record)?,
        };
        attach(self.pod, self.record, view, &cover, &bare)?;

        let warn = |message| Subject::of(self.record).log(Event::WARNED, message);
        if for_good {
            warn(format!(
                "{shown} is a subPath inside its pod's FUSE mount, which cannot be shared, so \
                 every use of it fails; mount the whole emptyDir"
            ));
        }
        // A working directory or an open directory still leads beneath the cover.
        let is_reachable = if path == volume.mount.mount_point {
            view.enter(|_| mounts::add_flags(&bare, mounts::READ_ONLY)).is_err()
        } else {
            !volume.read_only && self.works_beneath(volume.mount, path).unwrap_or(false)
        };
        if is_reachable {
            warn(format!(
                "it was using {shown} before its pod's FUSE mount came, and what it writes that \
                 way stays hidden in the emptyDir; it should wait for the mount"
            ));
        }
        Ok(())
    }

    fn works_beneath(&self, volume: &Mount, path: &Path) -> Result<bool> {
        let process = self.record.process.dir()?.context("the container has ended")?;
        let cwd = process.open_entry("cwd", fd::HANDLE)?;
        Ok(fd::place(&cwd)?.mount_id == volume.id
            && fd::proc_path(&cwd).read_link()?.starts_with(path))
    }
}
