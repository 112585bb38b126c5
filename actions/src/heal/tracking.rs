//! Finds the binds that the agent is to keep alive, and where the host will show each again.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use mountwarden_linux::mount_table::{Mount, join};
use mountwarden_node::state::record::{Content, FuseOrigin, TrackedBind};
use mountwarden_policy::binds::{Bind, Class};
use mountwarden_policy::kubelet;
use mountwarden_policy::model::Propagation;

use crate::start::Start;

/// Also the emptyDirs, and the binds inside a healed one: healing has to bring those back.
pub fn binds(start: &Start) -> Result<Vec<TrackedBind>> {
    let (mut tracked, mut beneath) = (Vec::new(), Vec::new());
    let mut fuse = Vec::new();
    if start.container.binds.iter().any(Bind::shows_the_node) {
        fuse.extend(start.view()?.own_mounts().filter(|mount| mount.is_fuse()));
    }
    for bind in &start.container.binds {
        let Some(mut own) = start.track(bind)? else { continue };
        if bind.shows_the_node() {
            for found in shown_by(start, bind, &own, &fuse)? {
                match found.mount_point == own.mount_point {
                    true => own.fuse_origin = found.fuse_origin,
                    false => beneath.push(found),
                }
            }
        }
        tracked.push(own);
    }
    // Of two at one place the later counts, and that must be the container's own bind.
    let mut all: Vec<_> = beneath.into_iter().chain(tracked).collect();
    let healed = all.iter().filter(|bind| bind.origin().is_some());
    let healed: HashSet<_> = healed.map(|bind| bind.mount_point.clone()).collect();
    all.retain(|bind| {
        bind.content != Content::Other
            || bind.mount_point.ancestors().any(|above| healed.contains(above))
    });
    Ok(all)
}

/// Those of a container's `fuse` mounts that are the bind itself, or that it has brought along.
fn shown_by(
    start: &Start,
    bind: &Bind,
    own: &TrackedBind,
    fuse: &[&Mount],
) -> Result<Vec<TrackedBind>> {
    let view = start.view()?;
    let top = view.outer_path(&own.mount_point);
    let track = |mount: &Mount| {
        let rest = mount.mount_point.strip_prefix(&top).ok()?;
        let (source, is_bind_itself) = (join(&bind.source, rest), rest.as_os_str().is_empty());
        // Beneath a bind, propagation brings the next mount, and other pods' volumes come and go.
        let is_ours = is_bind_itself
            || bind.propagation == Propagation::None && !kubelet::is_in_a_volume(&source);
        if !is_ours || view.mounts.mounted_at(&mount.mount_point) != Some(mount) {
            return None;
        }
        let fuse_origin = Some(origin(start, bind, &source, mount)?);
        let read_only = bind.read_only || mount.has_option("ro");
        let mount_point = view.inner_path(&mount.mount_point);
        Some(TrackedBind { mount_point, source, fuse_origin, read_only, ..own.clone() })
    };
    Ok(fuse.iter().copied().filter_map(track).collect())
}

/// `None` unless the host shows at `source` what the container has in `mount`.
fn origin(start: &Start, bind: &Bind, source: &Path, mount: &Mount) -> Option<FuseOrigin> {
    let on_host = start.host.holding(source)?;
    if on_host.location_of(source)? != mount.shows() {
        return None;
    }
    // The kubelet's bind of a local volume or a subPath stays dead when the daemon mounts again.
    let daemons = || {
        let paths = start.host.table().ok()?.other_paths(&on_host);
        paths.into_iter().find(|path| !kubelet::is_in_a_pod_dir(path))
    };
    let path = (bind.class != Class::HostPath).then(daemons).flatten().unwrap_or(source.into());
    let root = start.host.holding(&path)?.mount_point;
    Some(FuseOrigin { sub_path: path.strip_prefix(&root).ok()?.into(), root })
}
