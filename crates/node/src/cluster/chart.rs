//! The Helm chart's files on a node, and what `mountwarden-kube` and `mountwarden chart` tell each
//! other. Both come in one image, so these types have no version.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::paths::POLICY_DROP_INS;

/// Holds the mode, and the grant for the chart's own pod.
pub const MAIN_FILE: &str = "chart.toml";

/// Whether the chart has given this node a policy.
pub fn is_on_node() -> bool {
    Path::new(POLICY_DROP_INS).join(MAIN_FILE).exists()
}

/// Where a file in `policy.d` comes from.
#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    Main,
    /// The name under the chart's value `policy`.
    Value(&'a str),
    /// A team's ConfigMap.
    ConfigMap(&'a str),
    Node,
}

impl<'a> Owner<'a> {
    pub fn of(path: &'a str) -> Self {
        let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
        match name.strip_prefix("chart-").and_then(|rest| rest.strip_suffix(".toml")) {
            _ if name == MAIN_FILE => Self::Main,
            None => Self::Node,
            Some(stem) => {
                stem.split_once('@').map_or(Self::Value(stem), |it| Self::ConfigMap(it.0))
            }
        }
    }
}

/// Every key is a policy file, so that none is passed over in silence. No name of a value, a
/// ConfigMap or a key has an `@`, so no two files can get one name.
pub fn file_of_config_map(name: &str, key: &str) -> String {
    format!("chart-{name}@{key}{}", if key.ends_with(".toml") { "" } else { "@.toml" })
}

/// The policy that the cluster has for a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// By their names in `policy.d`.
    pub files: BTreeMap<String, String>,
    pub force: bool,
    /// The teams' ConfigMaps could not be read, so their files stay as the node has them.
    pub lacks_teams: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    pub metrics: String,
}

/// The `status` of a NodeGuard.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub release: String,
    pub mode: String,
    pub policy: String,
    pub guarded: bool,
    pub holding: bool,
    /// How many handlers and pods stay unguarded.
    pub gaps: usize,
    pub reason: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_tells_whose_it_is() {
        let teams = file_of_config_map("team.a", "mesh");
        for (path, owner) in [
            ("/etc/mountwarden/policy.d/chart.toml", Owner::Main),
            ("chart-apps.toml", Owner::Value("apps")),
            (&teams, Owner::ConfigMap("team.a")),
            ("charter.toml", Owner::Node),
            ("chart-apps.toml.bak", Owner::Node),
        ] {
            assert_eq!(Owner::of(path), owner);
        }
    }
}
