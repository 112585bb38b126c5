//! What an engine's config says of NRI.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mountwarden_policy::Engine;
use toml_edit::Key;

use crate::{Daemon, NriConfig, Sysroot, Wiring, daemon, definition, setting, text_setting};

pub const PLUGIN_NAME: &str = "mountwarden";
const USUAL_SOCKET: &str = "/var/run/nri/nri.sock";

/// An engine's NRI settings, as its files have them.
pub struct Nri {
    engine: Engine,
    pub config: &'static NriConfig,
    pub socket: PathBuf,
    /// `None` leaves it to the release.
    is_enabled: Option<bool>,
    /// Why the plugin cannot work, under these settings.
    pub obstacle: Option<String>,
    pub requires_plugin: bool,
    /// The pod annotation that lifts that requirement.
    tolerating_annotation: Option<String>,
}

/// What the engine does while the plugin is away.
pub enum WithoutPlugin {
    Refuses,
    /// With the fix.
    StartsUnjudged(String),
}

pub fn of(root: &Sysroot, engine: Engine, wiring: &Wiring) -> Result<Nri> {
    let config = definition(engine).nri;
    let config = config.with_context(|| format!("{engine} has no NRI; install without --nri"))?;
    let [no_hooks, required, tolerating] =
        ["reject_oci_hook_adjustment", "required_plugins", "tolerate_missing_plugins_annotation"]
            .map(|name| format!("{}{name}", config.validator_prefix));
    let (files, (switch, on)) = (wiring.files(root), config.switch);
    let key = |name| [config.table, &[name]].concat();
    let of_validator = |name| [config.table, &["default_validator", name]].concat();
    let is_set = |keys: Vec<&str>| anyhow::Ok(setting(&files, &keys)? == Some(true));
    let validates = is_set(of_validator(config.enable_validator))?;
    let required: Vec<String> = setting(&files, &of_validator(&required))?.unwrap_or_default();
    let obstacle = (is_set(key(config.disable_connections))?.then_some(config.disable_connections))
        .or((validates && is_set(of_validator(&no_hooks))?).then_some(&no_hooks));
    Ok(Nri {
        engine,
        config,
        socket: text_setting(&files, &key(config.socket))?.unwrap_or(USUAL_SOCKET.into()).into(),
        is_enabled: setting(&files, &key(switch))?.map(|value: bool| value == on),
        obstacle: obstacle.map(|key| format!("{engine} sets {key}, so the plugin cannot work")),
        requires_plugin: validates && required.iter().any(|name| name == PLUGIN_NAME),
        tolerating_annotation: text_setting(&files, &of_validator(&tolerating))?,
    })
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

impl Nri {
    fn release(&self, root: &Sysroot, wiring: &Wiring) -> Option<[u32; 2]> {
        let running = root.is_live.then(|| wiring.daemon()).flatten();
        daemon::release(root, definition(self.engine).program, running)
    }

    /// The table's name, as its header spells it.
    fn table(&self) -> String {
        Vec::from_iter(self.config.table.iter().map(|name| Key::new(*name).to_string())).join(".")
    }

    /// Fails if the plugin could not connect. An engine that runs is asked, and not only its files.
    pub fn check(&self, root: &Sysroot, wiring: &Wiring) -> Result<()> {
        self.obstacle.as_ref().map_or(Ok(()), |why| Err(anyhow!("{why}")))?;
        let (engine, (key, on), release) =
            (self.engine, self.config.switch, self.release(root, wiring));
        if let Some(old) = release.filter(|release| *release < self.config.since) {
            let (old, first) = (dotted(old), dotted(self.config.since));
            bail!("{engine} {old} has no NRI, which came in {first}; install without --nri");
        }
        let by_default = release.is_none_or(|release| release >= self.config.by_default_since);
        let is_on = match root.is_live.then(|| wiring.daemon()).flatten() {
            Some(daemon) => Daemon::listening_on(&self.socket) == Some(daemon),
            None => self.is_enabled.unwrap_or(by_default),
        };
        ensure!(
            is_on,
            "{engine} does not serve NRI on {}; set {key} = {on} under [{}] and restart it, or \
             install without --nri",
            self.socket.display(),
            self.table()
        );
        Ok(())
    }

    pub fn without_plugin(&self, root: &Sysroot, wiring: &Wiring) -> WithoutPlugin {
        let (engine, first) = (self.engine, self.config.required_plugins_since);
        WithoutPlugin::StartsUnjudged(if self.release(root, wiring) < Some(first) {
            let first = dotted(first);
            format!(
                "add the shim with mountwarden install, or require the plugin from {engine} {first} on"
            )
        } else if !self.requires_plugin {
            let NriConfig { enable_validator, validator_prefix, .. } = self.config;
            format!(
                "under [{}.default_validator], set {enable_validator} = true and \
                 {validator_prefix}required_plugins = [\"{PLUGIN_NAME}\"], and restart {engine}",
                self.table()
            )
        } else if let Some(key) = &self.tolerating_annotation {
            format!("any pod can opt out with the annotation {key}: remove that setting")
        } else {
            return WithoutPlugin::Refuses;
        })
    }
}
