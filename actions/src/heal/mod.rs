//! Swaps a running container's dead mount for the one that its CSI driver or its FUSE daemon has
//! made since.

pub mod probe;
mod tracking;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE, Place};
use mountwarden_linux::files::if_present;
use mountwarden_linux::host_mounts::HostMounts;
use mountwarden_linux::mount_table::{Mount, MountTable};
use mountwarden_linux::mounts::{self, Depth, Flags, READ_ONLY};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::record::{Content, Key, Origin, Record, TrackedBind};
use mountwarden_node::state::{self, LockedPod};
use mountwarden_policy::binds::Bind;
use mountwarden_policy::model::Propagation;
use mountwarden_policy::plan::Heal;
use mountwarden_policy::text::quoted;

use crate::action::Action;
use crate::start::Start;
use crate::view::View;

impl Action for Heal {
    /// Names the mounts in the record. The agent does the rest.
    fn apply(&self, start: &mut Start) -> Result<()> {
        start.record.binds = tracking::binds(start)?;
        for bind in &start.record.binds {
            if let Content::Csi { root, .. } = &bind.content
                && matches!(mount_at(root), Ok(None))
            {
                let (inside, root) = (quoted(&bind.mount_point), quoted(root));
                let message = format!(
                    "the CSI volume at {inside} is not mounted at {root}, so writes land on the node's disk"
                );
                start.log(Event::VOLUME_UNWELL, message);
            }
        }
        Ok(())
    }

    fn can_precede_runtime(&self, start: &Start) -> bool {
        !start.container.binds.iter().any(Bind::shows_the_node)
    }

    /// The agent stops watching when the record goes.
    fn undo(_: &LockedPod, _: &Record) -> Result<()> {
        Ok(())
    }
}

fn mount_at(root: &Path) -> Result<Option<(OwnedFd, Place)>> {
    let Some(handle) = if_present(fd::open_exact(root, HANDLE))? else { return Ok(None) };
    let place = fd::place(&handle)?;
    Ok(place.is_mount_root.then_some((handle, place)))
}

/// The containers to try again, though the host's table may look unchanged: a new mount was dead,
/// and the next may get its numbers, or the old one was still alive.
pub fn passed_over() -> MutexGuard<'static, BTreeSet<Key>> {
    static KEYS: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());
    KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn container(key: &Key) -> Result<()> {
    let Some(record) = state::load(key)? else { return Ok(()) };
    let is_affected = |bind: &&TrackedBind| {
        let mut healed = record.binds.iter().filter(|outer| outer.origin().is_some());
        healed.any(|outer| bind.mount_point.starts_with(&outer.mount_point))
    };
    let mut binds: Vec<_> = record.binds.iter().filter(is_affected).collect();
    // The outer before the inner, and of two at one place only the later, which is on top.
    binds.reverse();
    binds.sort_by_key(|bind| &bind.mount_point);
    binds.dedup_by_key(|bind| &bind.mount_point);

    for bind in binds {
        let path = quoted(&bind.mount_point);
        let healed = View::retrying(&record, |view| Healer { record: &record, bind }.heal(view));
        match (healed, bind.origin().map(|origin| origin.kind())) {
            (Ok(true), Some(kind)) => {
                Subject::of(&record).log(Event::HEALED, format!("healed the {kind} at {path}"))
            }
            (Err(error), _) if record.process.is_running() => {
                Subject::of(&record)
                    .log(Event::VOLUME_UNWELL, error.context(format!("cannot heal {path}")));
            }
            _ => {}
        }
    }
    Ok(())
}

struct Healer<'a> {
    record: &'a Record,
    bind: &'a TrackedBind,
}

