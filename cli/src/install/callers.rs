//! Finds what may still call the programs in `/opt/mountwarden`. It errs toward finding something.

use std::path::{Path, PathBuf};

use crate::edit::{Root, View};
use crate::engines::shims::Shims;
use crate::engines::{self, HOME, Request};
use crate::ledger::Ledger;
use crate::running;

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
    let mut files =
        Vec::from_iter(engines::definitions().flat_map(|it| (it.runtime_records)(root)));
    if root.is_live {
        let running = running::containers().into_iter().flatten();
        files.extend(running.flat_map(|found| engines::records_in(&found.bundle)));
    }
    files.iter().any(|file| names_us(file))
}
