//! Finds the hostPath PersistentVolumes that a pod uses.
//!
//! A node asks only about a pod whose host path it would otherwise refuse. So no node watches pods,
//! claims or volumes, and none has the right to list them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Client;
use mountwarden_node::cluster::records::{Cached, Claims, is_object_name};
use mountwarden_node::refusals::kubelet_has_pod;
use mountwarden_node::settings_file;
use mountwarden_policy::Pod;
use serde_json::Value;

use crate::container::repeat;
use crate::{api, node};

const PRUNE_EVERY: Duration = Duration::from_secs(600);

pub async fn fetch(client: &Client, pod: Pod) -> Result<()> {
    let (name, uid) = pod.name.zip(pod.uid).context("the spec names no pod")?;
    ensure!(is_object_name(&pod.namespace) && is_object_name(&name), "no pod has that name");
    let namespace = format!("/api/v1/namespaces/{}", pod.namespace);
    let mut claims = Claims::default();
    // A static pod has another uid than its mirror, and can use no claim.
    let found = api::find(client, &format!("{namespace}/pods"), &name).await?;
    let found = found.filter(|it| it["metadata"]["uid"] == *uid).unwrap_or_default();
    for volume in found["spec"]["volumes"].as_array().into_iter().flatten() {
        let Some(claim) = claim_name(volume, &name) else { continue };
        let claim =
            api::find(client, &format!("{namespace}/persistentvolumeclaims"), &claim).await?;
        claims.host_paths.extend(host_path(client, &claim.unwrap_or_default()).await?);
    }
    node::enter(move || claims.write(&uid)).await
}

/// Its author chose it, and the API server does not check its form.
fn claim_name(volume: &Value, pod: &str) -> Option<String> {
    let name = match volume["ephemeral"].is_null() {
        true => volume["persistentVolumeClaim"]["claimName"].as_str()?.into(),
        false => format!("{pod}-{}", volume["name"].as_str()?),
    };
    is_object_name(&name).then_some(name)
}

async fn host_path(client: &Client, claim: &Value) -> Result<Option<PathBuf>> {
    let name = claim["spec"]["volumeName"].as_str().filter(|name| is_object_name(name));
    let Some(name) = name else { return Ok(None) };
    let volume = api::find(client, "/api/v1/persistentvolumes", name).await?.unwrap_or_default();
    // A tenant can write any volume's name into a claim. Only the volume's word counts.
    let is_bound = volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"];
    Ok(volume["spec"]["hostPath"]["path"].as_str().filter(|_| is_bound).map(PathBuf::from))
}

/// Removes the records of the pods that have left the node.
pub async fn prune() {
    let prune = || {
        let settings = settings_file::load().settings;
        Ok(Claims::retain(|uid| kubelet_has_pod(uid, &settings))?)
    };
    repeat(PRUNE_EVERY, async || node::enter(prune).await).await
}
