//! The kinds of object that make pods.

use std::rc::Rc;

use derive_more::Display;
use mountwarden_policy::annotations::PREFIX;
use mountwarden_policy::quoted;

use crate::field::{Field, Read, Set};
use crate::names::{self, Naming};
use crate::pod::{Pod, Source};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Display)]
#[display("{kind} {}", quoted(format!("{namespace}/{}", self.name())))]
pub struct Workload {
    pub file: Rc<str>,
    pub line: usize,
    pub kind: String,
    pub namespace: String,
    /// It may have [unknown parts](names::shown).
    pub(crate) name: String,
    pub(crate) naming: Naming,
    /// By kind and name, the nearest first. A dump may lack those in between.
    pub(crate) owners: Vec<(String, String)>,
    /// For a static pod's mirror, its name without the node's.
    pub(crate) static_name: Option<String>,
    pub(crate) pod: Pod,
    /// The keys of mountwarden's annotations that it has and its pods lack.
    pub(crate) misplaced: Vec<Set<String>>,
}

/// An object's file and namespace.
pub type Place = (Rc<str>, String);

pub struct Kind {
    name: &'static str,
    groups: &'static [&'static str],
    /// The way to the pod's `metadata` and `spec`.
    template: &'static [&'static str],
    /// Given the object's `spec`.
    naming: fn(&Field) -> Read<Naming>,
}

const TEMPLATE: &[&str] = &["spec", "template"];
const APPS: &[&str] = &["apps", "extensions"];
const KRUISE: &str = "apps.kruise.io";
const KNATIVE: &[&str] = &["serving.knative.dev"];

#[rustfmt::skip]
static KINDS: [Kind; 10] = [
    Kind { name: "Pod", groups: &[""], template: &[], naming: |_| Ok(Naming::Same) },
    Kind { name: "Deployment", groups: APPS, template: TEMPLATE, naming: |_| Ok(Naming::Deployment) },
    Kind { name: "StatefulSet", groups: &["apps", "extensions", KRUISE], template: TEMPLATE, naming: stateful_set },
    Kind { name: "DaemonSet", groups: APPS, template: TEMPLATE, naming: |_| Ok(Naming::Random) },
    Kind { name: "ReplicaSet", groups: APPS, template: TEMPLATE, naming: |_| Ok(Naming::Random) },
    Kind { name: "ReplicationController", groups: &[""], template: TEMPLATE, naming: |_| Ok(Naming::Random) },
    Kind { name: "Job", groups: &["batch"], template: TEMPLATE, naming: job },
    Kind { name: "CronJob", groups: &["batch"], template: &["spec", "jobTemplate", "spec", "template"], naming: |_| Ok(Naming::CronJob) },
    Kind { name: "Service", groups: KNATIVE, template: TEMPLATE, naming: knative },
    Kind { name: "Configuration", groups: KNATIVE, template: TEMPLATE, naming: knative },
];

/// How the pods of an add-on's kind are named, if it is one that is known to make them.
pub fn naming_of_custom(group: &str, kind: &str) -> Option<Naming> {
    match (group, kind) {
        ("argoproj.io", "Rollout") => Some(Naming::Deployment),
        ("apps.openshift.io", "DeploymentConfig") | ("keda.sh", "ScaledJob") => {
            Some(Naming::CronJob)
        }
        (KRUISE, "CloneSet" | "DaemonSet" | "BroadcastJob") => Some(Naming::Random),
        _ => None,
    }
}

fn stateful_set(spec: &Field) -> Read<Naming> {
    let start = spec.get("ordinals")?.get("start")?.integer()?.unwrap_or(0);
    let replicas = spec.get("replicas")?.integer()?.unwrap_or(1);
    Ok(Naming::StatefulSet(start..start.saturating_add(replicas)))
}

fn job(spec: &Field) -> Read<Naming> {
    Ok(match &*spec.get("completionMode")?.text()? {
        "Indexed" => Naming::IndexedJob(0..spec.get("completions")?.integer()?.unwrap_or(1)),
        _ => Naming::Random,
    })
}

fn knative(spec: &Field) -> Read<Naming> {
    let revision = spec.at(&["template", "metadata", "name"], &mut |name| name.text())?;
    Ok(Naming::Knative(Some(revision).filter(|name| !name.is_empty())))
}

impl Kind {
    pub fn named(group: &str, name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name && kind.groups.contains(&group))
    }
}

impl Workload {
    pub(crate) fn read(kind: &Kind, object: &Field, place: Place) -> Read<Self> {
        let naming = (kind.naming)(&object.get("spec")?)?;
        Self::with_pod(kind.name, object, place, naming, object.at(kind.template, &mut Pod::read)?)
    }

