//! `mountwarden install --upgrade`: new programs and repaired runtime paths, with no engine touched.

use anyhow::Result;
use mountwarden_node::paths::AGENT;

use super::switch::apply_and_report;
use super::{agent, node_files, report_missing_runtimes};
use crate::edit::{Change, Root, Step, View};
use crate::engines::shims::Shims;
use crate::ledger::{Ledger, either};
use crate::output::{self, Outcome};
use crate::{engines, programs};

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
    let repaired = repair_runtimes(root, ledger).unwrap_or_else(|error| {
        output::note(format!("warning: the runtimes' paths were not checked: {error:#}"));
        None
    });
    steps.extend(repaired.iter().map(|it| Step::file(&it.path, Some(it.after.clone()))));
    steps.retain(|step| step.is_needed(root));
    if dry_run {
        return steps.iter().try_for_each(|step| step.show(root)).map(|()| Outcome::Fine);
    }

    if let Some(repaired) = &repaired {
        ledger.shared = either(&ledger.shared, std::slice::from_ref(repaired));
        ledger.save(root)?;
    }
    steps.iter().try_for_each(|step| apply_and_report(step, root))?;
    ledger
        .shared
        .retain(|old| repaired.as_ref().is_none_or(|new| old.path != new.path || old == new));
    ledger.checksums = checksums;
    ledger.save(root)?;
    if agent::is_in(&ledger.shared) && steps.iter().any(|step| step.path().ends_with(AGENT)) {
        agent::systemctl(root, "try-restart");
    }
    output::line(format!("The programs in {} are up to date.", engines::BIN))?;
    report_missing_runtimes(root, ledger)
}

fn repair_runtimes(root: &Root, ledger: &Ledger) -> Result<Option<Change>> {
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
    let mut repaired = shims.into_runtimes();
    repaired.retain(|name, path| before.get(name).is_some_and(|old| old != path));
    if repaired.is_empty() {
        return Ok(None);
    }
    node_files::settings_change(&View::without(root, &ledger.shared)?, &repaired)
}
