//! The shim's note of what it judged, by which the hook and `scan` tell what a runtime behind the
//! shim has added since.
//!
//! It travels in the environment of our `poststop` hook. Only root can give a spec a hook, and a
//! runtime that rewrites the spec keeps it. Containers outlive upgrades, so its format is fixed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::clean;
use crate::spec::{DeviceNumber, DeviceRule, Spec};

const VARIABLE: &str = "MOUNTWARDEN_JUDGED=";
/// The kernel runs no program with a variable of 128 KiB, and the hook must run.
const MAX_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct ShimNote {
    /// Mounts go by destination alone, so one whose source was rewritten is not taken for new.
    mounts: BTreeSet<PathBuf>,
    /// As `c 195:0`, with `*` for any number, or as `net eth1`.
    devices: BTreeSet<String>,
}

impl ShimNote {
    pub fn of(spec: &Spec) -> Self {
        let nodes = spec.linux.devices.iter().map(|device| name_of(device.number()));
        let rules = spec.linux.resources.devices.iter().filter(|rule| rule.allow);
        let interfaces = spec.linux.net_devices.keys().map(|name| name_of_interface(name));
        Self {
            mounts: spec.mounts.iter().map(|mount| clean(&mount.destination)).collect(),
            devices: nodes.chain(rules.map(name_of_rule)).chain(interfaces).collect(),
        }
    }

    /// The note as an environment variable. `None` if it is too long.
    /// Then all that a runtime adds is judged like the rest.
    pub fn to_variable(&self) -> Option<String> {
        let json = serde_json::to_string(self).ok().filter(|json| json.len() <= MAX_BYTES)?;
        Some(format!("{VARIABLE}{json}"))
    }

    /// The note that a shim has left in the spec, if any.
    pub(crate) fn left_in(spec: &Spec) -> Result<Option<Self>, String> {
        let mut variables = spec.hooks.poststop.iter().flat_map(|hook| &hook.env);
        let Some(json) = variables.find_map(|variable| variable.strip_prefix(VARIABLE)) else {
            return Ok(None);
        };
        let unread =
            |cause: &dyn std::fmt::Display| format!("the shim's note in the spec: {cause}");
        let judged: Self = serde_json::from_str(json).map_err(|error| unread(&error))?;
        // A mount that was moved would pass for a new one.
        if !judged.mounts.is_subset(&Self::of(spec).mounts) {
            return Err(unread(&"the runtime has moved or removed a mount that was judged"));
        }
        Ok(Some(judged))
    }

    pub(crate) fn lacks_mount(&self, destination: &Path) -> bool {
        !self.mounts.contains(destination)
    }

    pub(crate) fn lacks_device(&self, number: DeviceNumber) -> bool {
        !self.devices.contains(&name_of(number))
    }

    pub(crate) fn lacks_interface(&self, name: &str) -> bool {
        !self.devices.contains(&name_of_interface(name))
    }

    pub(crate) fn lacks_rule(&self, rule: &DeviceRule) -> bool {
        !self.devices.contains(&name_of_rule(rule))
    }
}

fn name_of(DeviceNumber { block, major, minor }: DeviceNumber) -> String {
    format!("{} {major}:{minor}", if block { "b" } else { "c" })
}

fn name_of_interface(name: &str) -> String {
    format!("net {name}")
}

fn name_of_rule(rule: &DeviceRule) -> String {
    let [major, minor] = [rule.major, rule.minor]
        .map(|number| number.filter(|&n| n >= 0).map_or("*".into(), |n| n.to_string()));
    format!("{} {major}:{minor}", if rule.kind.is_empty() { "a" } else { &rule.kind })
}
