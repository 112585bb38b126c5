//! What an engine announces of a container, as the part of a spec that it is.

use std::collections::BTreeMap;

use mountwarden_engines as engines;
use mountwarden_policy::Engine;
use serde_json::{Value, json};

use crate::messages::Container;

/// The spec. `None` if the engine has not shown its namespaces, which would read as the host's.
pub fn spec(
    engine: Engine,
    container: &Container,
    added: &BTreeMap<String, String>,
) -> Option<Value> {
    let linux = container.linux.as_ref().filter(|linux| !linux.namespaces.is_empty())?;
    let root_key = engines::definition(engine).root_annotation;
    let root = root_key.and_then(|key| container.annotations.get(key));
    Some(json!({
        "root": {"path": root.map_or("rootfs", String::as_str)},
        "annotations": BTreeMap::from_iter(container.annotations.iter().chain(added)),
        "mounts": container.mounts,
        "linux": linux,
    }))
}
