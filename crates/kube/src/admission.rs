//! The Deployment that keeps the API server's admission policy in step with the ConfigMaps. It is
//! the only holder of that right: no pod of the DaemonSet has it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use mountwarden_linux::files::if_present;
use mountwarden_node::cluster::chart::Offer;
use mountwarden_policy::{Source, language, listed};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api;
use crate::config_maps::ConfigMaps;
use crate::container::ErrorLog;

const GROUP: &str = "/apis/admissionregistration.k8s.io/v1";
/// Tells the readiness probe that the API server has the newest policy.
const WRITTEN: &str = "/progress/written";
/// Brings back a policy that was deleted or edited.
const REWRITE_EVERY: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Leave the teams' ConfigMaps out, as nodes with no token do
    #[arg(long)]
    no_teams: bool,
}

pub fn is_written() -> bool {
    Path::new(WRITTEN).exists()
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = api::connect()?;
        let (mut maps, mut errors) = (ConfigMaps::watch(&client), ErrorLog::default());
        loop {
            let _ = timeout(if is_written() { REWRITE_EVERY } else { api::PAUSE }, maps.changed())
                .await;
            let Some(offer) = maps.offer(None, !self.no_teams) else { continue };
            let written =
                write(&client, offer).await.context("The API server keeps its last policy");
            match errors.note(written) {
                Some(()) => std::fs::write(WRITTEN, ""),
                None => if_present(std::fs::remove_file(WRITTEN)).map(drop),
            }
            .context(WRITTEN)?;
        }
    }
}

async fn write(client: &Client, offer: Offer) -> Result<()> {
    let sources = offer.files.into_iter().map(|(name, text)| Source { name, bytes: text.into() });
    let compiled =
        language::compile(&Vec::from_iter(sources)).map_err(|all| anyhow!(listed(all)))?;
    let objects = mountwarden_cel::export(&compiled.policy, client.default_namespace())?;
    for mut policy in objects.into_iter().filter(|it| it["kind"] == "ValidatingAdmissionPolicy") {
        let name = policy["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let binding =
            api::find(client, &format!("{GROUP}/validatingadmissionpolicybindings"), &name).await?;
        let binding: Value =
            binding.with_context(|| format!("Helm has not made the binding {name}"))?;
        // As its owner, the binding takes the policy with it when Helm deletes it.
        policy["metadata"]["ownerReferences"] = json!([{
            "apiVersion": binding["apiVersion"], "kind": binding["kind"], "name": name, "uid": binding["metadata"]["uid"],
        }]);
        api::apply(client, &format!("{GROUP}/validatingadmissionpolicies"), &policy).await?;
    }
    Ok(())
}
