//! Mounts an overlay inside a container, and nowhere on the host.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::mounts::{
    self, Depth, Flags, HARMLESS, NewFileSystem, Propagation, READ_ONLY,
};
use mountwarden_linux::{files, tree};
use mountwarden_node::{Event, Overlay, Record, paths};
use mountwarden_policy::plan::{Demand, Union};
use mountwarden_policy::{Bind, Class, VolumeKind, quoted};
use rustix::fs::{Mode, StatVfsMountFlags, fstatvfs, mkdirat};

use super::ownership::Ownership;
use super::{deletions, marks, users_layer};
use crate::Start;
use crate::view::ensure_contained;

/// The image's directory at `path`, by a name that the pod's containers can compare.
pub(super) fn name_of_lower(start: &Start, path: &Path) -> Option<String> {
    Some(format!("{} {}", start.record.identity.pod()?.image.as_ref()?, path.display()))
}

pub(super) fn on_volume(start: &mut Start, union: &Union, content: &OwnedFd) -> Result<()> {
    let (Union { path, bind, .. }, view) = (union, start.view()?);
    let target = view.root()?.open(path, HANDLE)?;
    let mount = view.mount_of(&target)?.clone();
    ensure_contained(&mount)?;
    ensure!(!mount.can_hang(), "the volume is on a FUSE or network file system");
    ensure!(!bind.id_mapped, "the volume is id-mapped");
    let upper_path = bind.host_path();
    let upper = fd::open_exact(&upper_path, DIRECTORY).context("opening the volume")?;
    start.ensure_mounted_from(bind, &upper)?;
    if bind.volume(VolumeKind::EmptyDir).is_none() {
        // The overlay would make directories there for it.
        let user = start.credentials(bind)?;
        user.check_writable(&upper).context("its user cannot write the volume")?;
    }
    let (mount_point, work_parent) =
        (view.inner_path(&mount.mount_point), place_for_work(start, bind, &upper_path)?);
    deletions::restore(start, bind, content, &upper)?;

    let layers = Layers { lower: content, upper: &upper, work_parent: &work_parent };
    let known = start.record.work_dirs.len();
    let made = make(start, Some(union), &layers, mounts::flags_of(&mount))?;
    marks::note_overlay(bind, &upper);
    let overlay = Overlay {
        work_dirs: start.record.work_dirs[known..].into(),
        lower: name_of_lower(start, path),
        ..Overlay::new(mount_point, upper_path, fd::place(&made)?.device)
    };
    attach_recorded(start, overlay, &made, &target)?;
    let (path, volume) = (quoted(path), quoted(bind.host_path()));
    start.log(
        Event::OVERLAID.asked_for(union.demand != Demand::Policy),
        format!("{path} is an overlay of {volume} on the image"),
    );
    Ok(())
}

/// The work directory must be on the volume's mount, yet outside the volume.
fn place_for_work(start: &Start, bind: &Bind, upper: &Path) -> Result<PathBuf> {
    let mount = start.host.holding(upper).context("the volume is on no mount")?;
    let places = match &bind.class {
        Class::Volume(_) => start.container.pod_dirs.clone(),
        _ => vec![paths::LIB_DIR.into(), mount.mount_point.clone()],
    };
    let fits = |place: &PathBuf| {
        start.host.holding(place).as_ref() == Some(&mount) && !place.starts_with(upper)
    };
    places.into_iter().find(fits).context(
        "the volume is the root of its own mount, which leaves no place for a work directory",
    )
}

/// The pod's next container finds an overlay by its record.
pub(super) fn attach_recorded(
    start: &mut Start,
    overlay: Overlay,
    mount: &OwnedFd,
    target: &OwnedFd,
) -> Result<()> {
    let path = start.view()?.outer_path(&overlay.mount_point);
    start.record.work_dirs.extend(overlay.work_dirs.iter().cloned());
    start.record.overlays.push(overlay);
    let attached = start.save().and_then(|()| attach(start, mount, target, &path));
    start.forget_view();
    attached.inspect_err(|_| drop(start.record.overlays.pop()))
}

pub struct Layers<'a> {
    pub lower: &'a OwnedFd,
    pub upper: &'a OwnedFd,
    /// On the mount of `upper`, and outside it.
    pub work_parent: &'a Path,
}

/// Recorded before it is made, so that the clean-up finds it whenever the hook is killed.
fn make_work_dir(start: &mut Start, parent: &Path) -> Result<(OwnedFd, PathBuf)> {
    // An earlier container of the same key may have left its overlay to a sibling.
    let Record { key, process, work_dirs, .. } = &start.record;
    let name = format!(".mountwarden-{}-{}-{}", key.container, process.pid, work_dirs.len());
    start.record.work_dirs.push(parent.join(&name));
    start.save()?;
    files::make_dirs(parent, 0o755)?;
    let make = || {
        let parent = fd::open_exact(parent, DIRECTORY)?;
        tree::remove(&parent, name.as_ref())?;
        mkdirat(&parent, &name, Mode::RWXU)?;
        fd::open_beneath(&parent, &name, DIRECTORY)
    };
    let dir = make().with_context(|| format!("making a work directory in {}", quoted(parent)))?;
    Ok((dir, parent.join(name)))
}

