//! The kubelet's checkpoint of what device plugins have allocated to each container.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mountwarden_policy::{Declared, DeclaredDevice, Pod, Settings, spec};
use prost::Message;
use serde::Deserialize;

/// The kubelet keeps the checkpoint here whatever its own root, unless a distribution has moved it.
const FIXED_ROOT: &str = "/var/lib/kubelet";
const CHECKPOINT: &str = "device-plugins/kubelet_internal_checkpoint";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    /// `null` where there are none. If it is missing, the format has changed.
    #[serde(deserialize_with = "Option::deserialize")]
    pod_device_entries: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    container_name: String,
    /// An [`Allocation`], in base64.
    alloc_resp: Option<String>,
}

/// The device plugin API's `ContainerAllocateResponse`, without its environment and annotations.
#[derive(Message)]
pub struct Allocation {
    #[prost(message, repeated, tag = "2")]
    mounts: Vec<Mount>,
    #[prost(message, repeated, tag = "3")]
    devices: Vec<Device>,
    #[prost(message, repeated, tag = "5")]
    pub cdi_devices: Vec<CdiDevice>,
}

#[derive(Message)]
struct Mount {
    #[prost(string, tag = "1")]
    container_path: String,
    #[prost(string, tag = "2")]
    host_path: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

#[derive(Message)]
struct Device {
    #[prost(string, tag = "2")]
    host_path: String,
    #[prost(string, tag = "3")]
    permissions: String,
}

#[derive(Message)]
pub struct CdiDevice {
    #[prost(string, tag = "1")]
    pub name: String,
}

pub fn allocations(pod: &Pod, settings: &Settings, unread: &mut Vec<String>) -> Vec<Allocation> {
    let (Some(uid), Some(container)) = (&pod.uid, &pod.container) else { return Vec::new() };
    let parse = |json: &[u8]| -> Result<Vec<Allocation>> {
        let entries = serde_json::from_slice::<Checkpoint>(json)?.data.pod_device_entries;
        (entries.into_iter().flatten())
            .filter(|entry| entry.pod_uid == *uid && entry.container_name == *container)
            .map(|entry| STANDARD.decode(entry.alloc_resp.unwrap_or_default()))
            .map(|bytes| Ok(Allocation::decode(&bytes?[..])?))
            .collect()
    };
    let roots = settings.kubelet_roots.iter().map(|root| root.as_path());
    let roots: BTreeSet<_> = roots.chain([Path::new(FIXED_ROOT)]).collect();
    let read = |root: &Path| {
        super::read("the kubelet's device checkpoint", &root.join(CHECKPOINT), unread, parse)
    };
    roots.into_iter().filter_map(read).flatten().collect()
}

pub fn add(declared: &mut Declared, pod: &Pod, settings: &Settings) {
    for Allocation { mounts, devices, .. } in allocations(pod, settings, &mut declared.unread) {
        declared.mounts.extend(mounts.into_iter().map(|mount| spec::Mount {
            kind: "bind".into(),
            source: mount.host_path.into(),
            destination: mount.container_path.into(),
            options: vec![if mount.read_only { "ro" } else { "rw" }.into()],
            uid_mappings: Vec::new(),
        }));
        declared.devices.extend(devices.into_iter().map(|device| DeclaredDevice {
            host_path: device.host_path.into(),
            access: device.permissions,
        }));
    }
}
