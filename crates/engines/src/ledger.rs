//! What `install` has changed. It is written before each change, so that whenever a run is killed,
//! the next one knows how to finish or undo it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use mountwarden_linux::Process;
use mountwarden_node::paths::LEDGER as PATH;
use mountwarden_node::stored::{self, Damaged};
use mountwarden_policy::{Engine, Settings};
use serde::{Deserialize, Serialize};

use crate::{Change, Home, Request, Shims, Step, Sysroot, View, Wiring};

const FORMAT: u32 = 1;
const CURE: &str = "remove it, and restore the engine's config by hand";

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    format: u32,
    /// Those whose config names the shim or the hook.
    pub engines: BTreeMap<Engine, Registration>,
    /// It comes and goes by itself, whether or not its engine is also in `engines`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<NriRegistration>,
    #[serde(default, skip_serializing_if = "Home::is_default")]
    pub home: Home,
    /// To the files that all engines share: `node.toml`, a first policy and the units.
    pub shared: Vec<Change>,
    pub made_dirs: BTreeSet<PathBuf>,
    /// Daemons that still run with a config from which we have since been removed.
    pub not_restarted: Vec<Process>,
    /// Of each program as it was written. An earlier release recorded none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<String, u32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Registration {
    pub request: Request,
    pub wiring: Wiring,
    pub restart_command: Option<String>,
    /// The daemon that ran when the files changed, and so has not read them.
    pub outdated: Option<Process>,
    /// Set until the engine has come back with the files as they are.
    pub unfinished: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NriRegistration {
    pub engine: Engine,
    pub registration: Registration,
}

impl Registration {
    /// What another install would make of the engine's files as they are now.
    pub fn rewire(&self, root: &Sysroot, engine: Engine, settings: &Settings) -> Result<Wiring> {
        let view = View::without(root, &self.wiring.changes)?;
        let mut shims = Shims::new(root, settings, &self.wiring.handlers);
        crate::wire(engine, &view, &self.request, &mut shims)
    }
}

impl Ledger {
    pub fn read(root: &Sysroot) -> Result<Self> {
        let ledger = match root.load(PATH) {
            Err(error) if error.is::<Damaged>() => {
                if root.is_live {
                    stored::log_damage(PATH.as_ref(), CURE);
                }
                bail!("{PATH} is damaged; {CURE}");
            }
            read => read?.unwrap_or_else(|| Self { format: FORMAT, ..Self::default() }),
        };
        ensure!(ledger.format == FORMAT, "{PATH} is from a later release; use that release");
        Ok(ledger)
    }

    /// Writes it for root alone: an engine's config can hold a registry's password.
    pub fn save(&self, root: &Sysroot) -> Result<()> {
        root.store(PATH, self)
    }

    pub fn is_installed(&self) -> bool {
        self.registrations().next().is_some()
    }

    /// Every registration, the plugin's first.
    pub fn registrations(&self) -> impl Iterator<Item = (Engine, &Registration)> {
        let plugin = self.plugin.iter().map(|plugin| (plugin.engine, &plugin.registration));
        plugin.chain(self.engines.iter().map(|(&engine, known)| (engine, known)))
    }

    /// Where the registered engines answer.
    pub fn sockets(&self) -> impl Iterator<Item = (Engine, &Path)> {
        self.registrations().filter_map(|(it, known)| Some((it, known.wiring.socket.as_deref()?)))
    }

    pub fn registered(&self) -> BTreeSet<Engine> {
        self.registrations().map(|(engine, _)| engine).collect()
    }

    pub fn changes_of(&self, engine: Engine) -> &[Change] {
        self.engines.get(&engine).map_or(&[], |registration| &registration.wiring.changes)
    }

    pub fn awaits_restart(&self) -> bool {
        self.not_restarted.iter().any(|daemon| daemon.is_running())
    }

    /// What a later uninstall needs to know, to remove a pass-through.
    pub fn without_shared(&self) -> Self {
        let (made_dirs, not_restarted) = (self.made_dirs.clone(), self.not_restarted.clone());
        let home = self.home.clone();
        Self { format: FORMAT, made_dirs, not_restarted, home, ..Self::default() }
    }

    /// Notes the directories that these steps, and the ledger itself, will make.
    pub fn note_dirs<'a>(&mut self, root: &Sysroot, steps: impl IntoIterator<Item = &'a Step>) {
        let paths = steps.into_iter().map(Step::path).chain([Path::new(PATH)]);
        let dirs = paths.flat_map(|path| path.ancestors().skip(1));
        self.made_dirs.extend(dirs.filter(|dir| !root.exists(dir)).map(Path::to_owned));
    }
}

/// Both lists as one: while a run is under way, a file may hold what either says.
pub fn either(old: &[Change], new: &[Change]) -> Vec<Change> {
    old.iter().filter(|change| !new.contains(change)).chain(new).cloned().collect()
}
