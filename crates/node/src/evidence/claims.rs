//! The kubelet's checkpoint of which pods hold which resource claims (DRA).

use std::collections::BTreeMap;

use anyhow::Result;
use mountwarden_policy::Settings;
use serde::Deserialize;
use serde::de::IgnoredAny;

const CHECKPOINT: &str = "dra_manager_state";

#[derive(Deserialize)]
#[serde(untagged, expecting = "it has a format that this release does not know")]
enum Checkpoint {
    /// From Kubernetes 1.32, with [`Data`] as JSON in a string.
    Wrapped {
        #[serde(rename = "Data")]
        data: String,
    },
    Plain {
        #[serde(rename = "version")]
        _version: String,
        entries: Option<Vec<Claim>>,
    },
}

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "ClaimInfoStateList", alias = "Entries")]
    #[serde(deserialize_with = "Option::deserialize")]
    claims: Option<Vec<Claim>>,
}

#[derive(Deserialize)]
pub struct Claim {
    #[serde(rename = "ClaimUID", default)]
    pub uid: String,
    #[serde(rename = "PodUIDs", deserialize_with = "Option::deserialize")]
    pods: Option<BTreeMap<String, IgnoredAny>>,
    /// By driver, from Kubernetes 1.31.
    #[serde(rename = "DriverState")]
    drivers: Option<BTreeMap<String, Driver>>,
    /// By driver, before that.
    #[serde(rename = "CDIDevices")]
    cdi_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
struct Driver {
    #[serde(rename = "Devices")]
    devices: Option<Vec<Device>>,
}

#[derive(Deserialize)]
struct Device {
    #[serde(rename = "CDIDeviceIDs")]
    cdi_ids: Option<Vec<String>>,
}

impl Claim {
    pub fn is_held_by(&self, pod_uid: &str) -> bool {
        self.pods.as_ref().is_some_and(|pods| pods.contains_key(pod_uid))
    }

    /// As `vendor/class=name`.
    pub fn cdi_devices(&self) -> impl Iterator<Item = &String> {
        let drivers = self.drivers.iter().flat_map(BTreeMap::values);
        let lists = drivers.flat_map(|driver| driver.devices.iter().flatten());
        let older = self.cdi_devices.iter().flat_map(BTreeMap::values);
        lists.map(|device| &device.cdi_ids).chain(older).flatten().flatten()
    }
}

fn parse(json: &[u8]) -> Result<Vec<Claim>> {
    let claims = match serde_json::from_slice(json)? {
        Checkpoint::Wrapped { data } => serde_json::from_str::<Data>(&data)?.claims,
        Checkpoint::Plain { entries, .. } => entries,
    };
    Ok(claims.unwrap_or_default())
}

pub fn read(settings: &Settings, unread: &mut Vec<String>) -> Vec<Claim> {
    let paths = settings.kubelet_roots.iter().map(|root| root.join(CHECKPOINT));
    let read = |path: std::path::PathBuf| {
        super::read("the kubelet's checkpoint of claims", &path, unread, parse)
    };
    paths.filter_map(read).flatten().collect()
}
