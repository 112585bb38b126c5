//! What the node's Container Device Interface specs add to containers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_policy::{Declared, DeclaredDevice, Pod, Settings, spec};
use mountwarden_yaml::{Node, Value, first_document};
use serde::Deserialize;

use super::claims::{self, Claim};
use super::device_plugins;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// As `vendor/class`.
    kind: String,
    devices: Option<Vec<Device>>,
    /// What comes with each of its devices.
    container_edits: Option<Edits>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Option<Edits>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Edits {
    mounts: Option<Vec<Mount>>,
    device_nodes: Option<Vec<DeviceNode>>,
    net_devices: Option<Vec<NetDevice>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetDevice {
    host_interface_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
    r#type: Option<String>,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceNode {
    path: PathBuf,
    host_path: Option<PathBuf>,
    permissions: Option<String>,
}

pub fn add(declared: &mut Declared, pod: Option<&Pod>, settings: &Settings) {
    let specs = read_specs(settings, &mut declared.unread);
    if specs.is_empty() {
        return;
    }
    let claims = claims::read(settings, &mut declared.unread);
    let claimed: BTreeSet<_> = claims.iter().flat_map(Claim::cdi_devices).collect();
    let held = pod.map(|pod| held_by(pod, &claims, settings)).unwrap_or_default();

    for (path, spec) in specs {
        let is_node_wide = !spec.is_for_a_claim(&path, &claims);
        let mut devices = spec.devices.unwrap_or_default();
        let has_none = devices.is_empty();
        devices.retain(|device| {
            let id = format!("{}={}", spec.kind, device.name);
            held.contains(&id) || is_node_wide && !claimed.contains(&id)
        });
        let common =
            spec.container_edits.filter(|_| !devices.is_empty() || has_none && is_node_wide);
        let own = devices.into_iter().filter_map(|device| device.container_edits);
        own.chain(common).for_each(|edits| edits.add_to(declared));
    }
}

fn read_specs(settings: &Settings, unread: &mut Vec<String>) -> Vec<(PathBuf, Spec)> {
    let mut specs = Vec::new();
    for dir in &settings.cdi_dirs {
        for path in super::list("the CDI specs in", dir, unread) {
            let parse: fn(&[u8]) -> anyhow::Result<Spec> =
                match path.extension().and_then(|extension| extension.to_str()) {
                    Some("json") => |bytes| Ok(serde_json::from_slice(bytes)?),
                    Some("yaml") => from_yaml,
                    _ => continue,
                };
            specs
                .extend(super::read("the CDI spec", &path, unread, parse).map(|spec| (path, spec)));
        }
    }
    specs
}

fn from_yaml(bytes: &[u8]) -> anyhow::Result<Spec> {
    let document = as_json(&first_document(str::from_utf8(bytes)?)?);
    Ok(serde_json::from_value::<Option<Spec>>(document)?.unwrap_or_default())
}

/// The node as JSON with only text for scalars, as CDI's library reads a device's `name: 0`.
fn as_json(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null | Value::Binary => serde_json::Value::Null,
        Value::Bool(truth) => truth.to_string().into(),
        Value::Number(text) | Value::Text(text) => (**text).into(),
        Value::List(items) => items.iter().map(as_json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, it)| (&**key, as_json(it))).collect(),
    }
}

/// The CDI devices that the kubelet has given to the pod.
fn held_by(pod: &Pod, claims: &[Claim], settings: &Settings) -> BTreeSet<String> {
    let own =
        claims.iter().filter(|claim| pod.uid.as_ref().is_some_and(|uid| claim.is_held_by(uid)));
    // A checkpoint that cannot be read is named where its mounts are.
    let allocations = device_plugins::allocations(pod, settings, &mut Vec::new());
    let allocated = allocations.into_iter().flat_map(|allocation| allocation.cdi_devices);
    own.flat_map(Claim::cdi_devices).cloned().chain(allocated.map(|device| device.name)).collect()
}

impl Spec {
    /// Whether it is one claim's. A driver writes such a spec before the kubelet records the claim,
    /// and may leave it behind, so its name must be enough to hold it back.
    fn is_for_a_claim(&self, path: &Path, claims: &[Claim]) -> bool {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let names = self.devices.iter().flatten().map(|device| &*device.name).chain([&*file]);
        let mut uids = claims.iter().map(|claim| &claim.uid).filter(|uid| !uid.is_empty());
        self.kind.ends_with("/claim")
            || ends_in_a_uid(&file)
            || uids.any(|uid| names.clone().any(|name| name.contains(uid.as_str())))
    }
}

/// Whether a file is named as a DRA driver's transient spec is: `VENDOR-CLASS_UID`.
fn ends_in_a_uid(file: &str) -> bool {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let mut groups = stem.rsplit(['-', '_']);
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    [12, 4, 4, 4, 8].iter().all(|&len| groups.next().is_some_and(|g| g.len() == len && is_hex(g)))
        // NVIDIA names a GPU by a uid as well.
        && !matches!(groups.next(), Some("GPU" | "MIG"))
}

impl Edits {
    fn add_to(self, declared: &mut Declared) {
        declared.mounts.extend(self.mounts.into_iter().flatten().map(|mount| spec::Mount {
            // One of no kind is a bind.
            kind: mount.r#type.unwrap_or_default(),
            source: mount.host_path,
            destination: mount.container_path,
            options: mount.options.unwrap_or_default(),
            uid_mappings: Vec::new(),
        }));
        let interfaces = self.net_devices.into_iter().flatten();
        declared.interfaces.extend(interfaces.map(|it| it.host_interface_name));
        declared.devices.extend(self.device_nodes.into_iter().flatten().map(|node| {
            let access = node.permissions.unwrap_or_default();
            DeclaredDevice { host_path: node.host_path.unwrap_or(node.path), access }
        }));
    }
}
