//! All that the commands need to know of an engine. No field has a default, so that a new engine
//! does not compile until it has said each.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_policy::{Identity, Rule};

use crate::apparmor::Profiles;
use crate::edit::{Root, View};
use crate::shims::Shims;
use crate::{Handler, Request, Wiring};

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
    pub hook_files: fn() -> Vec<(PathBuf, &'static str)>,
    /// What writes these files anew, so that our changes would not last.
    pub regenerated_by: fn(&Root, &Wiring) -> Option<&'static str>,
    /// `None` for an engine that has no NRI.
    pub nri: Option<fn(&Root, &Wiring) -> Result<Nri>>,
    /// Fails unless it answers, with every guard that it is able to show.
    pub confirm: fn(&Wiring) -> Result<()>,
    /// The handlers that it runs with, and that no file of the wiring gave it.
    pub unknown_handlers: fn(&Wiring) -> Vec<String>,

    pub owns: fn(bundle: &Path, &Identity) -> bool,
    /// The program that it called to start the container with this bundle and pid.
    pub runtime_of: fn(&Path, i32) -> Option<PathBuf>,
    /// The real paths of the files in which its containers remember their runtime.
    pub runtime_records: fn(&Root) -> Vec<PathBuf>,
    /// How a container that is older than the install comes to be guarded.
    pub fix_for_older: fn(by_hook: bool) -> &'static str,
    pub hidden_rules: fn(by_hook: bool) -> Vec<HiddenRule>,

    /// Asked only where the kernel has AppArmor enabled.
    pub apparmor: fn(&Root, &Wiring) -> Profiles,
    /// The config that a decision must read, to learn of the mounts that every container gets.
    pub base_spec_config: fn(&Root, &Wiring) -> Option<PathBuf>,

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

/// An engine's NRI settings.
pub struct Nri {
    pub socket: PathBuf,
    /// `None` leaves it to the release.
    pub is_enabled: Option<bool>,
    /// A setting under which the plugin cannot work.
    pub obstacle: Option<&'static str>,
    pub required_plugins: Vec<String>,
    /// The pod annotation that lifts that requirement.
    pub tolerating_annotation: Option<String>,
    pub releases: Releases,
    pub how_to_enable: &'static str,
    pub how_to_require: &'static str,
}

/// The first that has each.
pub struct Releases {
    pub nri: [u32; 2],
    pub nri_by_default: [u32; 2],
    pub required_plugins: [u32; 2],
}

/// One that the guard cannot enforce under this engine.
pub struct HiddenRule {
    pub rule: Rule,
    pub why: &'static str,
    pub fix: &'static str,
}

pub const PROBE_NAMESPACE: &str = "mountwarden-doctor";
pub const PROBE_NAME: &str = "probe";
pub const USE_THE_SHIM: &str = "install without --hook-only, --nri or the chart's nri.enabled";
