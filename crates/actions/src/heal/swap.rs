//! Puts a live mount in the place of a container's dead one.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::mounts::{self, Depth, Flags, READ_ONLY};
use mountwarden_linux::{Mount, files, tree};
use mountwarden_node::{Event, Key, LockedPod, Record, state};
use mountwarden_policy::{Propagation, quoted, spec};

use super::container::{BindMount, ContainerMounts, Cure};
use super::host::{HostState, first_alive, is_csi_target};
use super::{Attempt, LOCK_TIMEOUT, probe};

const WRITTEN_BENEATH: &str =
    "it started while its driver was away, and has written to the node's disk beneath the volume";

pub struct Swap<'a> {
    pub host: &'a HostState,
    pub container: &'a ContainerMounts,
    pub volume: &'a BindMount<'a>,
}

impl Swap<'_> {
    pub fn apply(&self, cure: Cure) -> Result<Attempt> {
        let Self { container, volume, .. } = self;
        let ContainerMounts { running, bundle, view, .. } = container;
        let record = state::load(&Key::new(&bundle.identity, &running.id, &bundle.dir))?;
        let beneath = volume.top.filter(|_| volume.is_beneath);
        if beneath.zip(record.as_ref()).is_some_and(|(top, record)| is_brokered(top, record)) {
            return Ok(Attempt::Done);
        }
        let old = volume.top.map(|_| view.open_path_waiting(volume.point)).transpose()?;
        let place = old.as_ref().map(fd::place).transpose()?;
        if place.map(|it| it.mount_id) != volume.top.map(|top| top.id) {
            return Ok(Attempt::NotYet);
        }
        let (origins, bare) = match (cure, &old) {
            (Cure::MakeReadOnly, Some(old)) => {
                self.ensure_as_made()?;
                // It may be dead as well.
                return view.enter(|_| mounts::add_flags(old, READ_ONLY)).map(|()| Attempt::NotYet);
            }
            (Cure::ReplaceBare(origin), bare) => (vec![origin], bare.as_ref()),
            (Cure::Replace(origins), old) if old.iter().all(|it| probe::why_dead(it).is_some()) => {
                (origins, None)
            }
            _ => return Ok(Attempt::NotYet),
        };
        let Some((origin, source)) = first_alive(&origins)? else { return Ok(Attempt::NotYet) };
        self.ensure_as_made()?;
        self.ensure_contained()?;
        // What the node has mounted inside any other was never the container's to see.
        let is_target = origin.mount_point == volume.source && is_csi_target(&volume.source);
        let depth = if is_target { Depth::WithSubmounts } else { Depth::Alone };
        let new = self.copy(volume.bind, source, depth, volume.top)?;
        let Some(new) = self.with_inner_binds(new, record.as_ref())? else {
            return Ok(Attempt::NotYet);
        };

        let has_files = || bare.map_or(Ok(false), tree::has_entries);
        ensure!(!has_files()?, WRITTEN_BENEATH);
        // Keeps the broker from mounting there meanwhile.
        let shares_fuse = record.filter(|it| it.uses_fuse());
        let _pod = shares_fuse.map(|record| LockedPod::lock(&record.key)).transpose()?;
        let is_there = volume.top.is_some_and(|top| container.is_half_swapped(top, bare.is_some()));
        // The one that is there may have died since, so it gets another look.
        if !self.replace(volume.top, (!is_there).then_some(&new))? || is_there {
            return Ok(Attempt::NotYet);
        }
        let (kind, point) = (super::kind(self.host.is_csi(&volume.source)), quoted(volume.point));
        container.subject().log(Event::HEALED, format!("healed the {kind} at {point}"));
        if has_files()? {
            container.subject().log(Event::VOLUME_UNWELL, format!("{WRITTEN_BENEATH} at {point}"));
        }
        Ok(Attempt::Healed)
    }

    fn ensure_as_made(&self) -> Result<()> {
        let ContainerMounts { bundle, view, process, .. } = self.container;
        let rootfs = bundle.dir.join(&bundle.spec.root.path);
        view.ensure_as_made(process, &rootfs, self.container.has_user_namespace())
    }

    fn ensure_contained(&self) -> Result<()> {
        let (table, BindMount { top, point, .. }) = (&self.container.view.mounts, self.volume);
        let base = top.map_or_else(|| table.holding(point), |top| table.parent(top));
        let group = base.context("it is the container's root")?.peer_group;
        ensure!(
            group.is_none() || self.host.mounts.iter().all(|mount| mount.peer_group != group),
            "it is on a Bidirectional mount, so the host's mounts would change too"
        );
        Ok(())
    }

    /// A detached mount of `source`, with what `bind` asks for and the flags that `old` had.
    fn copy(
        &self,
        bind: &spec::Mount,
        source: OwnedFd,
        depth: Depth,
        old: Option<&Mount>,
    ) -> Result<OwnedFd> {
        let named = bind.options.iter().filter_map(|option| mounts::flag_named(option));
        let mut flags =
            (named.collect::<Flags>() - READ_ONLY) | old.map_or(Flags::empty(), mounts::flags_of);
        flags.set(READ_ONLY, bind.is_read_only() || flags.contains(READ_ONLY));
        // Flags that we set are not locked, as those from the runtime are.
        let could_be_undone = self.container.has_user_namespace()
            && (flags.contains(READ_ONLY) || self.container.has_sys_admin());
        ensure!(
            !could_be_undone && !bind.is_id_mapped(),
            "its user namespace's flags or id mapping cannot be kept; restart the container"
        );
        let propagation = match bind.propagation() {
            Propagation::None => mounts::Propagation::PRIVATE,
            Propagation::HostToContainer => mounts::Propagation::DOWNSTREAM,
            Propagation::Bidirectional => mounts::Propagation::SHARED,
        };
        let new = mounts::clone(source, depth, propagation)?;
        mounts::change_flags(&new, flags & READ_ONLY, Flags::empty(), Depth::WithSubmounts)?;
        mounts::add_flags(&new, flags).map(|()| new)
    }

    /// `new` with the spec's mounts inside it, which a lookup in a dead mount detaches. They go in
    /// as one, so that no write to them lands in the volume. `None` while one is not to be had.
    fn with_inner_binds(&self, new: OwnedFd, record: Option<&Record>) -> Result<Option<OwnedFd>> {
        let Self { host, container, volume } = self;
        let inside = |path: &Path| path != volume.point && path.starts_with(volume.point);
        let mut overlays = record.into_iter().flat_map(Record::all_overlays);
        ensure!(
            !overlays.any(|overlay| inside(&overlay.mount_point)),
            "the union inside it cannot be made again; restart the container"
        );
        // It would come back bare, and take the writes that are meant for the FUSE mount.
        let shares_fuse = record.filter(|it| it.uses_fuse());
        let mut empty_dirs = shares_fuse.into_iter().flat_map(Record::empty_dirs);
        ensure!(
            !empty_dirs.any(|(bind, _)| inside(&bind.mount_point)),
            "its pod's FUSE mounts inside it cannot be made again; restart the container"
        );
        let mut inner = Vec::new();
        for BindMount { bind, point, source, top: old, .. } in container.mounts_inside(volume.point)
        {
            let name = quoted(point);
            ensure!(bind.is_bind(), "{name} inside it cannot be made again; restart the container");
            let is_away = match is_csi_target(&source) {
                true => host.mounts.mounted_at(&source).is_none(),
                false => {
                    old.is_some_and(Mount::can_hang)
                        && !host.mounts.holding(&source).is_some_and(Mount::can_hang)
                }
            };
            if is_away {
                return Ok(None);
            }
            let source = fd::open_exact(&source, HANDLE);
            let source = source.with_context(|| format!("opening the source of {name}"))?;
            let depth = if bind.has_option("rbind") { Depth::WithSubmounts } else { Depth::Alone };
            inner.push((bind, point, self.copy(bind, source, depth, old)?));
        }
        if inner.is_empty() {
            return Ok(Some(new));
        }
        let outer = inner.iter().map(|(bind, point, _)| (*bind, *point));
        for (bind, above) in outer.chain([(volume.bind, volume.point)]) {
            ensure!(
                bind.propagation() != Propagation::Bidirectional
                    || inner
                        .iter()
                        .all(|(_, point, _)| *point == above || !point.starts_with(above)),
                "a volume inside it is on a Bidirectional mount, so the host's mounts would change too"
            );
        }
        container.view.enter_copy(|scratch| {
            scratch.attach(&new, fd::open_exact("/".as_ref(), HANDLE)?)?;
            for (_, point, mount) in &inner {
                let target = fd::open_across(&new, point.strip_prefix(volume.point)?, HANDLE);
                scratch
                    .attach(mount, target.with_context(|| format!("opening {}", quoted(point)))?)?;
            }
            mounts::clone_as_is(&new, Depth::WithSubmounts).map(Some)
        })
    }

    /// Puts `new` in the place of `old`. With no `new`, it only takes `old` away. Returns false if that
    /// is no longer there.
    fn replace(&self, old: Option<&Mount>, new: Option<&OwnedFd>) -> Result<bool> {
        let (ContainerMounts { bundle, view, .. }, point) = (self.container, self.volume.point);
        let (dir, name) = point.parent().zip(point.file_name()).context("it is the root")?;
        let dir = view.open_path_waiting(dir)?;
        // Against our other threads.
        let _lock = files::lock_path(&bundle.dir, LOCK_TIMEOUT)?;
        let top = fd::open_across(&dir, name, HANDLE)?;
        let now = fd::place(&top)?;
        if now.is_mount_root.then_some(now.mount_id) != old.map(|old| old.id) {
            return Ok(false);
        }
        view.enter(|inside| match new {
            Some(new) => inside.replace(dir, name.as_ref(), new),
            None => inside.detach(top),
        })?;
        Ok(true)
    }
}

/// Whether it is a FUSE mount of the container's own or of its pod's.
fn is_brokered(mount: &Mount, record: &Record) -> bool {
    let mut own = record.fuse.iter().flat_map(|fuse| &fuse.mounts);
    own.any(|own| own.device == mount.device) || record.borrowed.contains(&mount.device)
}
