//! Which of a container's volumes `mountwarden/own-paths` names.

use std::path::Path;

use crate::annotations::{self, OWN_PATHS, Placed};
use crate::{Bind, Class, Container};

/// The volume that the container can write at `path`.
pub(crate) fn volume_at<'a>(container: &'a Container, path: &Path) -> Option<&'a Bind> {
    let bind = container.binds.iter().rfind(|bind| bind.destination == path)?;
    (!bind.read_only && !matches!(bind.class, Class::Provided | Class::InImage)).then_some(bind)
}

/// The entries for this container. One with no name is for any that is not root.
pub(crate) fn entries<'a>(container: &'a Container) -> impl Iterator<Item = Placed<'a>> {
    let may_be_first = container.process.user.uid != 0;
    annotations::placed_for(container, OWN_PATHS)
        .filter(move |entry| entry.container.is_some() || may_be_first)
}

/// Each volume once, with whether an entry names the container.
pub(crate) fn asked<'a>(container: &'a Container) -> Vec<(&'a Bind, bool)> {
    let mut asked =
        Vec::from_iter(entries(container).filter_map(|entry| {
            Some((volume_at(container, &entry.path)?, entry.container.is_some()))
        }));
    asked.sort_by_key(|&(bind, is_named)| (&bind.destination, !is_named));
    asked.dedup_by_key(|(bind, _)| &bind.destination);
    asked
}
