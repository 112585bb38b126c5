//! What a pod asks of mountwarden.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::{Container, Identity, Keyword, Strategy, clean};

/// What the key of each begins with.
pub const PREFIX: &str = "mountwarden/";
pub const UNION: &str = "mountwarden/union";
pub const UNION_PATHS: &str = "mountwarden/union-paths";
pub const FUSE: &str = "mountwarden/fuse";
pub const OWN_PATHS: &str = "mountwarden/own-paths";
pub const SYSCTLS: &str = "mountwarden/sysctls";
pub const DEVICES: &str = "mountwarden/devices";
pub const KEYS: [&str; 6] = [DEVICES, FUSE, OWN_PATHS, SYSCTLS, UNION, UNION_PATHS];

/// For a list of [`entries`], since the API server has to go through it for each container.
pub const MAX_CHARS: usize = 2048;

/// The items of an annotation that is a list with commas.
pub(crate) fn items<'a>(container: &Container<'a>, key: &str) -> impl Iterator<Item = &'a str> {
    let items = container.annotation(key).unwrap_or_default().split(',');
    items.map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn is_too_long(container: &Container, key: &str) -> bool {
    container.annotation(key).is_some_and(|value| value.chars().nth(MAX_CHARS).is_some())
}

/// The items of a list that is ignored whole if it is too long.
pub(crate) fn entries<'a>(container: &Container<'a>, key: &str) -> impl Iterator<Item = &'a str> {
    items(container, key).take(if is_too_long(container, key) { 0 } else { usize::MAX })
}

/// An entry that is a path, perhaps after a container's name and a colon.
pub(crate) struct Placed<'a> {
    pub container: Option<&'a str>,
    pub path: PathBuf,
}

impl<'a> Placed<'a> {
    pub fn parse(entry: &'a str) -> Option<Self> {
        let (name, path) =
            if entry.starts_with('/') { ("", entry) } else { entry.split_once(':')? };
        let (name, path) = (name.trim(), path.trim());
        (path.starts_with('/') && !path.split('/').any(|part| part == ".."))
            .then(|| Self { container: Some(name).filter(|it| !it.is_empty()), path: clean(path) })
    }

    pub fn is_in_dev(&self) -> bool {
        self.path.parent().is_some_and(|dir| dir.starts_with("/dev"))
    }
}

/// The entries that name this container, or none.
pub(crate) fn placed_for<'a>(
    container: &'a Container,
    key: &'a str,
) -> impl Iterator<Item = Placed<'a>> {
    let all = entries(container, key).filter_map(Placed::parse);
    all.filter(|entry| entry.container.is_none_or(|name| is_called(container, name)))
}

/// The devices that the container asks for.
pub(crate) fn devices(container: &Container) -> BTreeSet<PathBuf> {
    placed_for(container, DEVICES).filter(Placed::is_in_dev).map(|entry| entry.path).collect()
}

pub fn asks_for_fuse(container: &Container) -> bool {
    items(container, FUSE).any(|name| name == "*" || is_called(container, name))
}

pub(crate) fn is_called(container: &Container, name: &str) -> bool {
    match container.identity {
        Identity::Pod(pod) => pod.container.as_deref() == Some(name),
        // Its spec has no name to compare, and the annotation is its own.
        Identity::Standalone | Identity::Disputed => true,
    }
}

pub fn opts_out_of_unions(container: &Container) -> bool {
    container.annotation(UNION).is_some_and(|value| value.eq_ignore_ascii_case("off"))
}

pub(crate) fn strategy(container: &Container) -> Option<Strategy> {
    Strategy::from_word(&container.annotation(UNION)?.to_lowercase())
}
