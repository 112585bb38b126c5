//! What an engine remembers of its pods and their containers, running or not.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_grpc::{Error, NOT_FOUND};
use mountwarden_policy::HostNamespace;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cri::{Metadata, NAMESPACE_OF_NODE, Namespaces, STATUS_TIMEOUT, StatusResponse, call};

const SANDBOX_READY: i32 = 0;
const CONTAINER_CREATED: i32 = 0;

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Sandbox>,
}

#[derive(Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub metadata: Metadata,
    #[prost(int32, tag = "3")]
    state: i32,
    /// Nanoseconds since the epoch.
    #[prost(uint64, tag = "4")]
    pub created_at: u64,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox_id: String,
    /// The first field of its metadata, which a lone string stands for.
    #[prost(message, required, tag = "3")]
    pub name: String,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(uint64, tag = "7")]
    pub created_at: u64,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message)]
struct SandboxReply {
    #[prost(message, required, tag = "1")]
    status: SandboxStatus,
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

#[derive(Message)]
struct SandboxStatus {
    #[prost(message, required, tag = "6")]
    linux: LinuxStatus,
}

#[derive(Message)]
struct LinuxStatus {
    #[prost(message, required, tag = "1")]
    namespaces: NamespaceStatus,
}

#[derive(Message)]
struct NamespaceStatus {
    #[prost(message, required, tag = "2")]
    options: Namespaces,
}

/// A verbose status. Only containerd has `config`, which is what the kubelet asked for.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Info {
    pub runtime_spec: Option<Box<RawValue>>,
    pub config: Option<Config>,
    /// A sandbox's.
    pub image: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub devices: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Device {
    pub container_path: PathBuf,
    pub host_path: PathBuf,
}

impl Sandbox {
    pub fn is_ready(&self) -> bool {
        self.state == SANDBOX_READY
    }
}

pub fn sandboxes(socket: &Path) -> Result<Vec<Sandbox>, Error> {
    call(socket, "ListPodSandbox", &(), STATUS_TIMEOUT).map(|list: Sandboxes| list.all)
}

pub fn containers(socket: &Path) -> Result<Vec<Container>, Error> {
    call(socket, "ListContainers", &(), STATUS_TIMEOUT).map(|list: Containers| list.all)
}

/// The specs of those that have yet to start. containerd has made no bundle for them.
pub fn waiting_specs(socket: &Path) -> Vec<Box<RawValue>> {
    let all = containers(socket).unwrap_or_default().into_iter();
    let waiting = all.filter(|container| container.state == CONTAINER_CREATED);
    waiting
        .filter_map(|container| container_info(socket, &container.id).ok()??.runtime_spec)
        .collect()
}

/// A sandbox's status, and the namespaces that it shares with the node. `None` if it is gone.
pub fn sandbox_info(socket: &Path, id: &str) -> Result<Option<(Info, BTreeSet<HostNamespace>)>> {
    let Some(SandboxReply { status, info }) = status(socket, "PodSandboxStatus", id)? else {
        return Ok(None);
    };
    let Namespaces { network, pid, ipc } = status.linux.namespaces.options;
    let modes =
        [(HostNamespace::Network, network), (HostNamespace::Pid, pid), (HostNamespace::Ipc, ipc)];
    let shared = modes.into_iter().filter(|&(_, mode)| mode == NAMESPACE_OF_NODE);
    Ok(Some((parse(&info), shared.map(|(kind, _)| kind).collect())))
}

/// A container's verbose status. `None` if it has been removed.
pub fn container_info(socket: &Path, id: &str) -> Result<Option<Info>> {
    Ok(status(socket, "ContainerStatus", id)?.map(|reply: StatusResponse| parse(&reply.info)))
}

fn status<R: Message + Default>(socket: &Path, method: &str, id: &str) -> Result<Option<R>> {
    match call(socket, method, &StatusRequest { id: id.into(), verbose: true }, STATUS_TIMEOUT) {
        Err(error) if error.has_code(NOT_FOUND) => Ok(None),
        reply => Ok(Some(reply?)),
    }
}

/// Parses a verbose status, whose form is up to the engine. One that we cannot read has no spec.
fn parse(info: &HashMap<String, String>) -> Info {
    info.get("info").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}
