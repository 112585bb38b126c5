//! Speaks to a running engine as a kubelet does. An open socket proves too little: containerd goes
//! on without its CRI plugin when that plugin's config is wrong.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use serde_json::Value;

pub const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const SANDBOX_TIMEOUT: Duration = Duration::from_secs(30);
pub const NAMESPACE_OF_NODE: i32 = 2;

#[derive(Message)]
struct StatusResponse {
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

#[derive(Message)]
struct RunPodSandbox {
    #[prost(message, required, tag = "1")]
    config: Sandbox,
    #[prost(string, tag = "2")]
    handler: String,
}

#[derive(Message)]
struct Sandbox {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "8")]
    linux: Linux,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Message)]
struct Linux {
    #[prost(message, required, tag = "2")]
    security: Security,
}

#[derive(Message)]
struct Security {
    #[prost(message, required, tag = "1")]
    namespaces: Namespaces,
}

#[derive(Message)]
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

/// Starts a pod with no containers in the host's network and PID namespaces, and removes it again.
pub fn try_host_sandbox(socket: &Path, handler: &str, namespace: &str, name: &str) -> Result<()> {
    let uid = format!("{name}-{}", std::process::id());
    let metadata = Metadata { name: name.into(), uid, namespace: namespace.into() };
    let namespaces = Namespaces { network: NAMESPACE_OF_NODE, pid: NAMESPACE_OF_NODE, ipc: 0 };
    let config = Sandbox { metadata, linux: Linux { security: Security { namespaces } } };
    let request = RunPodSandbox { config, handler: handler.into() };
    let id: String = call(socket, "RunPodSandbox", &request, SANDBOX_TIMEOUT)?;
    ["StopPodSandbox", "RemovePodSandbox"].into_iter().try_for_each(|method| {
        call(socket, method, &id, SANDBOX_TIMEOUT)
            .with_context(|| format!("the sandbox {id} started, and could not be removed"))
    })
}

pub fn call<R: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
    timeout: Duration,
) -> Result<R, mountwarden_grpc::Error> {
    mountwarden_grpc::call(socket, &format!("runtime.v1.RuntimeService/{method}"), request, timeout)
}
