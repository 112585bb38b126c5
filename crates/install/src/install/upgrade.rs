//! `mountwarden install --upgrade`: new programs, their units and `node.toml`, with no engine touched.

use std::path::Path;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{
    self as engines, Change, Ledger, Runtimes, Shims, Step, Sysroot, View, either,
};
use mountwarden_node::paths::NODE_SETTINGS;
use mountwarden_policy::{Policy, Settings};

use super::node_files::{self, Updated, ValidPolicy};
use super::switch::apply_and_report;
use super::{report_missing_runtimes, units};
use crate::detect::Node;
use crate::{installed, programs};

pub fn run(root: &Sysroot, ledger: &mut Ledger, dry_run: bool) -> Result<Outcome> {
    if !ledger.is_installed() {
        output::line("No engine calls mountwarden yet. To guard this node: mountwarden install")?;
        return Ok(Outcome::Fine);
    }
    let mut steps = programs::copies(root, ledger)?;
    let checksums = programs::checksums(&steps);
    for (_, known) in ledger.registrations() {
        steps.extend(programs::links(root, &known.wiring));
    }
    // The shim goes on with the last valid settings, so a mistake in them must not stop an upgrade.
    let old = Vec::from_iter(ledger.shared.iter().filter(|it| is_settings(it)).cloned());
    let mut new = match update_settings(root, ledger, &old) {
        Ok((change, settings_steps)) => {
            steps.extend(settings_steps);
            Vec::from_iter(change)
        }
        Err(error) => {
            output::note(format!("warning: node.toml was not checked: {error:#}"));
            old
        }
    };
    let own_units = Vec::from_iter(units::ALL.into_iter().filter(|it| it.is_in(&ledger.shared)));
    let unit_files = Vec::from_iter(own_units.iter().filter_map(|it| it.renewal(root, ledger)));
    steps.extend(View::without(root, &[])?.steps_to(&unit_files));
    new.extend(unit_files.iter().cloned());
    steps.retain(|step| step.is_needed(root));
    if dry_run {
        return steps.iter().try_for_each(|step| step.show(root)).map(|()| Outcome::Fine);
    }

    let outdated =
        Vec::from_iter(own_units.iter().filter(|unit| unit.is_outdated_by(root, &steps)));
    ledger.note_dirs(root, &steps);
    ledger.shared = either(&ledger.shared, &new);
    ledger.save(root)?;
    steps.iter().try_for_each(|step| apply_and_report(step, root))?;
    let is_renewed =
        |old: &Change| is_settings(old) || unit_files.iter().any(|it| it.path == old.path);
    ledger.shared.retain(|change| !is_renewed(change) || new.contains(change));
    ledger.checksums = checksums;
    ledger.save(root)?;
    outdated.iter().for_each(|unit| unit.systemctl(root, "try-restart"));
    output::line(format!("The programs in {} are up to date.", root.home.bin().display()))?;
    report_missing_runtimes(root, ledger)
}

fn is_settings(change: &Change) -> bool {
    change.path == Path::new(NODE_SETTINGS)
}

/// Our change to `node.toml` in place of `old`, and the steps that make it.
fn update_settings(
    root: &Sysroot,
    ledger: &Ledger,
    old: &[Change],
) -> Result<(Option<Change>, Vec<Step>)> {
    let (settings, view) = (node_files::settings(root)?, View::without(root, old)?);
    let node = Node::of(root, &installed::all(root, ledger, &settings));
    // A mistake in the policy must not stop a repair.
    let policy =
        ValidPolicy::read(root, true, false).map_or_else(|_| Policy::builtin(), |it| it.policy);
    let updates = node.updates(&settings, &view, None, &policy)?;
    let runtimes = moved_runtimes(root, ledger, &settings);
    let Updated { change, remarks, .. } = node_files::update(&node, &view, &runtimes, updates)?;
    remarks.iter().for_each(output::note);
    let steps = view.steps_to(change.as_slice());
    Ok((change, steps))
}

fn moved_runtimes(root: &Sysroot, ledger: &Ledger, settings: &Settings) -> Runtimes {
    let mut shims = Shims::new(root, settings, &[]);
    let before = shims.runtimes.clone();
    // Each engine's config and PATH say where it would look itself. The standard directories serve
    // where they cannot be read.
    for (&engine, known) in &ledger.engines {
        let _ = View::without(root, &known.wiring.changes)
            .and_then(|view| engines::wire(engine, &view, &known.request, &mut shims));
    }
    let mut repaired = shims.into_runtimes();
    repaired.retain(|name, path| before.get(name).is_some_and(|old| old != path));
    repaired
}
