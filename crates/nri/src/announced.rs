//! What an engine announces of a container, as the part of a spec that it is.

use std::collections::BTreeMap;

use mountwarden_engines as engines;
use mountwarden_policy::Engine;
use serde_json::{Value, json};

use crate::protocol::messages::{Container, Device, DeviceRule, Mount, Namespace};

/// `None` if the engine has not shown its namespaces, which would read as the host's.
pub fn spec(
    engine: Engine,
    container: &Container,
    added: &BTreeMap<String, String>,
) -> Option<Value> {
    let linux = container.linux.as_ref().filter(|linux| !linux.namespaces.is_empty())?;
    let root_key = engines::definition(engine).root_annotation;
    let root = root_key.and_then(|key| container.annotations.get(key));
    let mount = |Mount { destination, kind, source, options }: &Mount| json!({"destination": destination, "type": kind, "source": source, "options": options});
    let namespace = |Namespace { kind, path }: &Namespace| json!({"type": kind, "path": path});
    let device = |Device { path, kind, major, minor }: &Device| json!({"path": path, "type": kind, "major": major, "minor": minor});
    let rule = |DeviceRule { allow, kind, major, minor, access }: &DeviceRule| json!({"allow": allow, "type": kind, "major": major, "minor": minor, "access": access});
    Some(json!({
        "root": {"path": root.map_or("rootfs", String::as_str)},
        "annotations": BTreeMap::from_iter(container.annotations.iter().chain(added)),
        "mounts": Vec::from_iter(container.mounts.iter().map(mount)),
        "linux": {
            "namespaces": Vec::from_iter(linux.namespaces.iter().map(namespace)),
            "devices": Vec::from_iter(linux.devices.iter().map(device)),
            "resources": {"devices": Vec::from_iter(linux.resources.devices.iter().map(rule))},
            "cgroupsPath": linux.cgroups_path,
        },
    }))
}
