//! Finds what a pod's annotations ask for in vain.
//!
//! An annotation is the whole pod's, and a node sees one container at a time. A finding reads the
//! same for each container, so that whoever sees them all can keep those that hold for every one.

use crate::annotations::{self, FUSE, KEYS, PREFIX, UNION, UNION_PATHS};
use crate::host::Stage;
use crate::model::{Mode, Policy};
use crate::plan::Step;
use crate::rules::Warning;
use crate::text::{listed, quoted};
use crate::union_paths::{self, Choice, MAX_PATHS};
use crate::{Container, Decision, Verdict};

pub(crate) fn warnings(
    container: &Container,
    policy: &Policy,
    decision: &Decision,
) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(unknown_keys(container));
    for key in KEYS.into_iter().filter(|key| container.annotation(key).is_some()) {
        let causes = match key {
            UNION if annotations::opts_out_of_unions(container) => continue,
            _ if decision.mode == Mode::Observe => vec!["observe mode changes nothing".into()],
            _ if annotations::items(container, key).next().is_none() => vec!["it is empty".into()],
            UNION => Vec::from_iter(of_strategy(container, decision)),
            UNION_PATHS => of_paths(container, policy),
            _ => of_fuse(container),
        };
        warnings.extend(causes.iter().map(|cause| warning(key, format!("ignored {key}: {cause}"))));
    }
    warnings
}

fn warning(key: &str, message: String) -> Warning {
    Warning { idle_annotation: Some(key.into()), ..message.into() }
}

/// One warning for all, since a pod can have thousands.
fn unknown_keys(container: &Container) -> Option<Warning> {
    let keys = container.spec.annotations.keys().map(String::as_str);
    let unknown = Vec::from_iter(keys.filter(|key| key.starts_with(PREFIX) && !KEYS.contains(key)));
    let first = unknown.first()?;
    let (unknown, known) = (listed(unknown.iter().map(quoted)), listed(KEYS));
    Some(warning(first, format!("ignored {unknown}: the only annotations are {known}")))
}

fn of_strategy(container: &Container, decision: &Decision) -> Option<String> {
    if annotations::strategy(container).is_none() {
        let value = quoted(container.annotation(UNION)?);
        return Some(format!("{value} is not off, auto, overlay or seed"));
    }
    let has_union = decision.plan.steps.iter().any(|step| matches!(step, Step::Union(_)));
    (!has_union && decision.verdict != Verdict::Deny).then(|| {
        format!(
            "no writable volume is mounted on a union's path; name an emptyDir in {UNION_PATHS}"
        )
    })
}

fn of_paths(container: &Container, policy: &Policy) -> Vec<String> {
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
    Choice::of(container, policy).misses.into_iter().map(explain).collect()
}

fn of_fuse(container: &Container) -> Vec<String> {
    let unknown = match (container.manifest, container.host.stage()) {
        (Some(_), _) => "the pod has no container",
        // Its pod is on another node, or gone.
        (None, Stage::Offline | Stage::Stopped) => return Vec::new(),
        (None, _) => "the pod has so far started no container",
    };
    let exists = |name: &str| {
        annotations::is_called(container, name)
            || container.pod_dirs.iter().any(|dir| container.host.has_container(dir, name))
    };
    let names = annotations::items(container, FUSE).take(MAX_PATHS);
    let names = names.filter(|name| *name != "*" && !exists(name));
    names.map(|name| format!("{unknown} named {}", quoted(name))).collect()
}
