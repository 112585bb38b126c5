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

/// The specs that name us, of containers that have yet to start.
pub fn waiting(root: &Sysroot, sockets: &[PathBuf]) -> Vec<String> {
    let specs = sockets.iter().filter(|_| root.is_live).flat_map(|it| cri_pods::waiting_specs(it));
    specs.map(|spec| spec.get().to_owned()).filter(|spec| root.home.is_named_in(spec)).collect()
}

/// The containers' records that name us, each with its text.
pub fn records(root: &Sysroot) -> Vec<(PathBuf, String)> {
    let mut files =
        Vec::from_iter(engines::definitions().flat_map(|it| (it.runtime_records)(root)));
    if root.is_live {
        let running = running::containers().into_iter().flatten();
        files.extend(running.flat_map(|found| engines::records_in(&found.bundle)));
    }
    let read = |file: PathBuf| {
        let text = String::from_utf8_lossy(&std::fs::read(&file).ok()?).into_owned();
        root.home.is_named_in(&text).then_some((file, text))
    };
    files.into_iter().filter_map(read).collect()
}

pub fn has_containers(root: &Sysroot, sockets: &[PathBuf]) -> bool {
    // The waiting come first, since one that starts meanwhile then has a bundle.
    !waiting(root, sockets).is_empty() || !records(root).is_empty()
}
