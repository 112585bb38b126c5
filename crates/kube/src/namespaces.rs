//! Keeps a record of each namespace's labels on the node. None is kept in memory.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use mountwarden_node::cluster::records::{Cached, Namespace};

use crate::api::{self, Watch};
use crate::container::repeat;
use crate::node;

/// Longer than for the policy, since a list of these is what costs a server that is just back. A
/// namespace that is missing meanwhile is fetched by itself.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const BATCH: usize = 250;

/// Held while records are written.
static TURN: Mutex<()> = Mutex::new(());

type Metadata = PartialObjectMeta<v1::Namespace>;

fn entry(object: Metadata) -> (String, Namespace) {
    let labels = object.metadata.labels.unwrap_or_default();
    (object.metadata.name.unwrap_or_default(), Namespace { labels })
}

/// Calls `listed` each time that the node has all of them.
pub async fn follow(client: &Client, listed: impl Fn()) {
    // A record that could not be written is made up for by listing them all again.
    repeat::<()>(LONGEST_PAUSE, async || mirror(client, &listed).await).await
}

async fn mirror<Never>(client: &Client, listed: impl Fn()) -> Result<Never> {
    let config = watcher::Config::default().page_size(BATCH as u32);
    let mut watch = Watch::<Metadata>::new(Api::all(client.clone()), config, LONGEST_PAUSE);
    let (mut names, mut batch) = (HashSet::new(), Vec::new());
    loop {
        match watch.next().await {
            Event::Init => (names, batch) = Default::default(),
            Event::InitApply(object) => {
                let (name, record) = entry(object);
                names.insert(name.clone());
                batch.push((name, record));
                if batch.len() == BATCH {
                    write(std::mem::take(&mut batch)).await?;
                }
            }
            Event::InitDone => {
                write(std::mem::take(&mut batch)).await?;
                let names = std::mem::take(&mut names);
                node::enter(move || Ok(Namespace::retain(|name| names.contains(name))?)).await?;
                listed();
            }
            Event::Apply(object) => write(vec![entry(object)]).await?,
            Event::Delete(object) => node::enter(|| Namespace::remove(&entry(object).0)).await?,
        }
    }
}

async fn write(records: Vec<(String, Namespace)>) -> Result<()> {
    node::enter(move || {
        let _turn = TURN.lock();
        // One failure must not leave the others' old labels in place.
        records.iter().map(|(name, record)| record.write(name)).fold(Ok(()), Result::and)
    })
    .await
}

/// Fetches one for a start that is ahead of the watch. What the watch has written meanwhile is
/// newer, or is followed by what is.
pub async fn fetch(client: &Client, name: String) -> Result<()> {
    let Some(object) = api::find(client, "/api/v1/namespaces", &name).await? else { return Ok(()) };
    let (_, record) = entry(serde_json::from_value(object)?);
    node::enter(move || {
        let _turn = TURN.lock();
        match Namespace::read(&name) {
            Ok(Some(_)) => Ok(()),
            _ => record.write(&name),
        }
    })
    .await
}
