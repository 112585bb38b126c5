//! Checks that what the runtime mounted is what was judged.
//!
//! The runtime follows a bind's source by itself, so a tenant who can write above it can show us
//! one thing and the runtime another. The mount tables say what was really mounted.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::mount_table::{Location, Mount};
use mountwarden_linux::mounts::{self, READ_ONLY};
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::Record;
use mountwarden_policy::Rule;
use mountwarden_policy::binds::Bind;
use mountwarden_policy::plan::Verify;
use mountwarden_policy::text::quoted;

use crate::action::Action;
use crate::start::Start;

impl Action for Verify {
    fn apply(&self, start: &mut Start) -> Result<()> {
        verify(start, &self.binds)
    }

    /// It changes nothing outside the container.
    fn undo(_: &LockedPod, _: &Record) -> Result<()> {
        Ok(())
    }
}

fn verify(start: &Start, swappable: &[Bind]) -> Result<()> {
    let (root, mut unclaimed) = (start.view.root()?, made_by_runtime(start));
    let mut asked = HashMap::<_, usize>::new();
    for bind in &start.container.binds {
        *asked.entry(start.host.locate(&bind.source)).or_default() += 1;
    }
    // Counted, so that an honest bind of a directory cannot vouch for a second.
    unclaimed.retain(|source, mounts| asked.get(&Some(source.clone())) <= Some(&mounts.len()));

    for bind in swappable {
        let reached = root.open(&bind.destination, HANDLE).ok();
        let on_top = reached.as_ref().and_then(|handle| start.view.mount_of(handle).ok());
        // A later mount may hide it, and then no lookup leads there.
        let as_spelled = start.view.outer_path(&bind.destination);
        let is_in_place = |mount: &&Mount| {
            mount.mount_point == as_spelled
                || on_top.is_some_and(|top| top.mount_point == mount.mount_point)
        };
        let candidates = start.host.locate(&bind.source).and_then(|it| unclaimed.get_mut(&it));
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
            make_read_only(start, mount).with_context(|| {
                format!("[{}] {} is not read-only", Rule::HostPath, quoted(&bind.destination))
            })?;
        }
    }
    Ok(())
}

/// By what each shows. A recursive bind brings the host's submounts along, which are left out.
fn made_by_runtime<'a>(start: &'a Start) -> HashMap<Location, Vec<&'a Mount>> {
    let Start { host, view, .. } = start;
    let leaked: HashSet<_> = start.record.leaks.iter().map(|leak| leak.id).collect();
    let submounts: HashSet<_> = (host.iter().filter(|mount| !leaked.contains(&mount.id)))
        .map(|mount| (mount.shows(), host.covered_by(mount)))
        .collect();
    let mut made = HashMap::<_, Vec<_>>::new();
    for mount in view.own_mounts() {
        if mount.parent == view.rootfs.id
            || !submounts.contains(&(mount.shows(), view.mounts.covered_by(mount)))
        {
            made.entry(mount.shows()).or_default().push(mount);
        }
    }
    made
}

/// crun sets this flag only after the hook, so its absence proves nothing. Setting it here holds
/// whichever of the spec's entries the mount was made for.
fn make_read_only(start: &Start, mount: &Mount) -> Result<()> {
    if start.view.mounts.mounted_at(&mount.mount_point) != Some(mount) {
        return Ok(());
    }
    // The runtime has just walked this path.
    let handle = start.view.open_path_waiting(&mount.mount_point)?;
    anyhow::ensure!(fd::place(&handle)?.mount_id == mount.id, "its mounts changed meanwhile");
    start.view.enter(|_| mounts::add_flags(&handle, READ_ONLY))
}
