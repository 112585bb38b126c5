//! Replaces a dead bind that the kubelet or a driver has made in a pod's directory. They make it
//! once for the pod's life, so each later container would get it.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::mounts::{self, Depth};
use mountwarden_linux::{Mount, MountTable, files};

use super::host::{HostState, first_alive};
use super::{Attempt, LOCK_TIMEOUT, probe};

pub fn replace(host: &HostState, path: &Path) -> Result<Attempt> {
    let origins = host.successors(path);
    let old = host.mounts.mounted_at(path).filter(|_| !origins.is_empty());
    let Some((old, place)) = old.zip(host.pod_path(path)) else { return Ok(Attempt::Done) };
    // It also keeps the device's number from passing to another file system.
    let held = probe::copy_of(path)?;
    if fd::place(&held)?.device != old.device || probe::why_dead(&held).is_none() {
        return Ok(Attempt::NotYet);
    }
    let Some((origin, source)) = first_alive(&origins)? else { return Ok(Attempt::NotYet) };
    // As a peer of its origin, it would pass the old one's unmount on to other mounts.
    let new = mounts::clone_alone(source)?;
    mounts::add_flags(&new, mounts::flags_of(old))?;

    // Against our other threads.
    let _lock = files::lock_path(&place.pod_dir, LOCK_TIMEOUT)?;
    // Makes an unmount fail meanwhile. Its caller would take the new mount for the bare directory.
    let _in_use = fd::open_exact(path, HANDLE)?;
    let table = MountTable::of_host()?;
    if table.mounted_at(path) != Some(old) {
        return Ok(Attempt::NotYet);
    }
    let (dir, name) = path.parent().zip(path.file_name()).context("it is the root")?;
    let base = table.holding(dir).context("the host has no root")?;
    let stack = table.stack_on(base, path);
    // Earlier mounts of the same daemon's, or what a killed agent has tucked there.
    let is_alike = |mount: &&Mount| {
        (&mount.fs_type, &mount.source) == (&old.fs_type, &old.source)
            || mount.device == origin.device
    };
    ensure!(stack.iter().all(is_alike), "it covers another file system");
    let is_clear =
        stack.iter().flat_map(|it| table.children(it.id)).all(|it| it.mount_point == path);
    ensure!(is_clear, "another mount is inside it");

    let (dir, name) = (fd::open_exact(dir, HANDLE)?, Path::new(name));
    if base.peer_group.is_none() {
        return mounts::enter(None, |host| host.replace(dir, name, &new)).map(|()| Attempt::Healed);
    }
    tuck(&dir, name, &new)?;
    mounts::enter(None, |host| {
        for covering in stack.iter().rev() {
            let top = fd::open_across(&dir, name, HANDLE)?;
            let place = fd::place(&top)?;
            if (place.mount_id, place.device) != (covering.id, covering.device) {
                return Ok(Attempt::NotYet);
            }
            host.detach(top)?;
        }
        Ok(Attempt::Healed)
    })
}

/// Mounts `new` beneath all that is at `name`, so that the bare directory never shows. Propagation
/// does that on any kernel, and in every namespace that has a copy, such as a driver's.
fn tuck(dir: &OwnedFd, name: &Path, new: &OwnedFd) -> Result<()> {
    let peer = mounts::clone_as_is(dir, Depth::Alone)?;
    mounts::in_scratch_namespace(None, |scratch| {
        scratch.attach(&peer, fd::open_exact("/".as_ref(), HANDLE)?)?;
        scratch.attach(new, fd::open_beneath(&peer, name, HANDLE)?)
    })
}
