//! The Helm chart's files on a node, and what `mountwarden-kube` and `mountwarden chart` tell each
//! other. Both come in one image, so these types have no version.

use std::path::Path;

pub use mountwarden_sources::chart::*;
use serde::{Deserialize, Serialize};

use crate::paths::POLICY_DROP_INS;

/// Whether the chart has given this node a policy.
pub fn is_on_node() -> bool {
    Path::new(POLICY_DROP_INS).join(MAIN_FILE).exists()
}

/// What a node that is to have only the shim needs of the NRI plugin.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PluginNeed {
    Absent,
    Needed,
    Spare,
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
    pub trial: bool,
    /// How many containers it is refusing.
    pub refusing: usize,
    pub reason: String,
}
