//! Which of a container's emptyDirs `mountwarden/union-paths` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::annotations::{self, UNION_PATHS, opts_out_of_unions};
use crate::{Bind, Container, Policy, VolumeKind, clean};

/// In the annotation, and for one container under `*`.
pub const MAX_PATHS: usize = 32;

/// Why the annotation has no say for this container.
pub(crate) fn obstacle(container: &Container, policy: &Policy) -> Option<&'static str> {
    if !policy.union_paths.value {
        return Some("the policy has union_paths = false");
    }
    opts_out_of_unions(container).then_some("mountwarden/union is off")
}

pub(crate) fn is_in_force(container: &Container, policy: &Policy) -> bool {
    container.annotation(UNION_PATHS).is_some() && obstacle(container, policy).is_none()
}

#[derive(Default)]
pub(crate) struct Choice<'a> {
    /// By where each is really mounted, with whether it is named by more than `*`.
    pub binds: BTreeMap<PathBuf, (&'a Bind, bool)>,
    /// The items that fit none of them.
    pub misses: Vec<&'a str>,
    pub is_cut_short: bool,
}

impl<'a> Choice<'a> {
    pub fn of(container: &'a Container, policy: &Policy) -> Self {
        let mut choice = Self::default();
        if !is_in_force(container, policy) {
            return choice;
        }
        let image = container.node().and_then(|node| node.image_links(&container.rootfs));
        let real = |path: &Path| match container.manifest() {
            Some(_) => container.host.follow_system_links(&clean(path)),
            None => image.as_ref().and_then(|follow| follow(path)).unwrap_or_else(|| clean(path)),
        };
        // Of two binds at one place, the container sees the later.
        let mut fit = BTreeMap::new();
        fit.extend(container.binds.iter().map(|bind| (real(&bind.destination), bind)));
        fit.retain(|_, bind| !bind.read_only && bind.volume(VolumeKind::EmptyDir).is_some());

        let mut items = annotations::items(container, UNION_PATHS);
        for item in items.by_ref().take(MAX_PATHS) {
            let named = item.starts_with('/').then(|| real(item.as_ref()));
            let mut found = fit
                .iter()
                .filter(|(path, _)| item == "*" || named.as_ref() == Some(path))
                .peekable();
            choice.misses.extend(found.peek().is_none().then_some(item));
            for (path, &bind) in found {
                choice.binds.entry(path.clone()).or_insert((bind, false)).1 |= named.is_some();
            }
        }
        choice.is_cut_short = items.next().is_some() || choice.binds.len() > MAX_PATHS;
        choice.binds = choice.binds.into_iter().take(MAX_PATHS).collect();
        choice
    }
}
