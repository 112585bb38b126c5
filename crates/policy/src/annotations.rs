//! What a pod asks of mountwarden.

use crate::{Container, Identity, Keyword, Strategy};

/// What the key of each begins with.
pub const PREFIX: &str = "mountwarden/";
pub const UNION: &str = "mountwarden/union";
pub const UNION_PATHS: &str = "mountwarden/union-paths";
pub const FUSE: &str = "mountwarden/fuse";
pub const KEYS: [&str; 3] = [FUSE, UNION, UNION_PATHS];

/// The items of an annotation that is a list with commas.
pub(crate) fn items<'a>(container: &Container<'a>, key: &str) -> impl Iterator<Item = &'a str> {
    let items = container.annotation(key).unwrap_or_default().split(',');
    items.map(str::trim).filter(|item| !item.is_empty())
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
