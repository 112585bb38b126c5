//! Reads the policy's ConfigMaps, from the cluster or from manifests that are yet to be applied.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use mountwarden_manifest::read_objects;
use mountwarden_policy::quoted;
use mountwarden_sources::chart::{ConfigMaps, Files, LABEL, text_of_binary};
use mountwarden_yaml::Node;

use crate::kubectl::{Kubectl, escaped};

pub fn of_cluster(kubectl: &Kubectl) -> Result<ConfigMaps> {
    let (mut maps, namespace) = (ConfigMaps::default(), &kubectl.chart_namespace);
    let filter = format!("&labelSelector={}", escaped(&format!("{LABEL}=true")));
    kubectl.list("configmaps", Some(namespace), &filter, |page| {
        maps.0.extend(in_text(&serde_json::to_vec(&page)?, namespace)?.0);
        Ok(())
    })?;
    Ok(maps)
}

/// The labelled ConfigMaps among any objects.
pub fn in_text(text: &[u8], namespace: &str) -> Result<ConfigMaps> {
    let (mut maps, mut added) = (ConfigMaps::default(), Ok(()));
    read_objects(text, &mut |object| {
        if added.is_ok() {
            added = add(&mut maps, &object, namespace);
        }
    })?;
    added.map(|()| maps)
}

fn add(maps: &mut ConfigMaps, object: &Node, namespace: &str) -> Result<()> {
    for item in object.get("items").map_or(&[][..], Node::items) {
        add(maps, item, namespace)?;
    }
    let text = |keys: &[&str]| keys.iter().try_fold(object, |node, key| node.get(key))?.text();
    // The items of a list leave their kind to it.
    let is_config_map = text(&["kind"]).is_none_or(|kind| kind == "ConfigMap");
    if !is_config_map || text(&["metadata", "labels", LABEL]) != Some("true") {
        return Ok(());
    }
    let name = text(&["metadata", "name"]).context("a ConfigMap has no name")?;
    let own = text(&["metadata", "namespace"]).unwrap_or(namespace);
    ensure!(
        own == namespace,
        "the ConfigMap {} is in {}, and only those in the chart's namespace count: \
         see --chart-namespace",
        quoted(name),
        quoted(own)
    );
    let mut files = Files::new();
    for field in ["data", "binaryData"] {
        for (key, value) in object.get(field).map_or(&[][..], Node::entries) {
            let failure =
                || format!("{} of the ConfigMap {} is no text", quoted(&**key), quoted(name));
            let value = value.text().with_context(failure)?;
            let text = match field {
                "data" => value.into(),
                _ => text_of_binary(&BASE64_STANDARD.decode(value).with_context(failure)?),
            };
            files.insert(key.to_string(), text);
        }
    }
    maps.0.insert(name.into(), files);
    Ok(())
}
