//! Works out where a runtime will put a spec's mounts, from the image's links alone.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use mountwarden_linux::fd::{self, ENTRY};
use mountwarden_linux::links;
use mountwarden_policy::pattern::clean;
use mountwarden_policy::spec::Mount;

/// By each mount's destination. `None` where only the mounted container can tell: if a mount
/// covers another, or the way to it leads through one that may hold links.
pub fn predict(image: &OwnedFd, mounts: &[Mount]) -> Option<HashMap<PathBuf, PathBuf>> {
    let (mut made, mut points) = (BTreeMap::<PathBuf, &Mount>::new(), HashMap::new());
    for mount in mounts {
        // Runtimes differ on whether that comes before the links or after.
        if mount.destination.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let look = |path: &Path| match path.ancestors().skip(1).find_map(|dir| made.get(dir)) {
            Some(outer) => has_no_links_for(outer, mount).then_some(None),
            None => link_in(image, path),
        };
        let point = links::follow(&mount.destination, look).ok()?;
        let next = made.range(point.clone()..).next();
        if point.parent().is_none() || next.is_some_and(|(other, _)| other.starts_with(&point)) {
            return None;
        }
        points.insert(clean(&mount.destination), point.clone());
        made.insert(point, mount);
    }
    Some(points)
}

fn has_no_links_for(outer: &Mount, inner: &Mount) -> bool {
    match &*outer.kind {
        _ if outer.is_bind() => false,
        "tmpfs" => !outer.options.iter().any(|option| option == "tmpcopyup"),
        "sysfs" => !inner.is_bind() && inner.destination == Path::new("/sys/fs/cgroup"),
        _ => false,
    }
}

/// The runtime makes what is missing, and never as a link.
fn link_in(image: &OwnedFd, path: &Path) -> Option<Option<PathBuf>> {
    match fd::open_beneath(image, path.strip_prefix("/").ok()?, ENTRY) {
        Err(error) if error.kind() == ErrorKind::NotFound => Some(None),
        opened => links::target(opened.ok()?).ok(),
    }
}
