//! All that the commands need to know of an engine. No field has a default, so that a new engine
//! does not compile until it has said each.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_policy::{Identity, Rule};

use crate::{Handler, Request, Shims, Sysroot, View, Wiring};

pub struct Definition {
    pub program: &'static str,
    /// Files or directories that show it on a node where its program is not found.
    pub config_paths: &'static [&'static str],
    /// Where its CRI service usually answers. Empty for an engine with no daemon and no pods.
    pub sockets: &'static [&'static str],
    /// The name of a systemd unit that runs it contains one of these.
    pub unit_names: &'static [&'static str],
    /// Whether its containers run in its unit, so that a restart can kill them.
    pub needs_kill_mode: bool,

    /// The changes to its config that put mountwarden in front of each handler.
    pub wire: fn(&View, &Request, &mut Shims) -> Result<Wiring>,
    /// Each file that it reads to find the hook, below the prefix, and the file's text.
    pub hook_files: &'static [(&'static str, &'static str)],
    /// What writes these files anew, so that our changes would not last.
    pub regenerated_by: fn(&Sysroot, &Wiring) -> Option<&'static str>,
    /// `None` for an engine that has no NRI.
    pub nri: Option<&'static NriConfig>,
    /// Fails unless it answers, with every guard that it is able to show.
    pub confirm: fn(&Wiring) -> Result<()>,
    /// The handlers that it runs with, and that no file of the wiring gave it.
    pub unknown_handlers: fn(&Wiring) -> Vec<String>,

    pub owns: fn(bundle: &Path, &Identity) -> bool,
    /// The program that it called to start the container with this bundle and pid.
    pub runtime_of: fn(&Path, i32) -> Option<PathBuf>,
    /// The real paths of the files in which its containers remember their runtime.
    pub runtime_records: fn(&Sysroot) -> Vec<PathBuf>,
    /// How a container that is older than the install comes to be guarded.
    pub fix_for_older: fn(by_hook: bool) -> &'static str,
    pub hidden_rules: fn(by_hook: bool) -> Vec<HiddenRule>,

    /// Asked only where the kernel has AppArmor enabled.
    pub apparmor: fn(&Sysroot, &Wiring) -> Confinement,
    /// Asked only where it has SELinux enabled.
    pub selinux: fn(&Sysroot, &Wiring) -> Confinement,
    /// The config that a decision must read, to learn of the mounts that every container gets.
    pub base_spec_config: fn(&Sysroot, &Wiring) -> Option<PathBuf>,

    /// A line that says that it works.
    pub health: fn(&Wiring) -> Result<String>,
    /// Asks it for a container in the host's PID namespace. `None` where that would need an image
    /// or pass the guard by, so that the guard must be called directly.
    pub probe: fn(&Wiring, &Handler) -> Option<Result<()>>,
    /// The annotation in which it tells an NRI plugin a container's root, if that is evidence.
    pub root_annotation: Option<&'static str>,
    /// The annotations of the probe's sandbox, for when the guard is called directly.
    pub probe_annotations: &'static [(&'static str, &'static str)],
}

impl Definition {
    pub fn runs_pods(&self) -> bool {
        !self.sockets.is_empty()
    }
}

/// How an engine's config spells NRI's settings, and the first release that has each feature.
pub struct NriConfig {
    pub table: &'static [&'static str],
    pub socket: &'static str,
    /// The key that turns NRI on, and the value that does.
    pub switch: (&'static str, bool),
    pub disable_connections: &'static str,
    pub enable_validator: &'static str,
    /// Comes before NRI's own name for each of the validator's other keys.
    pub validator_prefix: &'static str,
    pub since: [u32; 2],
    pub by_default_since: [u32; 2],
    pub required_plugins_since: [u32; 2],
}

/// Whether an engine gives a profile, or a label, to each container that does not ask for none. If
/// not, why.
pub enum Confinement {
    Always,
    NotAlways(String),
    Unknown(String),
}

/// A rule that the guard cannot enforce under this engine.
pub struct HiddenRule {
    pub rule: Rule,
    pub why: &'static str,
    pub fix: &'static str,
}

pub const PROBE_NAMESPACE: &str = "mountwarden-doctor";
pub const PROBE_NAME: &str = "probe";
pub const USE_THE_SHIM: &str = "install without --hook-only, --nri or the chart's nri.enabled";
