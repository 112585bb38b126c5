//! Offers the node each policy that the cluster has for it.
//!
//! The kubelet's copy of the chart's ConfigMap stands in while the API server cannot be reached. A
//! policy that refuses the network plugin can cut off this pod, but not the kubelet.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kube::Client;
use mountwarden_linux::files::children;
use mountwarden_node::cluster::chart::{self, CONFIG_MAP, Files, Held, Offer};
use mountwarden_node::paths::POLICY_DROP_INS;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::config_maps::ConfigMaps;
use crate::container::{ErrorLog, log};
use crate::events::Outbox;
use crate::node;

/// The kubelet's link to one whole version of the ConfigMap.
const MOUNTED: &str = "/policy/..data";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// What stands in a policy's way may have ended.
const RETRY_EVERY: Duration = Duration::from_secs(10);

pub struct Source {
    node: String,
    /// The chart's.
    namespace: String,
    /// `None` for a pod that has no token.
    maps: Option<ConfigMaps>,
    /// The kubelet's copy lags, and must not take back what came after it.
    last_news: SystemTime,
    /// Whether the API server answers.
    pub is_reachable: watch::Sender<bool>,
}

impl Source {
    pub async fn new(client: Option<&Client>, node: &str) -> Self {
        let last_change = node::enter(|| {
            Ok(chart::is_on_node()
                .then(|| fs::metadata(POLICY_DROP_INS)?.modified())
                .transpose()?)
        });
        Self {
            node: node.into(),
            namespace: client.map(|it| it.default_namespace().into()).unwrap_or_default(),
            maps: client.map(ConfigMaps::watch),
            last_news: last_change.await.ok().flatten().unwrap_or(SystemTime::UNIX_EPOCH),
            is_reachable: watch::Sender::new(true),
        }
    }

    /// The newest offer, after a change or a moment. `None` while nothing is known.
    pub async fn next(&mut self) -> Option<Offer> {
        let Some(maps) = &mut self.maps else {
            tokio::time::sleep(LOOK_EVERY).await;
            return mounted(&self.node, SystemTime::UNIX_EPOCH);
        };
        if timeout(LOOK_EVERY, maps.changed()).await.is_ok() {
            // A grant may be on its way from one ConfigMap to another, and a busy node behind.
            let rest = async {
                loop {
                    maps.changed().await
                }
            };
            let _: Result<(), _> = timeout(Duration::from_millis(200), rest).await;
            self.last_news = SystemTime::now();
        }
        let is_failing = maps.watch.is_failing();
        self.is_reachable.send_replace(!is_failing);
        let stand_in = is_failing.then(|| mounted(&self.node, self.last_news)).flatten();
        let stand_in = stand_in.map(|offer| Offer { lacks_teams: true, ..offer });
        stand_in.or_else(|| offer_for(&self.node, &maps.known.maps))
    }
}

/// The kubelet's copy, if it is newer than `since`.
fn mounted(node: &str, since: SystemTime) -> Option<Offer> {
    let version = fs::canonicalize(MOUNTED).ok()?;
    fs::metadata(&version).and_then(|it| it.modified()).ok().filter(|&written| written > since)?;
    let read = |path: &Path| {
        Some((path.file_name()?.to_str()?.to_owned(), fs::read_to_string(path).ok()?))
    };
    let data = children(&version).map(|path| read(&path)).collect::<Option<Files>>()?;
    // The kubelet removes a version only after it has moved the link.
    fs::canonicalize(MOUNTED).ok().filter(|now| *now == version)?;
    offer_for(node, &chart::ConfigMaps([(CONFIG_MAP.into(), data)].into()))
}

fn offer_for(node: &str, maps: &chart::ConfigMaps) -> Option<Offer> {
    maps.offer(maps.is_on_trial(node))
}

/// Returns what the node holds back, and why.
pub async fn put(offer: &Offer) -> Result<Held<String>> {
    let pairs: Vec<_> = serde_json::from_slice(&node::chart("offer", offer).await?)?;
    Ok(Held::from_iter(pairs))
}

/// Calls `answered` each time that the node has been offered something.
pub async fn follow(mut source: Source, outbox: &Outbox, answered: impl Fn(&Offer)) {
    let (mut last, mut retry_at, mut errors) = (None, None, ErrorLog::default());
    loop {
        let Some(offer) = source.next().await else { continue };
        if last.as_ref() == Some(&offer) && retry_at.is_none_or(|at| Instant::now() < at) {
            continue;
        }
        let taken = put(&offer).await.and_then(|held| {
            for (team, reason) in &held {
                let Some((team, maps)) = team.as_ref().zip(source.maps.as_ref()) else { continue };
                let message = format!("a node keeps its last good content, because {reason}");
                outbox.tell_team(&source.namespace, &maps.known, team, &message);
            }
            let reasons = chart::reasons(&held);
            anyhow::ensure!(
                held.is_empty(),
                "The node holds the new policy back, because {reasons}"
            );
            Ok(())
        });
        retry_at = errors.note(taken).is_none().then(|| Instant::now() + RETRY_EVERY);
        if retry_at.is_none() {
            log("The node has the chart's policy.");
        }
        answered(&offer);
        last = Some(offer);
    }
}
