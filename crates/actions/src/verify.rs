//! Checks that what the runtime mounted is what was judged.
//!
//! The runtime follows a bind's source by itself, so a tenant who can write above it can show us
//! one thing and the runtime another. The mount tables say what was really mounted.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::mounts::{self, READ_ONLY};
use mountwarden_linux::{Location, Mount};
use mountwarden_policy::{Bind, Rule, quoted};

use crate::{Start, View};

pub fn verify(start: &Start, swappable: &[Bind]) -> Result<()> {
    let (view, binds) = (start.view()?, &start.container.binds);
    let sources: HashMap<_, _> =
        binds.iter().map(|bind| (&bind.source, start.host.locate(&bind.source))).collect();
    let source_of = |bind: &Bind| sources.get(&bind.source)?.as_ref();
    let wanted = swappable.iter().filter_map(source_of).collect();
    let (root, mut unclaimed) = (view.root()?, made_by_runtime(start, &wanted)?);
    let mut asked = HashMap::<_, usize>::new();
    binds.iter().filter_map(source_of).for_each(|source| *asked.entry(source).or_default() += 1);
    // Counted, so that an honest bind of a directory cannot vouch for a second.
    unclaimed.retain(|source, mounts| asked.get(source) <= Some(&mounts.len()));

    for bind in swappable {
        let reached = root.open(&bind.destination, HANDLE).ok();
        let on_top = reached.as_ref().and_then(|handle| view.mount_of(handle).ok());
        // A later mount may hide it, and then no lookup leads there.
        let as_spelled = view.outer_path(&bind.destination);
        let is_in_place = |mount: &&Mount| {
            mount.mount_point == as_spelled
                || on_top.is_some_and(|top| top.mount_point == mount.mount_point)
        };
        let candidates = source_of(bind).and_then(|source| unclaimed.get_mut(source));
        let mount = candidates.and_then(|all| Some(all.remove(all.iter().position(is_in_place)?)));
        let mount = mount.with_context(|| {
            let (destination, source) = (quoted(&bind.destination), quoted(&bind.source));
            format!(
                "[{}] what is mounted at {destination} is not {source}, which was judged: its \
                 source changed meanwhile",
                Rule::HostPath
            )
        })?;
        if bind.read_only && !mount.has_option("ro") {
            make_read_only(view, mount).with_context(|| {
                format!("[{}] {} is not read-only", Rule::HostPath, quoted(&bind.destination))
            })?;
        }
    }
    Ok(())
}

/// The mounts that show one of `wanted`, by what each shows. A recursive bind brings the host's
/// submounts along, which are left out.
fn made_by_runtime<'a>(
    start: &'a Start,
    wanted: &HashSet<&Location>,
) -> Result<HashMap<Location, Vec<&'a Mount>>> {
    let view = start.view()?;
    let mut mounts = Vec::from_iter(view.own_mounts().filter(|it| wanted.contains(&it.shows())));
    let is_on_root = |mount: &Mount| mount.parent == view.rootfs.id;
    if !mounts.iter().all(|mount| is_on_root(mount)) {
        let host = start.host.table()?;
        let leaked: HashSet<_> = start.record.leaks.iter().map(|leak| leak.id).collect();
        let submounts: HashSet<_> = (host.iter().filter(|mount| !leaked.contains(&mount.id)))
            .map(|mount| (mount.shows(), host.covered_by(mount)))
            .collect();
        mounts.retain(|mount| {
            is_on_root(mount)
                || !submounts.contains(&(mount.shows(), view.mounts.covered_by(mount)))
        });
    }
    let mut made = HashMap::<_, Vec<_>>::new();
    mounts.into_iter().for_each(|mount| made.entry(mount.shows()).or_default().push(mount));
    Ok(made)
}

/// crun sets this flag only after the hook, so its absence proves nothing. Setting it here holds
/// whichever of the spec's entries the mount was made for.
fn make_read_only(view: &View, mount: &Mount) -> Result<()> {
    if view.mounts.mounted_at(&mount.mount_point) != Some(mount) {
        return Ok(());
    }
    // The runtime has just walked this path.
    let handle = view.open_path_waiting(&mount.mount_point)?;
    anyhow::ensure!(fd::place(&handle)?.mount_id == mount.id, "its mounts changed meanwhile");
    view.enter(|_| mounts::add_flags(&handle, READ_ONLY))
}
