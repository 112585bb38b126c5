//! Finds what may still call the programs in `/opt/mountwarden`. It errs toward finding something.

use std::path::{Path, PathBuf};

use mountwarden_linux::files::children;

use super::ledger::Ledger;
use crate::edit::{Root, View};
use crate::engines::daemon::Daemon;
use crate::engines::shims::Shims;
use crate::engines::{self, HOME, Request};
use crate::running::{self, CONTAINERD_BUNDLES};

/// podman's databases, where a container names its runtime by path if it was given one.
const PODMAN_STATE: [&str; 2] =
    ["/var/lib/containers/storage/libpod/bolt_state.db", "/var/lib/containers/storage/db.sql"];

fn names_us(real: &Path) -> bool {
    let mention = format!("{HOME}/");
    std::fs::read(real).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&mention))
}

/// The engines' config files that name us by someone else's doing.
pub fn configs(root: &Root, ledger: &Ledger) -> Vec<PathBuf> {
    let mentions = |engine| {
        let view = View::without(root, ledger.changes_of(engine)).ok()?;
        let known = ledger.engines.get(&engine);
        let request = known.map_or_else(Request::default, |known| known.request.clone());
        let mut shims = Shims::new(root, &Default::default(), &[]);
        let mut paths = engines::wire(engine, &view, &request, &mut shims).ok()?.sources;
        paths.retain(|path| view.read(path).ok().flatten().is_some_and(|text| text.contains(HOME)));
        Some(paths)
    };
    engines::present(root).into_iter().filter_map(mentions).flatten().collect()
}

pub fn has_containers(root: &Root) -> bool {
    let tasks = CONTAINERD_BUNDLES.iter().map(|dir| root.real(dir));
    let mut bundles = Vec::from_iter(tasks.flat_map(children).flat_map(children));
    let mut files = Vec::from_iter(PODMAN_STATE.map(|path| root.real(path)));
    if root.is_live {
        bundles.extend(running::containers().into_iter().flatten().map(|found| found.bundle));
        // A name in /proc is cut to 15 characters.
        bundles.extend(Daemon::named("containerd-shim").into_iter().map(|shim| shim.path("cwd")));
        files.extend(Daemon::named("conmon").into_iter().map(|conmon| conmon.path("cmdline")));
    }
    for bundle in bundles {
        files.extend(["runtime", "options.json", "config.json"].map(|name| bundle.join(name)));
    }
    files.iter().any(|file| names_us(file))
}