    pub(crate) fn with_pod(
        kind: &str,
        object: &Field,
        (file, namespace): Place,
        naming: Naming,
        mut pod: Pod,
    ) -> Read<Self> {
        let (metadata, spec) = (object.get("metadata")?, object.get("spec")?);
        let name = match (metadata.get("name")?.text()?, metadata.get("generateName")?.text()?) {
            (name, _) if !name.is_empty() => name,
            (_, prefix) if !prefix.is_empty() => names::generated(&prefix),
            _ => return metadata.wrong("it has no name"),
        };
        match naming {
            Naming::StatefulSet(_) => {
                for template in spec.get("volumeClaimTemplates")?.items()? {
                    let volume = template.get("metadata")?.get("name")?.text()?;
                    let claims = Source::ClaimTemplate(format!("{volume}-{name}-"));
                    pod.volumes.insert(volume, template.set_to(claims));
                }
            }
            Naming::Knative(_) => name_as_knative_does(&mut pod),
            _ => {}
        }
        let mut misplaced = Vec::new();
        for (key, field) in metadata.get("annotations")?.entries()? {
            if key.starts_with(PREFIX) && !pod.annotations.contains_key(key) {
                misplaced.push(field.set_to(key.into()));
            }
        }
        let is_mirror = metadata.get("annotations")?.get(MIRROR_ANNOTATION)?.is_set();
        let node = if is_mirror { spec.get("nodeName")?.text()? } else { String::new() };
        let static_name = name.strip_suffix(&format!("-{node}")).filter(|_| is_mirror);
        Ok(Self {
            file,
            line: object.line,
            kind: kind.into(),
            namespace,
            static_name: static_name.map(str::to_owned),
            owners: owners(&metadata)?,
            name,
            naming,
            pod,
            misplaced,
        })
    }

    pub fn name(&self) -> String {
        names::shown(&self.name)
    }

    /// Whether it stands for a static pod, which no API server can refuse.
    pub fn is_mirror(&self) -> bool {
        self.static_name.is_some()
    }

    /// What a grant's `pod` says to fit its pods, and those that will take their place.
    pub(crate) fn pod_pattern(&self) -> String {
        let by_owner = |(kind, name): &(String, String)| match &**kind {
            "Deployment" => Some(Naming::Deployment.pattern_for(name)),
            "ReplicaSet"
            | "DaemonSet"
            | "ReplicationController"
            | "StatefulSet"
            | "Job"
            | "CronJob" => Some(Naming::Random.pattern_for(name)),
            _ => None,
        };
        let fits_own = |pattern: &String| {
            let own = self.naming.pods_of(&self.name);
            own.iter().all(|name| mountwarden_policy::fits(pattern, name))
        };
        let of_mirror = self.static_name.as_ref().map(|name| format!("{name}-*"));
        of_mirror
            .or_else(|| self.owners.iter().rev().filter_map(by_owner).find(fits_own))
            .unwrap_or_else(|| self.naming.pattern_for(&self.name))
    }
}

fn name_as_knative_does(pod: &mut Pod) {
    let is_init = |place: &crate::Position| place.field.contains(".initContainers[");
    let are_several = pod.containers.iter().filter(|it| !is_init(&it.place)).count() > 1;
    let (mut init, mut main) = (0.., 0..);
    for container in pod.containers.iter_mut().filter(|it| it.name.is_empty()) {
        container.name = match (is_init(&container.place), are_several) {
            (true, _) => format!("init-container-{}", init.next().unwrap_or(0)),
            (false, true) => format!("user-container-{}", main.next().unwrap_or(0)),
            (false, false) => "user-container".into(),
        };
    }
}

/// The controller, and the one above it where the name gives that away.
fn owners(metadata: &Field) -> Read<Vec<(String, String)>> {
    let mut owners = Vec::new();
    for reference in metadata.get("ownerReferences")?.items()? {
        if !reference.get("controller")?.is_true()? {
            continue;
        }
        let (kind, name) = (reference.get("kind")?.text()?, reference.get("name")?.text()?);
        let hash = metadata.get("labels")?.get("pod-template-hash")?.text()?;
        let is_minutes =
            |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_digit());
        let above = name.rsplit_once('-').and_then(|(stem, end)| match &*kind {
            "ReplicaSet" if end == hash => Some(("Deployment".into(), stem.into())),
            "Job" if is_minutes(end) => Some(("CronJob".into(), stem.into())),
            _ => None,
        });
        owners.push((kind, name));
        owners.extend(above);
    }
    Ok(owners)
}
