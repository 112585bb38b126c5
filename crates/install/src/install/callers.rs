//! Finds what may still call the installed programs. It errs toward finding something.

use std::path::PathBuf;

use mountwarden_engines::{self as engines, Ledger, Request, Shims, Sysroot, View, cri_pods};
use mountwarden_policy::{Engine, Keyword};
use mountwarden_scan::running;

/// The engines' config files that name us by someone else's doing.
pub fn configs(root: &Sysroot, ledger: &Ledger) -> Vec<PathBuf> {
    let mentions = |engine| {
        let view = View::without(root, ledger.changes_of(engine)).ok()?;
        let known = ledger.engines.get(&engine);
        let request = known.map_or_else(Request::default, |known| known.request.clone());
        let mut shims = Shims::new(root, &Default::default(), &[]);
        let mut paths = engines::wire(engine, &view, &request, &mut shims).ok()?.sources;
        paths.retain(|path| {
            view.read(path).ok().flatten().is_some_and(|it| root.home.is_named_in(&it))
        });
        Some(paths)
    };
    engines::present(root).into_iter().filter_map(mentions).flatten().collect()
}

/// Where an engine may answer.
pub fn sockets(ledger: &Ledger) -> Vec<PathBuf> {
    let usual = Engine::ALL.iter().flat_map(|&engine| engines::usual_sockets(engine));
    ledger.sockets().map(|(_, socket)| socket.into()).chain(usual.map(Into::into)).collect()
}

pub fn has_containers(root: &Sysroot, sockets: &[PathBuf]) -> bool {
    // These come first, since one that starts meanwhile then has a bundle.
    let mut waiting =
        sockets.iter().filter(|_| root.is_live).flat_map(|it| cri_pods::waiting_specs(it));
    if waiting.any(|spec| root.home.is_named_in(spec.get())) {
        return true;
    }
    let mut files =
        Vec::from_iter(engines::definitions().flat_map(|it| (it.runtime_records)(root)));
    if root.is_live {
        let running = running::containers().into_iter().flatten();
        files.extend(running.flat_map(|found| engines::records_in(&found.bundle)));
    }
    let names_us = |bytes: Vec<u8>| root.home.is_named_in(&String::from_utf8_lossy(&bytes));
    files.iter().any(|file| std::fs::read(file).is_ok_and(names_us))
}
