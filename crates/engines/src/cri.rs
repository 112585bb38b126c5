//! Speaks to a running engine as a kubelet does. An open socket proves too little: containerd goes
//! on without its CRI plugin when that plugin's config is wrong.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use serde_json::Value;

pub const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
pub const NAMESPACE_OF_NODE: i32 = 2;

/// The verbose part of an engine's status, or of a container's.
#[derive(Message)]
pub(crate) struct StatusResponse {
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Clone, Message)]
pub struct Namespaces {
    #[prost(int32, tag = "1")]
    pub network: i32,
    #[prost(int32, tag = "2")]
    pub pid: i32,
    #[prost(int32, tag = "3")]
    pub ipc: i32,
}

/// The config that the engine runs with, as far as it tells.
pub fn status(socket: &Path) -> Result<Value> {
    let ask = || {
        // A lone value is encoded as a message's first field, which here is `verbose`.
        let response: StatusResponse = call(socket, "Status", &true, STATUS_TIMEOUT)?;
        let config = response.info.get("config").map(|json| serde_json::from_str(json));
        anyhow::Ok(config.transpose()?.unwrap_or_default())
    };
    ask().with_context(|| format!("no CRI service answers on {}", socket.display()))
}

pub fn call<R: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
    timeout: Duration,
) -> Result<R, mountwarden_grpc::Error> {
    mountwarden_grpc::call(socket, &format!("runtime.v1.RuntimeService/{method}"), request, timeout)
}
