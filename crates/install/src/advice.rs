//! How to change something on this node. Under the Helm chart, an edit by hand does not last.

use mountwarden_node::cluster::chart::{self, Owner};
use mountwarden_node::paths::NODE_SETTINGS;
use mountwarden_policy::{Mode, Sourced};

const RESTART_POD: &str = "delete the chart's pod on this node, so that it installs again";

pub fn either(under_chart: impl Into<String>, otherwise: impl Into<String>) -> String {
    if chart::is_on_node() { under_chart.into() } else { otherwise.into() }
}

/// How to mend what an install would mend.
pub fn install(command: impl Into<String>) -> String {
    either(RESTART_POD, command)
}

/// Where a key of `node.toml` is set.
pub fn setting(key: &str) -> String {
    either(format!("the chart's value node.{key}"), format!("{key} in {NODE_SETTINGS}"))
}

/// The next step toward enforcing. `None` for a node that enforces already.
pub fn toward_enforcing(Sourced { value, origin }: &Sourced<Mode>) -> Option<String> {
    let (next, later) = match value {
        Mode::Observe => (Mode::Audit, ", and later enforce"),
        Mode::Audit => (Mode::Enforce, ""),
        Mode::Enforce => return None,
    };
    let place = match Owner::of(&origin.file) {
        Owner::Main => return Some(format!("set the chart's value mode={next}{later}")),
        Owner::Value(name) => format!("in the chart's value policy.{name}"),
        Owner::ConfigMap(name) => format!("in the ConfigMap {name}"),
        Owner::Node => format!("at {origin}"),
    };
    Some(format!("set mode = \"{next}\" {place}{later}"))
}
