//! Which paths of a container get a union, and of what.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::steps::{Collect, Step, Union};
use crate::annotations::{self, opts_out_of_unions};
use crate::binds::{Bind, Class, Volume, VolumeKind};
use crate::model::{Policy, Strategy};
use crate::pattern::clean;
use crate::rules::Warning;
use crate::text::{file_name, quoted};
use crate::{Container, Identity, Keyword};

/// Whether any container of this one's pod could get a union.
pub(super) fn pod_may_have_unions(container: &Container, policy: &Policy) -> bool {
    let Some(pod) = container.identity.pod().filter(|_| !opts_out_of_unions(container)) else {
        return false;
    };
    let whole_pod = Identity::Pod(crate::identity::Pod { is_sandbox: true, ..pod.clone() });
    policy.unions.iter().any(|u| u.value.matches.as_ref().is_none_or(|m| m.selects(&whole_pod)))
}

pub(super) fn steps(
    container: &Container,
    policy: &Policy,
    warnings: &mut Vec<Warning>,
) -> Vec<Step> {
    if opts_out_of_unions(container) {
        return Vec::new();
    }
    let asked = container.annotation(annotations::UNION).and_then(|value| {
        let strategy = Strategy::from_word(&value.to_lowercase());
        if strategy.is_none() {
            let value = quoted(value);
            let message = format!(
                "ignored {}: {value} is not off, auto, overlay or seed",
                annotations::UNION
            );
            warnings.push(Warning { rule: None, message });
        }
        strategy
    });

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

    let mut plan = Vec::new();
    for (path, (_, strategy, collect)) in chosen {
        if let Some(bind) = container.binds.iter().rfind(|bind| bind.destination == path) {
            if !bind.read_only && (asked.is_some() || is_in_empty_dir(bind)) {
                let (strategy, asked) = (asked.unwrap_or(strategy), asked.is_some());
                plan.push(Step::Union(Union {
                    path: path.into(),
                    strategy,
                    bind: bind.clone(),
                    asked,
                }));
            }
        } else if collect && !is_on_a_mount(container, path) {
            let directory = collected_in(container, path);
            plan.extend(
                directory.map(|directory| Step::Collect(Collect { path: path.into(), directory })),
            );
        }
    }
    plan
}

fn is_in_empty_dir(bind: &Bind) -> bool {
    matches!(bind.class, Class::Volume(Volume { kind: VolumeKind::EmptyDir, .. }))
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
