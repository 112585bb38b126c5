//! Goes through the cluster's workloads. It keeps the controllers, and a page of pods at a time.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use mountwarden_console::output;
use mountwarden_manifest::{Inventory, Judge, Workload};
use mountwarden_policy::{Policy, Settings};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::kubectl::{Kubectl, Page, escaped};

const REPLICA_SETS: &str = "replicasets.apps";
const CONTROLLERS: [&str; 7] = [
    "deployments.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "cronjobs.batch",
    "jobs.batch",
    "replicationcontrollers",
    REPLICA_SETS,
];

#[derive(clap::Args, Default)]
pub struct Scope {
    /// Only this namespace
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
}

/// Some workloads, with all that they refer to.
pub struct Batch<'a> {
    inventory: &'a Inventory,
    pub workloads: &'a [Workload],
}

impl<'a> Batch<'a> {
    pub fn judge(&self, policy: &'a Policy) -> Judge<'a> {
        static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);
        Judge::new(self.inventory, policy, &SETTINGS, now())
    }
}

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64)
}

impl Scope {
    pub fn is_whole_cluster(&self) -> bool {
        self.namespace.is_none()
    }

    /// Has `visit` see each workload once, the controllers first. It fails in the end if one could
    /// not be read.
    pub fn walk<'a>(
        &self,
        kubectl: &Kubectl,
        mut policies: impl Iterator<Item = &'a Policy>,
        mut visit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let (mut inventory, namespace) = (Inventory::default(), self.namespace.as_deref());
        if policies.any(has_labels) {
            let only = |name| format!("&fieldSelector=metadata.name%3D{}", escaped(name));
            let filter = namespace.map(only).unwrap_or_default();
            kubectl
                .list("namespaces", None, &filter, |it| add(&mut inventory, "namespaces", it))?;
        }
        for resource in CONTROLLERS {
            kubectl.list(resource, namespace, "", |page| add(&mut inventory, resource, page))?;
        }
        visit(Batch { inventory: &inventory, workloads: &inventory.workloads })?;
        let controllers = inventory.workloads.len();
        kubectl.list("pods", namespace, "", |page| {
            inventory.workloads.truncate(controllers);
            add(&mut inventory, "pods", page)?;
            visit(Batch { inventory: &inventory, workloads: &inventory.workloads[controllers..] })
        })?;
        let unread = inventory.errors.len();
        ensure!(unread == 0, "{unread} of the cluster's objects could not be read, or judged");
        Ok(())
    }
}

fn has_labels(policy: &Policy) -> bool {
    let of_unions = policy.unions.iter().filter_map(|union| union.value.matches.as_ref());
    let mut all = policy.grants.iter().map(|grant| &grant.value.matches).chain(of_unions);
    all.any(|it| !it.namespace_labels.is_empty())
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    owner_references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    kind: String,
}

#[derive(Deserialize)]
struct Spec {
    replicas: Option<i64>,
}

fn add(inventory: &mut Inventory, resource: &str, mut page: Page) -> Result<()> {
    // One at a time, so that an object that cannot be read is named, and costs only itself.
    for item in std::mem::take(&mut page.items) {
        let object = |item: &RawValue| serde_json::from_str::<Object>(item.get());
        if resource == REPLICA_SETS && object(item)?.is_revision() {
            continue;
        }
        let known = inventory.errors.len();
        page.items = vec![item];
        inventory.read(resource, &serde_json::to_vec(&page)?);
        for error in &inventory.errors[known..] {
            let Metadata { namespace, name, .. } = object(item)?.metadata;
            output::note(format!("{resource} {namespace}/{name}: {}", error.message));
        }
    }
    Ok(())
}

impl Object {
    /// Whether a ReplicaSet is only history, or says what its Deployment and its pods say.
    fn is_revision(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter();
        owners.any(|owner| owner.kind == "Deployment" || self.spec.replicas == Some(0))
    }
}