/// `union` is `None` for collected logs.
pub fn make(
    start: &mut Start,
    union: Option<&Union>,
    layers: &Layers,
    flags: Flags,
) -> Result<OwnedFd> {
    let ownership = Ownership::of(start, union, layers.upper)?;
    let is_quick = union.is_some_and(|union| union.searches_quickly);
    // Kernels differ in what they id-map, and in what they take as a layer. Only a try tells.
    if is_quick
        && let Ok(Some(lower)) = users_layer::id_mapped(layers.lower, &ownership)
        && let Ok(overlay) =
            mount(start, &Layers { lower: &lower, ..*layers }, &ownership, flags, is_quick)
    {
        return Ok(overlay);
    }
    mount(start, layers, &ownership, flags, is_quick)
}

fn mount(
    start: &mut Start,
    layers: &Layers,
    ownership: &Ownership,
    flags: Flags,
    is_quick: bool,
) -> Result<OwnedFd> {
    let (work, _) = make_work_dir(start, layers.work_parent)?;
    let mut copies = None;
    if !ownership.keeps_images_owners() {
        let (layer, path) = make_work_dir(start, layers.work_parent)?;
        users_layer::fill(start, layers.lower, ownership, &layer, &path, is_quick)
            .context("giving the image's files to its user")?;
        copies = Some(layer);
    }
    let lower = copies.iter().chain([layers.lower]).map(|dir| fd::proc_path(dir).into_os_string());
    let overlay = NewFileSystem::open("overlay")?;
    overlay.set("source", "mountwarden")?;
    overlay.set("lowerdir", Vec::from_iter(lower).join(":".as_ref()))?;
    overlay.set("upperdir", fd::proc_path(layers.upper))?;
    overlay.set("workdir", fd::proc_path(&work))?;
    // With any of these on, a file in the volume could be a stub that means nothing on the host.
    overlay.set("index", "off")?;
    overlay.set("metacopy", "off")?;
    overlay.set("redirect_dir", "nofollow")?;
    overlay.label(&start.record.mount_label)?;
    let mount = overlay.mount(flags | HARMLESS)?;
    // The kernel falls back to read-only when it cannot use the work directory.
    ensure!(
        !fstatvfs(&mount)?.f_flag.contains(StatVfsMountFlags::RDONLY),
        "the overlay came up read-only"
    );
    Ok(mount)
}

/// Covers `target`, at `path`, and shows the mounts beneath it again.
pub fn attach(start: &Start, overlay: &OwnedFd, target: &OwnedFd, path: &Path) -> Result<()> {
    let view = start.view()?;
    let base = view.mount_of(target)?;
    let mut nested = Vec::new();
    for child in view.mounts.children(base.id) {
        let Ok(below) = child.mount_point.strip_prefix(path) else { continue };
        // One that a later mount hides from above stays hidden.
        if child.mount_point.parent().and_then(|dir| view.mounts.holding(dir)) != Some(base) {
            continue;
        }
        let handle = view.open_path(&child.mount_point)?;
        let propagation = match view.mount_of(&handle)? {
            top if top.peer_group.is_some() => Propagation::SHARED,
            top if top.master.is_some() => Propagation::DOWNSTREAM,
            _ => Propagation::PRIVATE,
        };
        // The runtime has made the mount point beneath an overlay that others may be using.
        mounts::drop_unused_dentries(overlay)?;
        nested.push((handle, propagation, fd::open_beneath(overlay, below, HANDLE)?));
    }
    let unfinished = if nested.is_empty() { Vec::new() } else { not_yet_read_only(start, path)? };
    view.enter(|inside| {
        unfinished.iter().try_for_each(|(mount, flags)| mounts::add_flags(mount, *flags))?;
        let copy = |(handle, propagation, at)| {
            Ok((mounts::clone(handle, Depth::WithSubmounts, propagation)?, at))
        };
        let copies: Vec<_> = nested.into_iter().map(copy).collect::<Result<_>>()?;
        inside.attach(overlay, target)?;
        let attached = copies.iter().try_for_each(|(copy, at)| inside.attach(copy, at));
        if attached.is_err() {
            inside.detach(overlay)?;
        }
        attached
    })
}

/// crun gives a read-only mount its flags only after the hook, which would miss a copy of it.
fn not_yet_read_only(start: &Start, above: &Path) -> Result<Vec<(OwnedFd, Flags)>> {
    let root = start.view()?.root()?;
    let mut last_at = HashMap::new();
    for asked in &start.container.spec.mounts {
        let Ok(handle) = root.open(&asked.destination, HANDLE) else { continue };
        let mount = start.view()?.mount_of(&handle)?;
        let is_beneath = mount.mount_point.parent().is_some_and(|dir| dir.starts_with(above));
        if is_beneath && !mount.has_option("ro") && fd::place(&handle)?.is_mount_root {
            last_at.insert(mount.id, (handle, asked));
        }
    }
    let read_only = last_at.into_values().filter(|(_, asked)| asked.is_read_only());
    let flags_in = |options: &[String]| {
        options.iter().filter_map(|o| mounts::flag_named(o)).collect::<Flags>()
    };
    Ok(read_only.map(|(handle, asked)| (handle, flags_in(&asked.options) | READ_ONLY)).collect())
}
