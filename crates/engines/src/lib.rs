//! All that the commands know of the engines, one module for each. Nothing here writes: an engine
//! reads a [`View`] and returns the changes that it wants.

pub mod apparmor;
mod conmon;
mod containerd;
pub mod cri;
mod cri_o;
pub mod cri_pods;
mod cri_probe;
pub mod daemon;
mod definition;
mod edit;
mod home;
mod ledger;
pub mod nri;
mod podman;
pub mod shims;
pub mod subprocess;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_policy::{Engine, Identity, Keyword};
use serde::{Deserialize, Serialize};

pub use crate::daemon::Daemon;
pub use crate::definition::*;
pub use crate::edit::{Change, Kind, Step, Sysroot, TomlFile, View};
pub use crate::home::{DEFAULT_PREFIX, Home, parse_prefix};
pub use crate::ledger::{Ledger, NriRegistration, Registration, either};
pub use crate::shims::{Runtimes, Shims};

pub fn definition(engine: Engine) -> &'static Definition {
    match engine {
        Engine::Containerd => &containerd::ENGINE,
        Engine::CriO => &cri_o::ENGINE,
        Engine::Podman => &podman::ENGINE,
    }
}

pub fn definitions() -> impl Iterator<Item = &'static Definition> {
    Engine::ALL.iter().copied().map(definition)
}

const DROP_IN_HEADING: &str = "# Written by `mountwarden install`, which overwrites it. `mountwarden uninstall` removes it.\n";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub hook_only: bool,
    /// The engine's main config file, where it is not to be looked for.
    pub config: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nri: bool,
}

impl Request {
    /// The guard of each handler that works as runc does, unless that is the shim.
    fn in_place_of_shim(&self) -> Option<Guard> {
        self.nri.then_some(Guard::Plugin).or(self.hook_only.then_some(Guard::Hook))
    }
}

/// One of an engine's named runtimes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Handler {
    pub name: String,
    /// Its runtime, as the engine's config spelled it.
    pub configured: PathBuf,
    pub guard: Guard,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guard {
    /// The engine calls this in place of the runtime.
    Shim(PathBuf),
    Hook,
    /// The NRI plugin adds the hook.
    Plugin,
    /// Why there is none.
    Missing(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// Where the engine's daemon answers. podman has none.
    pub socket: Option<PathBuf>,
    /// The config files that were read, the main one first.
    pub sources: Vec<PathBuf>,
    /// The default first.
    pub handlers: Vec<Handler>,
    /// In the order in which they may be written.
    pub changes: Vec<Change>,
    /// Restarts an engine that has a supervisor of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_command: Option<String>,
    /// What the admin must know of these changes.
    #[serde(skip)]
    pub warning: Option<&'static str>,
}

pub fn wire(engine: Engine, view: &View, request: &Request, shims: &mut Shims) -> Result<Wiring> {
    let mut wiring = (definition(engine).wire)(view, request, shims)?;
    if request.nri {
        wiring.changes.clear();
    }
    let reasons = Vec::from_iter(wiring.unguarded().map(|(name, why)| format!("{name}: {why}")));
    ensure!(
        reasons.len() < wiring.handlers.len(),
        "{engine} has no handler that mountwarden can guard ({})",
        reasons.join("; ")
    );
    Ok(wiring)
}

impl Wiring {
    /// The process that listens on its socket now.
    pub fn daemon(&self) -> Option<Daemon> {
        Daemon::listening_on(self.socket.as_ref()?)
    }

    /// Those of its sources that can be read, in their order.
    fn files(&self, root: &Sysroot) -> Vec<TomlFile> {
        let parse = |path: &PathBuf| TomlFile::parse(path, &root.read(path).ok()??).ok();
        self.sources.iter().filter_map(parse).collect()
    }

    fn cri_socket(&self) -> Result<&Path> {
        self.socket.as_deref().context("the engine's socket is not known")
    }

    fn cri_status(&self) -> Result<serde_json::Value> {
        cri::status(self.cri_socket()?)
    }

    pub fn guarded(&self) -> impl Iterator<Item = &str> {
        let guarded = self.handlers.iter().filter(|it| !matches!(it.guard, Guard::Missing(_)));
        guarded.map(|handler| handler.name.as_str())
    }

    /// Each handler's name, and why.
    pub fn unguarded(&self) -> impl Iterator<Item = (&str, &str)> {
        self.handlers.iter().filter_map(|handler| match &handler.guard {
            Guard::Missing(why) => Some((handler.name.as_str(), why.as_str())),
            _ => None,
        })
    }

    pub fn shims(&self) -> impl Iterator<Item = &Path> {
        self.handlers.iter().filter_map(|handler| match &handler.guard {
            Guard::Shim(path) => Some(path.as_path()),
            _ => None,
        })
    }
}

/// The engines on the node. Where one that serves a kubelet runs, it is the only one meant.
pub fn detect(root: &Sysroot) -> Vec<Engine> {
    let present = present(root);
    let serves = |&engine: &Engine| {
        root.is_live && usual_sockets(engine).any(|socket| cri::status(socket).is_ok())
    };
    let serving = Vec::from_iter(present.iter().copied().filter(serves));
    if serving.is_empty() { present } else { serving }
}

pub fn usual_sockets(engine: Engine) -> impl Iterator<Item = &'static Path> {
    definition(engine).sockets.iter().map(Path::new)
}

