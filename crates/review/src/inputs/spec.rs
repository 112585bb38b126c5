//! A container's spec, from a file.

use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_policy::spec::parse_json;
use mountwarden_policy::{Container, Decision, Engine, Policy, Settings, decide};
use mountwarden_sources::bundle::{Bundle, unreadable};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::machine::Machine;

pub struct Spec {
    pub bundle: Bundle,
    id: Option<String>,
}

impl Spec {
    pub fn parse(
        config: &Path,
        json: Vec<u8>,
        engine: Option<Engine>,
        settings: &Settings,
    ) -> Result<Self> {
        let dir = std::path::absolute(config)?.parent().unwrap_or("/".as_ref()).to_owned();
        let (json, id) = unwrap_inspection(json).with_context(|| unreadable(config))?;
        Ok(Self { bundle: Bundle::parse(dir, config.into(), json, engine, settings)?, id })
    }

    pub fn judge(&self, machine: &dyn Machine, policy: &Policy, settings: &Settings) -> Decision {
        let facts = machine.facts();
        let id = self.id.as_deref().or_else(|| id_in_path(&self.bundle.dir));
        decide(&Container::new(self.bundle.request(id), settings, &*facts), policy)
    }
}

/// The spec and the id in the output of `crictl inspect` or `inspectp`. Other input stays as it is.
fn unwrap_inspection(json: Vec<u8>) -> Result<(Vec<u8>, Option<String>)> {
    #[derive(Deserialize)]
    struct Inspection {
        root: Option<IgnoredAny>,
        status: Option<Status>,
        info: Option<Info>,
    }
    #[derive(Deserialize)]
    struct Status {
        id: Option<String>,
    }
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "runtimeSpec")]
        spec: Option<Box<RawValue>>,
    }
    match parse_json(&json) {
        Ok(Inspection { root: None, status, info }) if status.is_some() || info.is_some() => {
            let spec = info.and_then(|info| info.spec).context(
                "it is crictl's output, but has no info.runtimeSpec; run crictl inspect without -q",
            )?;
            Ok((spec.get().into(), status.and_then(|status| status.id)))
        }
        _ => Ok((json, None)),
    }
}

/// The container's id. Engines name a bundle for its container.
fn id_in_path(bundle: &Path) -> Option<&str> {
    let mut names = bundle.iter().rev().take(2).filter_map(|name| name.to_str());
    names.find(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
