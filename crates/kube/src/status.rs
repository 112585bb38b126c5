//! The node's NodeGuard, which `kubectl get nodeguards` shows. It is written only when it changes.

use kube::Client;
use mountwarden_node::cluster::chart::{Report, Status};
use mountwarden_policy::{printable, shortened};
use serde_json::json;
use tokio::sync::watch;

use crate::api;
use crate::container::retry;

const API_VERSION: &str = "mountwarden.internal/v1";
const MAX_REASON_CHARS: usize = 1000;

/// The pod that owns a NodeGuard. When it goes, so does its word that the node is guarded.
#[derive(clap::Args)]
pub struct Owner {
    #[arg(long, requires = "pod_uid")]
    pub pod_name: Option<String>,
    #[arg(long)]
    pod_uid: Option<String>,
}

pub fn of(report: &anyhow::Result<Report>) -> Status {
    let status = match report {
        Ok(report) => report.status.clone(),
        Err(error) => {
            Status { reason: format!("the node gives no report: {error:#}"), ..Status::default() }
        }
    };
    Status { reason: shortened(&printable(&status.reason), MAX_REASON_CHARS), ..status }
}

pub async fn publish(
    client: &Client,
    node: &str,
    owner: &Owner,
    mut status: watch::Receiver<Status>,
) {
    let collection =
        format!("/apis/{API_VERSION}/namespaces/{}/nodeguards", client.default_namespace());
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": owner.pod_name, "uid": owner.pod_uid});

    while status.changed().await.is_ok() {
        let write = async || {
            let object = json!({
                "apiVersion": API_VERSION,
                "kind": "NodeGuard",
                "metadata": {"name": node, "ownerReferences": [owner]},
                "status": *status.borrow_and_update(),
            });
            api::apply(client, &collection, &object).await
        };
        retry(api::PAUSE, write).await;
    }
}