/// A container's engine. No registration reaches those of Docker, ctr or a bare runtime.
pub fn owning(bundle: &Path, identity: &Identity) -> Option<Engine> {
    Engine::ALL.iter().copied().find(|&engine| (definition(engine).owns)(bundle, identity))
}

pub fn present(root: &Sysroot) -> Vec<Engine> {
    let is_present = |&engine: &Engine| {
        let Definition { program, config_paths, .. } = definition(engine);
        root.program(program.as_ref(), &[]).is_some()
            || config_paths.iter().any(|path| root.exists(path))
    };
    Engine::ALL.iter().copied().filter(is_present).collect()
}

/// Whether it works as runc does. Sandboxes and VMs take other options, and hide from a hook.
fn is_runc_like(runtime: &Path) -> bool {
    let name = runtime.file_name().unwrap_or_default().to_string_lossy();
    !["runsc", "kata", "krun", "containerd-shim"].iter().any(|other| name.starts_with(other))
}

fn not_runc_like(what: impl std::fmt::Display) -> Guard {
    Guard::Missing(format!("{what} does not work as runc does"))
}

fn drop_in_change(file: &TomlFile) -> Change {
    Change::drop_in(&file.path, format!("{DROP_IN_HEADING}{}", file.text()))
}

/// The last of `files` that has something at `keys`.
fn last_with<'a>(files: &'a [TomlFile], keys: &[&str]) -> Option<&'a TomlFile> {
    files.iter().rev().find(|file| file.item(keys).is_some())
}

/// The value that wins, where later files override earlier ones key by key.
fn setting<T: serde::de::DeserializeOwned>(files: &[TomlFile], keys: &[&str]) -> Result<Option<T>> {
    last_with(files, keys).map_or(Ok(None), |file| file.read(keys))
}

/// A [`setting`] of text. Engines take an empty one as none.
fn text_setting(files: &[TomlFile], keys: &[&str]) -> Result<Option<String>> {
    Ok(setting::<String>(files, keys)?.filter(|text| !text.is_empty()))
}

/// The keys that any of `files` has in a table.
fn names_in(files: &[TomlFile], table: &[&str]) -> Result<std::collections::BTreeSet<String>> {
    let mut names = std::collections::BTreeSet::new();
    for file in files {
        let entries: Option<serde_json::Map<_, _>> = file.read(table)?;
        names.extend(entries.into_iter().flatten().map(|(name, _)| name));
    }
    Ok(names)
}

/// Fails if a file that the engine reads after our drop-in would override it.
fn ensure_last(files: &[TomlFile], ours: &Path, keys: &[&str]) -> Result<()> {
    let later = last_with(files, keys).filter(|file| {
        ours.parent().is_some_and(|dir| file.path.starts_with(dir)) && file.path.as_path() > ours
    });
    let Some(later) = later.map(|file| file.path.display()) else { return Ok(()) };
    anyhow::bail!("{later} would override {}; give it a name that sorts earlier", ours.display())
}

/// Fails unless the running engine answers, with every guard that it is able to show.
pub fn confirm(engine: Engine, wiring: &Wiring) -> Result<()> {
    (definition(engine).confirm)(wiring)
}

/// Asks for a container that the plugin must refuse. It lets any sandbox start.
fn probe_plugin(wiring: &Wiring, handler: &Handler, cgroup_parent: &str) -> Result<()> {
    let probe =
        || cri_probe::try_host_container(wiring.cri_socket()?, &handler.name, cgroup_parent);
    // A kubelet stops a sandbox that it does not know, and may get there first.
    let is_ours = |error: &anyhow::Error| format!("{error:#}").contains("mountwarden refused");
    let is_answer = |outcome: &Result<()>| outcome.as_ref().err().is_none_or(is_ours);
    std::iter::repeat_with(probe).take(3).find(is_answer).unwrap_or_else(probe)
}

fn cri_health(engine: Engine, wiring: &Wiring) -> Result<String> {
    wiring.cri_status()?;
    Ok(format!("{engine} answers on {}", wiring.cri_socket()?.display()))
}

pub fn none_found() -> String {
    format!("found none of the engines {}", mountwarden_policy::listed(Engine::ALL))
}

/// The files of a bundle that can name a runtime or a hook.
pub fn records_in(bundle: &Path) -> [PathBuf; 3] {
    ["runtime", "options.json", "config.json"].map(|name| bundle.join(name))
}
