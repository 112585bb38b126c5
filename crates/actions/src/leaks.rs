//! Finds and removes the copies that a mount beneath a Bidirectional one leaves on the host.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use mountwarden_linux::files::{Lifetime, if_present};
use mountwarden_linux::{Mount, MountTable, fd, mounts};
use mountwarden_node::{Event, Leak, LockedPod, Record, Subject, state, stored};
use mountwarden_policy::{Rule, listed, quoted};

use crate::{Start, View};

/// Leaks that were still covered when their container ended, as by its successor's.
const PENDING_LEAKS: &str = "/run/mountwarden/leaks.json";

pub fn note(start: &mut Start) -> Result<()> {
    let (view, host) = (start.view()?, start.host.table()?);
    let (root, mounts) = (view.root()?, &start.container.spec.mounts);
    let points = mounts.iter().filter_map(|it| view.mount_point(&root, &it.destination));
    let points: Vec<_> = points.collect();
    start.record.leaks = find(view, host, points.iter().map(AsRef::as_ref));
    if start.record.leaks.is_empty() { Ok(()) } else { start.save() }
}

pub fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    if record.leaks.is_empty() {
        return Ok(());
    }
    let _lock = state::lock_host()?;
    let pending = Path::new(PENDING_LEAKS);
    let mut all: Vec<Leak> = stored::read_or_discard(pending)?.unwrap_or_default();
    all.extend(record.leaks.iter().cloned());
    let removed = remove(&mut all);

    let log = |event, message| Subject::of(record).log_for(Some(Rule::MountLeak), event, message);
    if all.is_empty() {
        if_present(std::fs::remove_file(pending))?;
    } else {
        stored::write(pending, &all, Lifetime::UntilReboot)?;
        let paths = listed(all.iter().map(|leak| quoted(&leak.mount_point)));
        let message = format!("left the leaked mounts at {paths} for later: others rest on them");
        log(Event::WARNED, message);
    }
    if let count @ 1.. = removed? {
        log(Event::LEAK_REMOVED, format!("removed {count} leaked mounts from the host"));
    }
    Ok(())
}

/// The host's copies of the mounts that the runtime made at `mount_points`, one a spec's mount.
///
/// A mount on a shared parent is copied to the same place on each of the parent's peers. So the
/// copy is known exactly, and the volume that it may cover is never taken for it.
fn find<'a>(
    view: &View,
    host: &MountTable,
    mount_points: impl Iterator<Item = &'a Path>,
) -> Vec<Leak> {
    let mut made_at = BTreeMap::<&Path, usize>::new();
    mount_points.for_each(|path| *made_at.entry(path).or_default() += 1);

    let mut leaks = Vec::new();
    for (path, count) in made_at {
        let top = view.mounts.mounted_at(&view.outer_path(path));
        for made in std::iter::successors(top, |mount| view.mounts.parent(mount)).take(count) {
            let Some(group) = view.mounts.parent(made).and_then(|parent| parent.peer_group) else {
                continue;
            };
            let covered = view.mounts.covered_by(made);
            let is_copy = |mount: &&Mount| {
                host.parent(mount)
                    .is_some_and(|on| [on.peer_group, on.master].contains(&Some(group)))
                    && mount.shows() == made.shows()
                    && host.covered_by(mount) == covered
            };
            leaks.extend(host.iter().filter(is_copy).map(describe));
        }
    }
    leaks
}

fn describe(mount: &Mount) -> Leak {
    let Mount { id, parent, device, root, mount_point, .. } = mount.clone();
    Leak { id, parent, device, root, mount_point }
}

/// Removes the leaks that can go, and leaves in `leaks` those that something still rests on.
/// Returns how many are gone.
fn remove(leaks: &mut Vec<Leak>) -> Result<usize> {
    let before = leaks.len();
    let mut tried = Vec::new();
    while !leaks.is_empty() {
        // Each unmount propagates to the leak's twins, so the table is read anew.
        let host = MountTable::of_host()?;
        leaks.retain(|leak| host.get(leak.id).is_some_and(|mount| describe(mount) == *leak));
        let untried = leaks.iter().filter(|leak| !tried.contains(&leak.id));
        let mut candidates = untried.filter_map(|leak| host.get(leak.id));
        let Some(next) = candidates.find(|mount| is_removable(&host, mount, leaks)) else { break };
        tried.push(next.id);
        let mount = fd::open_exact(&next.mount_point, fd::HANDLE)?;
        ensure!(fd::place(&mount)?.mount_id == next.id, "the host's mounts changed meanwhile");
        mounts::enter(None, |inside| inside.detach(&mount))?;
    }
    Ok(before - leaks.len())
}

/// It must be on top, and all that is mounted in it must also be mounted outside every leak:
/// what is not was put there on purpose.
fn is_removable(host: &MountTable, leak: &Mount, leaks: &[Leak]) -> bool {
    let leaked: HashSet<u64> = leaks.iter().map(|leak| leak.id).collect();
    let is_leaked = |mount: &Mount| {
        leaked.contains(&mount.id) || host.ancestors(mount).any(|above| leaked.contains(&above.id))
    };
    let elsewhere: HashSet<_> =
        host.iter().filter(|mount| !is_leaked(mount)).map(Mount::shows).collect();
    let mut inside =
        host.iter().filter(|mount| host.ancestors(mount).any(|above| above.id == leak.id));
    host.mounted_at(&leak.mount_point).is_some_and(|top| top.id == leak.id)
        && inside.all(|mount| elsewhere.contains(&mount.shows()))
}
