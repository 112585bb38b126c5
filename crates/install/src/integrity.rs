//! Whether the programs that a container's start and stop go through are there, and whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_engines::{Guard, Ledger, Sysroot, shims};
use mountwarden_node::paths::{NODE_SETTINGS, SHIM};
use mountwarden_policy::Settings;

use crate::advice;
use crate::programs::PROGRAMS;

/// One of ours in the prefix, or a link to the shim.
pub struct Program {
    pub name: String,
    pub fault: Option<&'static str>,
}

/// Each with its fault, if any. None where mountwarden is not installed.
pub fn programs(root: &Sysroot, ledger: &Ledger) -> Vec<Program> {
    if !ledger.is_installed() {
        return Vec::new();
    }
    let own = PROGRAMS.map(|name| {
        let path = root.home.program(name);
        let fault = match (root.real(&path).and_then(std::fs::read), ledger.checksums.get(name)) {
            (Err(_), _) => Some("is missing"),
            _ if !root.has_program(&path) => Some("cannot be run"),
            (Ok(bytes), Some(&sum)) if crc32fast::hash(&bytes) != sum => {
                Some("is not as install wrote it")
            }
            (Ok(bytes), _) => bytes.is_empty().then_some("is empty"),
        };
        Program { name: name.into(), fault }
    });
    let shim = root.home.program(SHIM);
    let links = ledger.engines.values().flat_map(|known| known.wiring.shims());
    let links = BTreeSet::from_iter(
        links.filter(|&path| path.starts_with(root.home.bin()) && path != shim),
    );
    let links = links.into_iter().map(|path| Program {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        fault: (!root.is_same(path, &shim)).then_some("does not lead to the shim"),
    });
    own.into_iter().chain(links).collect()
}

/// What a name of the shim stands for, by `node.toml` or by a pass-through link.
pub struct Runtime {
    pub shim: PathBuf,
    pub path: PathBuf,
    pub is_there: bool,
    /// Whether an engine's default handler calls it.
    pub is_default: bool,
}

pub fn runtimes(root: &Sysroot, ledger: &Ledger, settings: &Settings) -> Vec<Runtime> {
    let defaults = || ledger.engines.values().filter_map(|known| known.wiring.handlers.first());
    let runtime = |(name, path): (String, PathBuf)| {
        let shim = shims::path_of(root, &name);
        let is_default = defaults().any(|it| it.guard == Guard::Shim(shim.clone()));
        Runtime { is_there: root.has_program(&path), shim, path, is_default }
    };
    shims::recorded(root, settings).into_iter().map(runtime).collect()
}

impl Runtime {
    pub fn fault(&self) -> String {
        format!("{}, the runtime behind {}, is missing", self.path.display(), self.shim.display())
    }

    pub fn fix(&self, root: &Sysroot) -> String {
        let name = Path::new(self.path.file_name().unwrap_or_default());
        let is_pass_through = root.link_target(&self.shim).as_ref() == Some(&self.path);
        match (root.program(name, &[]), is_pass_through) {
            (Some(_), false) => advice::install("mountwarden install --upgrade"),
            (Some(_), true) => "run mountwarden uninstall again".into(),
            (None, false) => {
                let place = advice::either("the chart's values under node", NODE_SETTINGS);
                format!("install {}, or correct {place}", name.display())
            }
            (None, true) => format!("install {}, or point that link at it", name.display()),
        }
    }
}
