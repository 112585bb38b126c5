//! Turns what happens to a pod or to a team's ConfigMap into Events on it, at a rate that no tenant can raise.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use mountwarden_node::cluster::link::{PodEvent, REFUSED};
use mountwarden_node::cluster::records::is_object_name;
use mountwarden_node::now;
use mountwarden_policy::{shortened, timestamp};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::api;
use crate::config_maps::Listing;
use crate::container::ErrorLog;

/// A container that crashes again and again says the same each time.
const REPEAT_AFTER: Duration = Duration::from_secs(600);
/// Tighter than the node's, so that one tenant cannot silence the others.
const OF_NAMESPACE: Rate = Rate { burst: 20, every: Duration::from_secs(30) };
const OF_NODE: Rate = Rate { burst: 100, every: Duration::from_secs(5) };
/// How many wait while the API server is away.
const MAX_WAITING: usize = 100;
const MAX_MESSAGE_CHARS: usize = 1000;
/// Where `doctor` says that its probe is. There is no such pod.
const PROBE_NAMESPACE: &str = "mountwarden-doctor";

/// For the rate, for want of room, or by the API server.
pub static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Rate {
    burst: u32,
    every: Duration,
}

impl Rate {
    /// `paid_off` is when all earlier Events will have been made up for. Returns the same for one
    /// more, if there is room for it.
    fn admit(&self, paid_off: Option<Instant>, now: Instant) -> Option<Instant> {
        let next = paid_off.unwrap_or(now).max(now) + self.every;
        (next <= now + self.every * self.burst).then_some(next)
    }
}

#[derive(Default)]
struct Limits {
    node: Option<Instant>,
    namespaces: HashMap<String, Instant>,
    /// By a hash of what was said, until when it is not said again.
    said: HashMap<u64, Instant>,
    hasher: RandomState,
}

#[derive(Clone)]
pub struct Outbox {
    node: String,
    /// For refusals, for other warnings and for the rest, so that none crowds out another.
    limits: Arc<Mutex<[Limits; 3]>>,
    queue: mpsc::Sender<Value>,
}

pub fn outbox(node: &str) -> (Outbox, mpsc::Receiver<Value>) {
    let (queue, waiting) = mpsc::channel(MAX_WAITING);
    (Outbox { node: node.into(), limits: Arc::default(), queue }, waiting)
}

impl Outbox {
    pub fn tell_of_pod(&self, PodEvent { pod, reason, is_warning, message }: PodEvent) {
        if is_object_name(&pod.namespace) && pod.namespace != PROBE_NAMESPACE {
            let pod = json!({"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid});
            self.offer(fastrand::u64(..), pod, &reason, is_warning, &message);
        }
    }

    /// Every node may have the same to say, and gives it the same name.
    pub fn tell_team(&self, namespace: &str, listing: &Listing, team: &str, message: &str) {
        // One that was deleted has no owner left to tell.
        let Some(uid) = listing.uids.get(team) else { return };
        let period = now() / REPEAT_AFTER.as_secs() as i64;
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((uid, message, period));
        let map = json!({"kind": "ConfigMap", "namespace": namespace, "name": team, "uid": uid});
        self.offer(id, map, "PolicyHeld", true, message);
    }

    fn offer(&self, id: u64, mut about: Value, reason: &str, is_warning: bool, message: &str) {
        let mut all = self.limits.lock().unwrap_or_else(|it| it.into_inner());
        let limits = &mut all[usize::from(is_warning) + usize::from(reason == REFUSED)];
        let (time, now) = (timestamp(now()), Instant::now());
        limits.namespaces.retain(|_, paid_off| *paid_off > now);
        limits.said.retain(|_, until| *until > now);
        let gist = limits.hasher.hash_one((&about, reason, message));
        if limits.said.contains_key(&gist) {
            return;
        }
        let namespace = about["namespace"].as_str().unwrap_or_default().to_owned();
        about["apiVersion"] = json!("v1");
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            // With a name of our own, one that is sent twice is stored once.
            "metadata": {"namespace": namespace, "name": format!("mountwarden.{id:016x}")},
            "involvedObject": about,
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": shortened(message, MAX_MESSAGE_CHARS),
            "source": {"component": "mountwarden", "host": self.node},
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        });
        let own = OF_NAMESPACE.admit(limits.namespaces.get(&namespace).copied(), now);
        match own.zip(OF_NODE.admit(limits.node, now)) {
            Some((own, node)) if self.queue.try_send(event).is_ok() => {
                limits.namespaces.insert(namespace, own);
                limits.node = Some(node);
                limits.said.insert(gist, now + REPEAT_AFTER);
            }
            _ => _ = DROPPED.fetch_add(1, Relaxed),
        }
    }
}

pub async fn send_all(client: &Client, mut waiting: mpsc::Receiver<Value>) {
    let mut errors = ErrorLog::default();
    while let Some(event) = waiting.recv().await {
        loop {
            let sent = send(client, &event).await;
            let code = sent.as_ref().err().map(api::refusal);
            errors.note(sent.map_err(|error| error.context("Cannot make an Event")));
            match code {
                None | Some(Some(409)) => break,
                // A server that is starting may not know our token yet.
                Some(None | Some(401 | 429 | 500..)) => sleep(api::PAUSE).await,
                Some(Some(_)) => {
                    DROPPED.fetch_add(1, Relaxed);
                    break;
                }
            }
        }
    }
}

async fn send(client: &Client, event: &Value) -> Result<IgnoredAny> {
    let namespace = event["metadata"]["namespace"].as_str().unwrap_or_default();
    let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
    api::send(client, events.create(&PostParams::default(), serde_json::to_vec(event)?)?).await
}
