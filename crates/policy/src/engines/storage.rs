//! The layout of containers/storage, which CRI-O and podman share.

use std::path::Path;

use super::{Asked, Own};
use crate::spec::Spec;

pub const USUAL_DIRS: &[&str] = &["/var/lib/containers/storage", "/run/containers/storage"];

/// How deep a root file system lies: `overlay/ID/merged`, `vfs/dir/ID`, `btrfs/subvolumes/ID`.
const ROOT_DEPTH: usize = 3;

/// Whether it is the name of a driver's store, such as `overlay-containers`.
fn is_store(name: &str) -> bool {
    name.ends_with("-containers")
}

/// `DIR`, from `DIR/overlay-containers/ID/userdata`.
pub fn dir_of_bundle(bundle: &Path) -> Option<&Path> {
    let store = bundle.ancestors().nth(2).filter(|_| bundle.ends_with("userdata"))?;
    store.parent().filter(|_| store.to_str().is_some_and(is_store))
}

pub fn dir_of_root(spec: &Spec) -> Option<&Path> {
    spec.root.path.ancestors().nth(ROOT_DEPTH).filter(|dir| dir.is_absolute())
}

/// What the engine keeps in the `userdata` of the container or its sandbox.
pub fn own_bind(names: &[&str], asked: &Asked) -> Option<Own> {
    let [store, id, "userdata", ref rest @ ..] = *names else { return None };
    let is_container = asked.is_container(id);
    if !is_store(store) || !(is_container || asked.is_sandbox(id)) {
        return None;
    }
    match *rest {
        // podman keeps this one in its root directory.
        ["shm"] if is_container => Some(Own::Other),
        [file] if asked.is_in_place(file) => Some(Own::UsualInState),
        _ if !is_container => None,
        // An image's `VOLUME`. What is deeper, the container has written.
        ["mounts" | "volumes", _] => Some(Own::Other),
        [] | ["config.json"] | ["mounts" | "volumes", ..] => None,
        // Files that it generates, such as `passwd`, `localtime` and `fips-config`.
        [_] => Some(Own::Other),
        // A default mount is a copy, kept under its destination's path.
        _ => asked.destination.iter().skip(1).eq(rest.iter().copied()).then_some(Own::Other),
    }
}

pub fn leads_through_store(names: &[&str]) -> bool {
    names.windows(3).any(|window| match *window {
        [store, _, "userdata"] => is_store(store),
        ["overlay" | "overlay2", _, "merged" | "diff"] | ["volumes", _, "_data"] => true,
        ["vfs", "dir", _] | ["btrfs", "subvolumes", _] | ["zfs", "graph", _] => true,
        _ => false,
    })
}
