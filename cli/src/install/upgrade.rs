//! `mountwarden install --upgrade`: new programs and mended runtime paths, with no engine touched.

use anyhow::Result;
use mountwarden_node::paths::AGENT;

use super::ledger::{Ledger, either};
use super::switch::apply_aloud;
use super::{agent, node_files, programs, report_missing_runtimes};
use crate::edit::{Change, Root, Step, View};
use crate::engines;
use crate::engines::shims::Shims;
use crate::output::{self, Outcome};

pub fn run(root: &Root, ledger: &mut Ledger, dry_run: bool) -> Result<Outcome> {
    if ledger.engines.is_empty() {
        output::line("No engine calls mountwarden yet. To guard this node: mountwarden install")?;
        return Ok(Outcome::Fine);
    }
    let mut steps = programs::copies(root, ledger)?;
    let checksums = programs::checksums(&steps);
    for known in ledger.engines.values() {
        steps.extend(programs::shim_links(root, &known.wiring));
    }
    // The shim goes on with the last valid settings, so a mistake in them must not stop an upgrade.
    let mended = mend_runtimes(root, ledger).unwrap_or_else(|error| {
        output::note(format!("warning: the runtimes' paths were not checked: {error:#}"));
        None
    });
    steps.extend(mended.iter().map(|it| Step::file(&it.path, Some(it.after.clone()))));
    steps.retain(|step| step.is_needed(root));
    if dry_run {
        return steps.iter().try_for_each(|step| step.show(root)).map(|()| Outcome::Fine);
    }

    if let Some(mended) = &mended {
        ledger.shared = either(&ledger.shared, std::slice::from_ref(mended));
        ledger.save(root)?;
    }
    steps.iter().try_for_each(|step| apply_aloud(step, root))?;
    ledger
        .shared
        .retain(|old| mended.as_ref().is_none_or(|new| old.path != new.path || old == new));
    ledger.checksums = checksums;
    ledger.save(root)?;
    if agent::is_in(&ledger.shared) && steps.iter().any(|step| step.path().ends_with(AGENT)) {
        agent::tell(root, "try-restart");
    }
    output::line(format!("The programs in {} are up to date.", engines::BIN))?;
    report_missing_runtimes(root, ledger)
}

fn mend_runtimes(root: &Root, ledger: &Ledger) -> Result<Option<Change>> {
    let settings = node_files::settings(root)?;
    let mut shims = Shims::new(root, &settings, &[]);
    if shims.runtimes.values().all(|path| root.has_program(path)) {
        return Ok(None);
    }
    let before = shims.runtimes.clone();
    // Each engine's config and PATH say where it would look itself. The standard directories serve
    // where they cannot be read.
    for (&engine, known) in &ledger.engines {
        let _ = View::without(root, &known.wiring.changes)
            .and_then(|view| engines::wire(engine, &view, &known.request, &mut shims));
    }
    let mut mended = shims.into_runtimes();
    mended.retain(|name, path| before.get(name).is_some_and(|old| old != path));
    if mended.is_empty() {
        return Ok(None);
    }
    node_files::settings_change(&View::without(root, &ledger.shared)?, &mended)
}
