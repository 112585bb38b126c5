//! What each engine's config must say for its containers to pass through mountwarden. Nothing here
//! writes: each engine reads a [`View`] and returns the changes that it wants.

pub mod base_spec;
mod containerd;
pub mod cri;
mod cri_o;
pub mod cri_pods;
pub mod daemon;
mod podman;
pub mod shims;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mountwarden_policy::{Engine, Identity, Keyword};
use serde::{Deserialize, Serialize};
use shims::Shims;

use crate::edit::{Change, Kind, Root, TomlFile, View};

/// Engines name only what is in here, so that removing a package takes nothing from under them.
pub const HOME: &str = "/opt/mountwarden";
pub const BIN: &str = "/opt/mountwarden/bin";

const DROP_IN_HEADING: &str = "# Written by `mountwarden install`, which overwrites it. `mountwarden uninstall` removes it.\n";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub hook_only: bool,
    /// The engine's main config file, where it is not to be looked for.
    pub config: Option<PathBuf>,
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
    /// Why there is none.
    Missing(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// Where the engine's daemon answers. podman has none.
    pub socket: Option<PathBuf>,
    /// The config files that were read, the main one first.
    pub sources: Vec<PathBuf>,
    pub handlers: Vec<Handler>,
    /// In the order in which they may be written.
    pub changes: Vec<Change>,
}

pub fn wire(engine: Engine, view: &View, request: &Request, shims: &mut Shims) -> Result<Wiring> {
    let wiring = match engine {
        Engine::Containerd => containerd::wire(view, request, shims),
        Engine::CriO => cri_o::wire(view, request, shims),
        Engine::Podman => podman::wire(view, request, shims),
    }?;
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
    pub fn daemon(&self) -> Option<daemon::Daemon> {
        daemon::Daemon::listening_on(self.socket.as_ref()?)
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
pub fn detect(root: &Root) -> Vec<Engine> {
    let present = present(root);
    let serves = |&engine: &Engine| {
        root.is_live && usual_sockets(engine).any(|socket| cri::status(socket).is_ok())
    };
    let serving = Vec::from_iter(present.iter().copied().filter(serves));
    if serving.is_empty() { present } else { serving }
}

pub fn usual_sockets(engine: Engine) -> impl Iterator<Item = &'static Path> {
    let sockets: &[&str] = match engine {
        Engine::Containerd => &containerd::SOCKETS,
        Engine::CriO => &[cri_o::SOCKET],
        Engine::Podman => &[],
    };
    sockets.iter().map(Path::new)
}

/// `None` for the containers of Docker, ctr or a bare runtime, which no registration reaches.
pub fn owning(bundle: &Path, identity: &Identity) -> Option<Engine> {
    match (bundle.ends_with("userdata"), identity) {
        (true, Identity::Pod(_)) => Some(Engine::CriO),
        (true, _) => Some(Engine::Podman),
        (false, Identity::Standalone) => None,
        (false, _) => Some(Engine::Containerd),
    }
}

pub fn present(root: &Root) -> Vec<Engine> {
    let is_present = |engine: &Engine| {
        let (program, signs): (_, &[&str]) = match engine {
            Engine::Containerd => ("containerd", &containerd::SIGNS),
            Engine::CriO => ("crio", &[cri_o::CONFIG, cri_o::DROP_INS]),
            Engine::Podman => ("podman", &[]),
        };
        root.program(program.as_ref(), &[]).is_some() || signs.iter().any(|sign| root.exists(sign))
    };
    Engine::ALL.iter().copied().filter(is_present).collect()
}

/// CRI-O and podman share their default hooks directories, so each gets one of its own.
pub fn hooks_dir(engine: Engine) -> String {
    format!("{HOME}/hooks.d/{engine}")
}

/// Sandboxes and virtual machines take other options, and a hook cannot see into them.
fn is_runc_like(runtime: &Path) -> bool {
    let name = runtime.file_name().unwrap_or_default().to_string_lossy();
    !["runsc", "kata", "krun", "containerd-shim"].iter().any(|other| name.starts_with(other))
}

fn not_runc_like(what: impl std::fmt::Display) -> Guard {
    Guard::Missing(format!("{what} does not work as runc does"))
}

fn new_drop_in(path: impl AsRef<Path>) -> Result<TomlFile> {
    TomlFile::parse(path.as_ref(), "")
}

fn drop_in_change(file: &TomlFile) -> Change {
    let after = format!("{DROP_IN_HEADING}{}", file.text());
    Change { path: file.path.clone(), kind: Kind::DropIn, before: None, after }
}

/// The last of `files` that has something at `keys`.
fn last_with<'a>(files: &'a [TomlFile], keys: &[&str]) -> Option<&'a TomlFile> {
    files.iter().rev().find(|file| file.item(keys).is_some())
}

/// The value that wins, where later files override earlier ones key by key.
fn setting<T: serde::de::DeserializeOwned>(files: &[TomlFile], keys: &[&str]) -> Result<Option<T>> {
    last_with(files, keys).map_or(Ok(None), |file| file.read(keys))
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
    later.map_or(Ok(()), |file| {
        anyhow::bail!(
            "{} would override {}; give it a name that sorts earlier",
            file.path.display(),
            ours.display()
        )
    })
}

/// Fails unless the running engine answers, with every guard that it is able to show.
pub fn confirm(engine: Engine, wiring: &Wiring) -> Result<()> {
    let Some(socket) = &wiring.socket else { return podman::confirm(wiring) };
    let status = cri::status(socket)?;
    let lacks =
        |handler: &&Handler| engine == Engine::Containerd && !containerd::shows(&status, handler);
    let names = Vec::from_iter(wiring.handlers.iter().filter(lacks).map(|handler| &*handler.name));
    ensure!(
        names.is_empty(),
        "the running {engine} does not call mountwarden for {}",
        names.join(", ")
    );
    Ok(())
}

/// The handlers that a running containerd has, and that no file of `wiring` gave it.
pub fn unknown_handlers(wiring: &Wiring) -> Vec<String> {
    let status =
        wiring.socket.as_ref().and_then(|socket| cri::status(socket).ok()).unwrap_or_default();
    let names = status["containerd"]["runtimes"].as_object().into_iter().flat_map(|all| all.keys());
    names.filter(|name| wiring.handlers.iter().all(|known| known.name != **name)).cloned().collect()
}
