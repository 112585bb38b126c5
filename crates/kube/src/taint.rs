//! Removes the start-up taint from the node.

use anyhow::{Context, Result};
use hyper::header::CONTENT_TYPE;
use kube::Client;
use serde_json::{Value, json};

use crate::api;
use crate::container::log;

pub async fn remove(client: &Client, node: &str, key: &str) -> Result<()> {
    let failure = || format!("Cannot remove the taint {key} from {node}");
    // An empty patch reads the node, with no right to get it.
    let object = patch(client, node, Vec::new()).await.with_context(failure)?;
    let taints = object["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
    let ours = taints.iter().enumerate().rev().filter(|(_, taint)| taint["key"] == key);
    // Each test fails the patch if another writer has moved the taints meanwhile.
    let steps = Vec::from_iter(ours.flat_map(|(index, _)| {
        let path = format!("/spec/taints/{index}");
        [
            json!({"op": "test", "path": format!("{path}/key"), "value": key}),
            json!({"op": "remove", "path": path}),
        ]
    }));
    if !steps.is_empty() {
        patch(client, node, steps).await.with_context(failure)?;
        log(format!("Removed the taint {key} from {node}."));
    }
    Ok(())
}

async fn patch(client: &Client, node: &str, steps: Vec<Value>) -> Result<Value> {
    let request = hyper::Request::patch(format!("/api/v1/nodes/{node}"))
        .header(CONTENT_TYPE, "application/json-patch+json");
    api::send(client, request.body(serde_json::to_vec(&steps)?)?).await
}
