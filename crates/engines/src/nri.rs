//! What an engine's config says of NRI.

use anyhow::{Context, Result, bail, ensure};
use mountwarden_policy::Engine;

use crate::daemon::{self, Daemon};
pub use crate::definition::{Nri, Releases};
use crate::edit::Root;
use crate::{Wiring, definition};

pub const PLUGIN_NAME: &str = "mountwarden";
pub const USUAL_SOCKET: &str = "/var/run/nri/nri.sock";

/// What the engine does while the plugin is away.
pub enum WithoutPlugin {
    Refuses,
    /// With the fix.
    StartsUnjudged(String),
}

pub fn of(root: &Root, engine: Engine, wiring: &Wiring) -> Result<Nri> {
    let read = definition(engine).nri;
    read.with_context(|| format!("{engine} has no NRI; install without --nri"))?(root, wiring)
}

fn release(root: &Root, engine: Engine, wiring: &Wiring) -> Option<[u32; 2]> {
    let running = root.is_live.then(|| wiring.daemon()).flatten();
    daemon::release(root, definition(engine).program, running)
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

impl Nri {
    pub fn requires_plugin(&self) -> bool {
        self.required_plugins.iter().any(|name| name == PLUGIN_NAME)
    }

    pub fn check_obstacle(&self, engine: Engine) -> Result<()> {
        self.obstacle.map_or(Ok(()), |key| bail!("{engine} sets {key}, so the plugin cannot work"))
    }

    /// Fails if the plugin could not connect. An engine that runs is asked, and not only its files.
    pub fn check(&self, root: &Root, engine: Engine, wiring: &Wiring) -> Result<()> {
        self.check_obstacle(engine)?;
        let release = release(root, engine, wiring);
        if let Some(old) = release.filter(|release| *release < self.releases.nri) {
            let (old, first) = (dotted(old), dotted(self.releases.nri));
            bail!("{engine} {old} has no NRI, which came in {first}; install without --nri");
        }
        let by_default = release.is_none_or(|release| release >= self.releases.nri_by_default);
        let is_on = match root.is_live.then(|| wiring.daemon()).flatten() {
            Some(daemon) => Daemon::listening_on(&self.socket) == Some(daemon),
            None => self.is_enabled.unwrap_or(by_default),
        };
        ensure!(
            is_on,
            "{engine} does not serve NRI on {}; {} and restart it, or install without --nri",
            self.socket.display(),
            self.how_to_enable
        );
        Ok(())
    }

    pub fn without_plugin(&self, root: &Root, engine: Engine, wiring: &Wiring) -> WithoutPlugin {
        let first = self.releases.required_plugins;
        WithoutPlugin::StartsUnjudged(if release(root, engine, wiring) < Some(first) {
            let first = dotted(first);
            format!(
                "add the shim with mountwarden install, or require the plugin from {engine} {first} on"
            )
        } else if !self.requires_plugin() {
            format!("{}, and restart {engine}", self.how_to_require)
        } else if let Some(key) = &self.tolerating_annotation {
            format!("any pod can opt out with the annotation {key}: remove that setting")
        } else {
            return WithoutPlugin::Refuses;
        })
    }
}