impl Healer<'_> {
    /// Returns whether it put a new mount in place.
    fn heal(&self, view: &View) -> Result<bool> {
        let top = self.on_top(view);
        let Some(Origin { root, sub_path, is_csi }) = self.bind.origin() else {
            // Another volume inside a healed one, which goes with the dead mount.
            if top.is_some() {
                return Ok(false);
            }
            let source = fd::open_exact(&self.bind.source, HANDLE)?;
            return self.put_in_place(&source, |top| Ok(top.is_none()));
        };
        let Some((handle, wanted)) = mount_at(root)? else { return Ok(false) };
        // Both devices are the mounts' own: on btrfs, statx would give the subvolume's.
        let drivers = HostMounts::default().of(handle);
        let Some(drivers) = drivers.filter(|it| is_csi || it.is_fuse()) else { return Ok(false) };
        let is_wanted = |top: &Mount| top.device == drivers.device;
        if let Some(top) = top.filter(|top| is_wanted(top) || self.is_ours(top)) {
            // A mount that propagated in has the driver's flags, not the container's.
            let may_propagate = is_csi || self.bind.propagation != Propagation::None;
            if is_wanted(top) && may_propagate && self.bind.read_only && !top.has_option("ro") {
                let handle = view.open_path_waiting(&top.mount_point)?;
                view.enter(|_| mounts::add_flags(&handle, READ_ONLY))?;
            }
            return Ok(false);
        }
        // The node's own mounts change for other reasons too, and one that works is left alone.
        let old = top.filter(|_| !is_csi).map(|top| view.open_path_waiting(&top.mount_point));
        let still_works = old.transpose()?.is_some_and(|old| probe::why_dead(&old).is_none());
        // Waits for a driver that is still starting, and passes over one that has died again.
        if still_works || probe::why_dead(&probe::copy_of(root)?).is_some() {
            passed_over().insert(self.record.key.clone());
            return Ok(false);
        }
        let from_old_mount = || top?.root.strip_prefix(&drivers.root).ok();
        let sub_path = sub_path.or_else(from_old_mount).context("its subPath is not known")?;
        let source = open_in_volume(root, sub_path)?;
        self.put_in_place(&source, |top| {
            let is_still_wanted = mount_at(root)?.is_some_and(|(_, now)| now == wanted)
                && fd::place(&source)?.mount_id == wanted.mount_id;
            Ok(is_still_wanted && !top.is_some_and(is_wanted))
        })
    }

    fn on_top<'a>(&self, view: &'a View) -> Option<&'a Mount> {
        view.mounts.mounted_at(&view.outer_path(&self.bind.mount_point))
    }

    /// A union or a FUSE mount that covers the volume on purpose.
    fn is_ours(&self, mount: &Mount) -> bool {
        let mut fuse = self.record.fuse.iter().flat_map(|fuse| &fuse.mounts);
        fuse.any(|own| own.device == mount.device)
            || self.record.overlays.iter().any(|own| own.device == mount.device)
    }

    fn put_in_place(
        &self,
        source: &OwnedFd,
        is_due: impl Fn(Option<&Mount>) -> Result<bool>,
    ) -> Result<bool> {
        let Self { record, bind } = self;
        // Flags that we set are not locked, as those from the runtime are.
        let could_be_undone =
            bind.id_mapped || record.user_namespace && (bind.read_only || record.has_sys_admin);
        ensure!(
            !could_be_undone,
            "its user namespace's flags or id mapping cannot be kept; restart the container"
        );
        let propagation = match bind.propagation {
            Propagation::None => mounts::Propagation::PRIVATE,
            Propagation::HostToContainer => mounts::Propagation::DOWNSTREAM,
            Propagation::Bidirectional => mounts::Propagation::SHARED,
        };
        // What the node has mounted inside a local volume was never the container's to see.
        let depth = if bind.fuse_origin.is_some() { Depth::Alone } else { Depth::WithSubmounts };
        let new = mounts::clone(source, depth, propagation)?;
        if bind.read_only {
            mounts::change_flags(&new, READ_ONLY, Flags::empty(), Depth::WithSubmounts)?;
        }

        let _pod = LockedPod::lock(&record.key)?;
        loop {
            let view = View::of(record)?;
            let (top, path) = (self.on_top(&view), view.outer_path(&bind.mount_point));
            if !is_due(top)? {
                return Ok(false);
            }
            let base =
                top.map_or_else(|| view.mounts.holding(&path), |top| view.mounts.parent(top));
            let base = base.context("the container has no root")?;
            let reaches_host = base.peer_group.is_some()
                && MountTable::of_host()?.iter().any(|mount| mount.peer_group == base.peer_group);
            ensure!(
                !reaches_host,
                "it is on a Bidirectional mount, so the host's mounts would change too"
            );
            if let Some(top) = top {
                mounts::add_flags(&new, mounts::flags_of(top))?;
            }
            let (dir, name) = path.parent().zip(path.file_name()).context("it is the root")?;
            let dir = view.open_path_waiting(dir)?;
            if base.mount_point != path {
                return view
                    .enter(|inside| inside.replace(dir, name.as_ref(), &new))
                    .map(|()| true);
            }
            // Dead mounts that were stacked by propagation go first.
            view.enter(|inside| inside.detach(fd::open_across(&dir, name, HANDLE)?))?;
        }
    }
}

/// The volume's content is the tenant's, so a subPath follows no symlink.
fn open_in_volume(root: &Path, sub_path: &Path) -> Result<OwnedFd> {
    let volume = fd::open_exact(root, HANDLE)?;
    if sub_path.as_os_str().is_empty() {
        return Ok(volume);
    }
    fd::open_beneath(&volume, sub_path, HANDLE)
        .with_context(|| format!("opening its subPath {}", quoted(sub_path)))
}
