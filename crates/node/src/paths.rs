//! Where mountwarden keeps things.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub const CONFIG_DIR: &str = "/etc/mountwarden";
pub const POLICY_DROP_INS: &str = "/etc/mountwarden/policy.d";
pub const NODE_SETTINGS: &str = "/etc/mountwarden/node.toml";

pub const RUN_DIR: &str = "/run/mountwarden";
pub const PODS_DIR: &str = "/run/mountwarden/pods";
pub const FUSE_DIR: &str = "/run/mountwarden/fuse";
pub const COUNTERS: &str = "/run/mountwarden/counters.json";
pub const AGENT_LOCK: &str = "/run/mountwarden/agent.lock";
pub const AGENT_SOCKET: &str = "/run/mountwarden/agent.sock";
pub const CLUSTER_SOCKET: &str = "/run/mountwarden/cluster.sock";
pub const NRI_DIR: &str = "/run/mountwarden/nri";

pub const LIB_DIR: &str = "/var/lib/mountwarden";
pub const LAST_VALID_POLICY: &str = "/var/lib/mountwarden/last-valid-policy";
pub const LAST_VALID_SETTINGS: &str = "/var/lib/mountwarden/last-valid-node.toml";
pub const LEDGER: &str = "/var/lib/mountwarden/installed.json";
pub const CLUSTER_DIR: &str = "/var/lib/mountwarden/cluster";
pub const LOGS_DIR: &str = "/var/lib/mountwarden/logs";

/// Where a container with FUSE sees its own directory below [`FUSE_DIR`].
pub const FUSE_DIR_IN_CONTAINER: &str = "/dev/.mountwarden";
pub const FUSE_SOCKET_NAME: &str = "socket";

pub const CLI: &str = "mountwarden";
pub const SHIM: &str = "mountwarden-shim";
pub const HOOK: &str = "mountwarden-hook";
pub const AGENT: &str = "mountwarden-agent";
pub const FUSERMOUNT: &str = "mountwarden-fusermount";

/// Past every wait that the hook bounds by itself.
pub const HOOK_TIMEOUT_SECONDS: u32 = 60;
/// How the hook tells the NRI plugin a refusal from a failure of its own.
pub const EXIT_REFUSED: u8 = 3;
/// How it tells the plugin that a container needs no `poststop`.
pub const EXIT_NOTHING_TO_UNDO: u8 = 4;

/// One of mountwarden's programs, in the running program's directory.
pub fn sibling(program: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe().context("finding this program's directory")?.with_file_name(program))
}
