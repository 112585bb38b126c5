//! The Deployment that keeps the API server's admission policy in step with the ConfigMaps. It is
//! the only holder of that right: no pod of the DaemonSet has it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;
use mountwarden_linux::files::if_present;
use mountwarden_node::cluster::chart::{self, Files, MAIN_FILE, Owner, Settled};
use mountwarden_policy::Mode;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api;
use crate::config_maps::{ConfigMaps, Listing};
use crate::container::ErrorLog;
use crate::events::{self, Outbox};

const GROUP: &str = "/apis/admissionregistration.k8s.io/v1";
/// The policy that notes the last good files for the next writer, and its annotation for that.
const NOTE: (&str, &str) = ("mountwarden-warn", "mountwarden/last-good-files");
/// An object's annotations may take 256 KiB in all.
const MAX_NOTE_BYTES: usize = 250 << 10;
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
        let (client, (outbox, waiting)) = (api::connect()?, events::outbox(""));
        tokio::select! {
            failed = self.follow(&client, &outbox) => failed,
            () = events::send_all(&client, waiting) => bail!("the Events have ended"),
        }
    }

    async fn follow(&self, client: &Client, outbox: &Outbox) -> Result<()> {
        let (mut maps, mut errors) = (ConfigMaps::watch(client), ErrorLog::default());
        let mut writer = Writer { client, outbox, last_good: None };
        loop {
            let _ = timeout(if is_written() { REWRITE_EVERY } else { api::PAUSE }, maps.changed())
                .await;
            let Some(mut offer) = maps.known.maps.offer(false) else { continue };
            offer.files.retain(|name, _| !self.no_teams || Owner::of(name).team().is_none());
            let written = writer.take(&offer.files, &maps.known).await;
            match errors.note(written.context("The API server keeps its last policy")) {
                Some(()) => std::fs::write(WRITTEN, ""),
                None => if_present(std::fs::remove_file(WRITTEN)).map(drop),
            }
            .context(WRITTEN)?;
        }
    }
}

struct Writer<'a> {
    client: &'a Client,
    outbox: &'a Outbox,
    /// `None` until the last writer's note has been read.
    last_good: Option<Files>,
}

impl Writer<'_> {
    /// Writes all that is good. It fails if the chart's own files are not.
    async fn take(&mut self, offered: &Files, listing: &Listing) -> Result<()> {
        let namespace = self.client.default_namespace();
        let export = |files: &Files| {
            let mut policy = chart::compile(files)?;
            if listing.maps.admission() == "warn" {
                policy.mode.value = Mode::Audit;
            }
            mountwarden_cel::export(&policy, namespace)
        };
        let old = match self.last_good.take() {
            Some(files) => files,
            None => noted(self.client).await?,
        };
        let Settled { files, mut held } = chart::settle(&old, offered, |it| export(it).map(drop));
        let (files, of_chart) = (self.last_good.insert(files), held.remove(&None));
        if files.contains_key(MAIN_FILE) {
            write(self.client, export(files)?, files).await?;
        }
        for (team, error) in held {
            let message = format!("the API server keeps its last good content: {error:#}");
            self.outbox.tell_team(namespace, listing, &team.unwrap_or_default(), &message);
        }
        of_chart.map_or(Ok(()), Err)
    }
}

async fn noted(client: &Client) -> Result<Files> {
    let policy = api::find(client, &format!("{GROUP}/validatingadmissionpolicies"), NOTE.0).await?;
    let note = policy.as_ref().and_then(|it| it["metadata"]["annotations"][NOTE.1].as_str());
    Ok(note.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
}

async fn write(client: &Client, objects: Vec<Value>, files: &Files) -> Result<()> {
    let note = serde_json::to_string(files)?;
    for mut policy in objects.into_iter().filter(|it| it["kind"] == "ValidatingAdmissionPolicy") {
        let name = policy["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        if name == NOTE.0 && note.len() <= MAX_NOTE_BYTES {
            policy["metadata"]["annotations"] = json!({NOTE.1: note});
        }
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
