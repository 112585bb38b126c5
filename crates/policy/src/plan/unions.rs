//! Which paths of a container get a union, and of what.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::steps::{Collect, Demand, JoinUnions, Step, Union};
use crate::annotations::{self, opts_out_of_unions};
use crate::union_paths::{self, Choice, MAX_PATHS};
use crate::{Bind, Container, Identity, Policy, Strategy, VolumeKind, Warning, clean, file_name};

/// Programs on the node handle the files of a volume here, and delete its directories.
const LOG_DIR: &str = "/var/log";

/// The step for a container whose volumes any container of its pod could give a union.
pub(super) fn join(container: &Container, policy: &Policy) -> Option<JoinUnions> {
    let pod = container.identity.pod().filter(|_| !opts_out_of_unions(container))?;
    let whole_pod = pod.sandbox();
    let by_policy = policy.unions.iter().map(|union| &union.value);
    let mut by_policy =
        by_policy.filter(|it| it.matches.as_ref().is_none_or(|it| it.selects(&whole_pod)));
    let (asked, has_paths) =
        (annotations::strategy(container), union_paths::is_in_force(container, policy));
    let may_have_one = |bind: &Bind| {
        bind.volume(VolumeKind::EmptyDir).is_some() || asked == Some(Strategy::Overlay)
    };
    let is_needed = container.binds.iter().any(may_have_one)
        && (has_paths || by_policy.clone().next().is_some());
    let policy_mounts = by_policy.any(|it| it.strategy == Strategy::Overlay);
    is_needed.then_some(JoinUnions { policy_mounts })
}

pub(super) fn steps(
    container: &Container,
    policy: &Policy,
    choice: &Choice,
    warnings: &mut Vec<Warning>,
) -> Vec<Step> {
    if opts_out_of_unions(container) {
        return Vec::new();
    }
    let asked = annotations::strategy(container);

    // At one path, a union with a match outranks one without; equals are combined.
    let mut chosen = BTreeMap::<&Path, (bool, Strategy, bool)>::new();
    for union in policy.unions.iter().map(|union| &union.value) {
        if union.matches.as_ref().is_none_or(|matches| matches.selects(container.identity)) {
            let new = (union.matches.is_some(), union.strategy, union.collect);
            let old = chosen.entry(&union.path).or_insert(new);
            *old = if old.0 == new.0 {
                (new.0, old.1.max(new.1), old.2 | new.2)
            } else {
                new.max(*old)
            };
        }
    }

    // By path, so that a union is made before those that rest on it.
    let mut plan = BTreeMap::<PathBuf, Step>::new();
    let has_logs = chosen.contains_key(Path::new(LOG_DIR));
    let union = |bind: &Bind, strategy, demand, is_listed: bool| {
        let (path, strategy) = (bind.destination.clone(), asked.unwrap_or(strategy));
        let is_logs = has_logs && path == Path::new(LOG_DIR);
        let is_own = bind.volume(VolumeKind::EmptyDir).is_some();
        let refills = match strategy {
            Strategy::Auto => is_logs || !is_own,
            named => named == Strategy::Seed,
        };
        Step::Union(Union {
            path,
            strategy,
            bind: bind.clone(),
            demand,
            refills,
            keeps_private: is_listed && !is_logs,
            may_overlay: strategy == Strategy::Auto && is_own,
            searches_quickly: is_listed,
        })
    };
    for (real_path, &(bind, is_named)) in &choice.binds {
        let by_policy = chosen.remove(&*bind.destination).map(|(_, strategy, _)| strategy);
        let demand = if is_named { Demand::Named } else { Demand::Asked };
        plan.insert(
            real_path.clone(),
            union(bind, by_policy.unwrap_or(Strategy::Auto), demand, true),
        );
    }
    if choice.is_cut_short {
        let key = annotations::UNION_PATHS;
        warnings.push(format!("ignored a part of {key}: only {MAX_PATHS} paths count").into());
    }

    for (path, (_, strategy, collect)) in chosen {
        let step = match container.binds.iter().rfind(|bind| bind.destination == path) {
            Some(bind) if bind.read_only => None,
            Some(bind) if asked.is_some() => Some(union(bind, strategy, Demand::Asked, false)),
            Some(bind) => bind
                .volume(VolumeKind::EmptyDir)
                .map(|_| union(bind, strategy, Demand::Policy, false)),
            None if collect && !is_on_a_mount(container, path) => collected_in(container, path)
                .map(|directory| Step::Collect(Collect { path: path.into(), directory })),
            None => None,
        };
        if let Some(step) = step {
            plan.entry(path.into()).or_insert(step);
        }
    }
    plan.into_values().collect()
}

fn is_on_a_mount(container: &Container, path: &Path) -> bool {
    container.spec.mounts.iter().any(|mount| path.starts_with(clean(&mount.destination)))
}

fn collected_in(container: &Container, path: &Path) -> Option<PathBuf> {
    const MAX_POD_NAME: usize = 128;
    let (group, mut name) = match container.identity {
        Identity::Disputed => return None,
        Identity::Standalone => {
            (format!("standalone__{}", file_name(container.id)), "container".into())
        }
        Identity::Pod(pod) => {
            // The uid keeps the name unique; the whole must fit in 255 bytes.
            let mut pod_name = file_name(pod.name.as_deref()?);
            pod_name.truncate(MAX_POD_NAME);
            let (namespace, uid) = (file_name(&pod.namespace), file_name(pod.uid.as_deref()?));
            (format!("{namespace}_{pod_name}_{uid}"), file_name(pod.container.as_deref()?))
        }
    };
    if path != Path::new("/var/log") {
        name.extend(
            path.iter().skip(1).map(|part| format!("_{}", file_name(&part.to_string_lossy()))),
        );
    }
    Some(Path::new(&group).join(name))
}
