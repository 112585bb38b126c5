//! Tells `mountwarden-kube`, if it runs, what has happened and which record is missing. Nothing
//! that it answers is believed: it only says when to read the record again.

use std::time::Duration;

use mountwarden_policy::Pod;
use serde::{Deserialize, Serialize};

use crate::daemon_socket;
use crate::paths::CLUSTER_SOCKET;

/// How long a start waits for a record. A pod that is refused in haste may never be tried again.
pub const TIMEOUT: Duration = Duration::from_secs(4);

/// The reason of a refusal's Event.
pub const REFUSED: &str = "Refused";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Happened(PodEvent),
    LacksNamespace(String),
    LacksClaims(Pod),
}

/// What is to become an Event on a pod.
#[derive(Debug, Serialize, Deserialize)]
pub struct PodEvent {
    pub pod: Pod,
    pub reason: String,
    pub is_warning: bool,
    pub message: String,
}

/// Never waits.
pub fn tell(message: &Message) {
    let _ = daemon_socket::send(CLUSTER_SOCKET, message);
}

/// Returns once it has done what it can about the message, or is out of time.
pub fn tell_and_wait(message: &Message) {
    daemon_socket::send_and_wait(CLUSTER_SOCKET, message, TIMEOUT);
}
