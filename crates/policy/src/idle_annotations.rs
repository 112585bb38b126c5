//! Finds what a pod's annotations ask for in vain.
//!
//! An annotation is the whole pod's, and a node sees one container at a time. A finding reads the
//! same for each container, so that whoever sees them all can keep those that hold for every one.

use crate::annotations::{
    self, DEVICES, FUSE, KEYS, MAX_CHARS, OWN_PATHS, PREFIX, Placed, SYSCTLS, UNION, UNION_PATHS,
};
use crate::sysctl::Setting;
use crate::union_paths::{self, Choice, MAX_PATHS};
use crate::{Container, Mode, Policy, Stage, Warning, listed, own_paths, quoted};

/// As much of a decision as tells whether an annotation has had an effect.
pub(crate) struct Outcome {
    pub mode: Mode,
    pub lacks_union: bool,
    pub breaks_sysctls: bool,
}

pub(crate) fn warnings(
    container: &Container,
    policy: &Policy,
    choice: &Choice,
    &Outcome { mode, lacks_union, breaks_sysctls }: &Outcome,
) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(unknown_keys(container));
    for key in KEYS.into_iter().filter(|key| container.annotation(key).is_some()) {
        let causes = match key {
            UNION if annotations::opts_out_of_unions(container) => continue,
            _ if mode == Mode::Observe => vec!["observe mode changes nothing".into()],
            _ if annotations::items(container, key).next().is_none() => vec!["it is empty".into()],
            UNION => Vec::from_iter(of_strategy(container, lacks_union)),
            UNION_PATHS => of_paths(container, policy, choice),
            FUSE => {
                of_names(container, annotations::items(container, FUSE).filter(|it| *it != "*"))
            }
            _ if annotations::is_too_long(container, key) => {
                vec![format!("it is past the limit of {MAX_CHARS} characters")]
            }
            SYSCTLS => of_sysctls(container, breaks_sysctls),
            _ => of_placed(container, key),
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

/// A refusal says why a sysctl cannot be set. Only where the rule is off is that left to a warning.
fn of_sysctls(container: &Container, breaks_rule: bool) -> Vec<String> {
    let cause = |entry| match Setting::parse(entry) {
        Some(setting) => setting.obstacle(container).filter(|_| !breaks_rule),
        None => {
            Some(format!("{} is not NAME=VALUE, with a plain number for a limit", quoted(entry)))
        }
    };
    annotations::entries(container, SYSCTLS).filter_map(cause).take(MAX_PATHS).collect()
}

fn of_placed(container: &Container, key: &str) -> Vec<String> {
    let (mut causes, mut names) = (Vec::new(), Vec::new());
    let own = Vec::from_iter(own_paths::entries(container).map(|entry| entry.path));
    for entry in annotations::entries(container, key).take(MAX_PATHS) {
        let Some(placed) = Placed::parse(entry).filter(|it| key != DEVICES || it.is_in_dev())
        else {
            let path = if key == DEVICES { "/dev/NAME" } else { "/PATH" };
            causes.push(format!("{} is not {path} or CONTAINER:{path}", quoted(entry)));
            continue;
        };
        names.extend(placed.container);
        let is_meant = own.contains(&placed.path);
        let is_served = is_meant && own_paths::volume_at(container, &placed.path).is_some();
        // Only a manifest shows that no other container is meant either.
        if key == OWN_PATHS && !is_served && (is_meant || container.manifest().is_some()) {
            let who = placed.container.map_or("a non-root container".into(), quoted);
            causes.push(format!(
                "{} is not where {who} mounts a writable volume",
                quoted(placed.path)
            ));
        }
    }
    [causes, of_names(container, names.into_iter())].concat()
}

fn of_names<'a>(container: &Container, names: impl Iterator<Item = &'a str>) -> Vec<String> {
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
    let names = names.take(MAX_PATHS).filter(|name| !exists(name));
    names.map(|name| format!("{unknown} named {}", quoted(name))).collect()
}
