//! The fields of NRI's messages that the plugin uses. A container's arguments and environment are
//! not among them, so they cannot reach a log. What is part of a spec serializes as a spec has it.

use std::collections::BTreeMap;

use prost::Message;
use serde::Serialize;

#[derive(Message)]
pub struct RegisterPlugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub index: String,
}

#[derive(Clone, Message)]
pub struct Engine {
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub version: String,
}

#[derive(Message)]
pub struct Subscription {
    /// A bit for each event.
    #[prost(int32, tag = "2")]
    pub events: i32,
}

#[derive(Message)]
pub struct Synchronize {
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct Synchronized {
    #[prost(bool, tag = "2")]
    pub more: bool,
}

#[derive(Message)]
pub struct CreateContainer {
    #[prost(message, required, tag = "1")]
    pub pod: Pod,
    #[prost(message, required, tag = "2")]
    pub container: Container,
}

#[derive(Message)]
pub struct Pod {
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
    /// Empty for the default.
    #[prost(string, tag = "7")]
    pub runtime_handler: String,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "9")]
    pub mounts: Vec<Mount>,
    #[prost(message, required, tag = "10")]
    pub hooks: Hooks,
    #[prost(message, optional, tag = "11")]
    pub linux: Option<Linux>,
}

#[derive(Message, Serialize)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

#[derive(Message)]
pub struct Hooks {
    #[prost(message, repeated, tag = "2")]
    pub create_runtime: Vec<Hook>,
    #[prost(message, repeated, tag = "6")]
    pub poststop: Vec<Hook>,
}

#[derive(Message)]
pub struct Hook {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, repeated, tag = "2")]
    pub args: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub env: Vec<String>,
    #[prost(message, optional, tag = "4")]
    pub timeout_seconds: Option<i64>,
}

#[derive(Message, Serialize)]
pub struct Linux {
    #[prost(message, repeated, tag = "1")]
    pub namespaces: Vec<Namespace>,
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Device>,
    #[prost(message, required, tag = "3")]
    pub resources: Resources,
    #[prost(string, tag = "5")]
    #[serde(rename = "cgroupsPath")]
    pub cgroups_path: String,
}

#[derive(Message, Serialize)]
pub struct Namespace {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Message, Serialize)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(int64, tag = "3")]
    pub major: i64,
    #[prost(int64, tag = "4")]
    pub minor: i64,
    #[prost(message, optional, tag = "5")]
    #[serde(skip)]
    pub file_mode: Option<u32>,
}

#[derive(Message, Serialize)]
pub struct Resources {
    #[prost(message, repeated, tag = "7")]
    pub devices: Vec<DeviceRule>,
}

#[derive(Message, Serialize)]
pub struct DeviceRule {
    #[prost(bool, tag = "1")]
    pub allow: bool,
    #[prost(string, tag = "2")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(message, optional, tag = "3")]
    pub major: Option<i64>,
    #[prost(message, optional, tag = "4")]
    pub minor: Option<i64>,
    #[prost(string, tag = "5")]
    pub access: String,
}

#[derive(Message)]
pub struct Created {
    #[prost(message, required, tag = "1")]
    pub adjustment: Adjustment,
}

/// What is added to a container's spec.
#[derive(Message)]
pub struct Adjustment {
    #[prost(btree_map = "string, string", tag = "2")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, required, tag = "5")]
    pub hooks: Hooks,
    #[prost(message, optional, tag = "6")]
    pub linux: Option<LinuxAdjustment>,
}

#[derive(Message)]
pub struct LinuxAdjustment {
    /// The engine adds a cgroup rule for each.
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}
