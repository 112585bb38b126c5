//! Gives a starting container the overlays that its pod has on its volumes.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::join;
use mountwarden_linux::mounts::{self, Depth, Flags, HARMLESS, NO_EXEC, READ_ONLY};
use mountwarden_node::{Overlay, Record};
use mountwarden_policy::Bind;

use super::{overlay, shared_part};
use crate::view::ensure_contained;
use crate::{Start, View};

pub fn live_overlays(start: &mut Start, bind: &Bind) -> Result<()> {
    let mut lenders = start.recorded_siblings()?;
    lenders.extend((!start.record.overlays.is_empty()).then(|| start.record.clone()));
    let all = lenders.iter().flat_map(|lender| lender.overlays.iter().map(move |it| (lender, it)));
    let mut all = Vec::from_iter(all);
    // One that lies within another is the older, and has the last word on its part.
    all.sort_by_key(|(_, overlay)| &overlay.upper);
    for (lender, overlay) in all {
        let Some(part) = shared_part(bind, &overlay.upper) else { continue };
        match show(start, bind, &part, lender, overlay) {
            Err(_) if start.is_mounted() && !lender.process.is_running() => {}
            shown => shown?,
        }
    }
    Ok(())
}

/// Covers `part` of the volume with the same part of the lender's overlay.
fn show(start: &mut Start, bind: &Bind, part: &Path, lender: &Record, of: &Overlay) -> Result<()> {
    let view = start.view()?;
    let Some(top) = view.mount_point(&view.root()?, &bind.destination) else { return Ok(()) };
    let mount_point = join(&top, part.strip_prefix(bind.host_path())?);
    let path = view.outer_path(&mount_point);
    let base = view.mounts.holding(&path).context("the container has no root")?;
    let is_wider = |own: &Overlay| own.device == base.device && own.holds(part);
    // Another mount may hide the volume there.
    let shows_part = base.location_of(&path) == start.host.locate(part)
        || base.device != of.device && start.record.overlays.iter().any(is_wider);
    if !shows_part {
        return Ok(());
    }
    ensure_contained(base)?;
    ensure!(!bind.id_mapped, "the volume is id-mapped");
    let inside = part.strip_prefix(&of.upper)?;
    let copy = match lender.key == start.record.key {
        true => copy_of(view, of, inside),
        false => View::retrying(lender, |view| copy_of(view, of, inside)),
    }?;
    let read_only = if bind.read_only { READ_ONLY } else { Flags::empty() };
    let flags = mounts::flags_of(base) | HARMLESS | read_only;
    mounts::change_flags(&copy, flags, (READ_ONLY | NO_EXEC) - flags, Depth::Alone)?;
    let target = view.open_path(&path)?;

    // A record of an earlier release does not say which directories are this overlay's.
    let work_dirs = if of.work_dirs.is_empty() { &lender.work_dirs } else { &of.work_dirs }.clone();
    let own = Overlay { mount_point, upper: part.into(), work_dirs, ..of.clone() };
    let lower = own.lower.clone().filter(|_| inside.as_os_str().is_empty());
    overlay::attach_recorded(start, Overlay { lower, ..own }, &copy, &target)
}

/// A detached copy of a path in an overlay, whatever has been mounted on it or within it.
fn copy_of(view: &View, overlay: &Overlay, inside: &Path) -> Result<OwnedFd> {
    let path = view.outer_path(&overlay.mount_point);
    let top = view.mounts.mounted_at(&path).context("it is no longer mounted")?;
    let mut stack = [top].into_iter().chain(view.mounts.ancestors(top));
    let covers =
        stack.position(|mount| mount.device == overlay.device && mount.mount_point == path);
    let covers = covers.context("it is no longer mounted")?;
    let top = view.open_mount(top)?;
    if covers == 0 && inside.as_os_str().is_empty() {
        return view.enter(|_| mounts::clone_alone(top));
    }
    view.enter_copy(|scratch| {
        let open = || fd::open_exact(&path, HANDLE);
        (0..covers).try_for_each(|_| scratch.detach(open()?))?;
        let alone = mounts::clone_alone(open()?)?;
        let is_overlay = fd::place(&alone)?.device == overlay.device;
        ensure!(is_overlay, "its mounts changed meanwhile");
        scratch.attach(&alone, open()?)?;
        // The kubelet may have just made the subPath, beneath the overlay.
        mounts::drop_unused_dentries(&alone)?;
        mounts::clone_alone(fd::open_beneath(&alone, inside, HANDLE)?)
    })
}
