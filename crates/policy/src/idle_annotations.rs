//! Finds what a pod's annotations ask for in vain.
//!
//! An annotation is the whole pod's, and a node sees one container at a time. A finding reads the
//! same for each container, so that whoever sees them all can keep those that hold for every one.

use crate::annotations::{self, FUSE, KEYS, PREFIX, UNION, UNION_PATHS};
use crate::union_paths::{self, Choice, MAX_PATHS};
use crate::{Container, Mode, Policy, Stage, Warning, listed, quoted};

pub(crate) fn warnings(
    container: &Container,
    policy: &Policy,
    mode: Mode,
    choice: &Choice,
    lacks_union: bool,
) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(unknown_keys(container));
    for key in KEYS.into_iter().filter(|key| container.annotation(key).is_some()) {
        let causes = match key {
            UNION if annotations::opts_out_of_unions(container) => continue,
            _ if mode == Mode::Observe => vec!["observe mode changes nothing".into()],
            _ if annotations::items(container, key).next().is_none() => vec!["it is empty".into()],
            UNION => Vec::from_iter(of_strategy(container, lacks_union)),
            UNION_PATHS => of_paths(container, policy, choice),
            _ => of_fuse(container),
        };
        warnings.extend(causes.iter().map(|cause| warning(key, format!("ignored {key}: {cause}"))));
    }
    warnings
}

fn warning(key: &str, message: String) -> Warning {
    Warning { idle_annotation: Some(key.into()), ..message.into() }
}

/// One warning for all unknown keys, since a pod can have thousands.
fn unknown_keys(container: &Container) -> Option<Warning> {
    let keys = container.spec.annotations.keys().map(String::as_str);
    let unknown = Vec::from_iter(keys.filter(|key| key.starts_with(PREFIX) && !KEYS.contains(key)));
    let first = unknown.first()?;
    let (unknown, known) = (listed(unknown.iter().map(quoted)), listed(KEYS));
    Some(warning(first, format!("ignored {unknown}: the only annotations are {known}")))
}

fn of_strategy(container: &Container, lacks_union: bool) -> Option<String> {
    if annotations::strategy(container).is_none() {
        let value = quoted(container.annotation(UNION)?);
        return Some(format!("{value} is not off, auto, overlay or seed"));
    }
    lacks_union.then(|| {
        format!(
            "no writable volume is mounted on a union's path; name an emptyDir in {UNION_PATHS}"
        )
    })
}

fn of_paths(container: &Container, policy: &Policy, choice: &Choice) -> Vec<String> {
    if let Some(obstacle) = union_paths::obstacle(container, policy) {
        return vec![obstacle.into()];
    }
    let explain = |item: &str| match item {
        "*" => "no writable emptyDir is mounted".into(),
        _ if item.starts_with('/') => {
            format!("{} is not where a writable emptyDir is mounted", quoted(item))
        }
        _ => format!("{} is not * or an absolute path; put commas between paths", quoted(item)),
    };
    choice.misses.iter().copied().map(explain).collect()
}

fn of_fuse(container: &Container) -> Vec<String> {
    let node = container.node();
    let unknown = match node.map(|node| node.stage()) {
        None => "the pod has no container",
        // Its pod is on another node, or gone.
        Some(Stage::Offline | Stage::Stopped) => return Vec::new(),
        Some(_) => "the pod has so far started no container",
    };
    let exists = |name: &str| {
        annotations::is_called(container, name)
            || node
                .is_some_and(|it| container.pod_dirs.iter().any(|dir| it.has_container(dir, name)))
    };
    let names = annotations::items(container, FUSE).take(MAX_PATHS);
    let names = names.filter(|name| *name != "*" && !exists(name));
    names.map(|name| format!("{unknown} named {}", quoted(name))).collect()
}
