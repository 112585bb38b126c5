//! Judges the containers that started while the plugin was away. They are reported, and left running.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_linux::files::{self, if_present};
use mountwarden_node::paths::NRI_DIR;
use mountwarden_node::{Event, Store, Subject, settings_file};
use mountwarden_policy::{Decision, Identity, listed};
use mountwarden_scan::running;

pub fn report() -> Result<()> {
    let Some(plugin) = Ledger::read(&Sysroot::live()?)?.plugin else { return Ok(()) };
    let settings = settings_file::load().settings;
    let (mut missed, _) = running::with_specs(&settings)?;
    missed.retain(|it| it.engine == Some(plugin.engine) && !it.bundle.identity.is_sandbox());
    missed.retain(|it| !it.was_judged());

    // An empty file for each that has been reported.
    let reported = Path::new(NRI_DIR).join("reported");
    files::make_dirs(&reported, 0o700)?;
    let marks = BTreeSet::from_iter(missed.iter().map(|it| reported.join(&it.running.id)));
    for ended in files::children(&reported).filter(|mark| !marks.contains(mark)) {
        if_present(fs::remove_file(ended))?;
    }
    for container in missed {
        let (identity, id) = (&container.bundle.identity, &container.running.id);
        let decision = container.judge(&Store::of_node().load(identity).policy, &settings);
        if File::create_new(reported.join(id)).is_ok() {
            log(identity, id, &decision);
        }
    }
    Ok(())
}

fn log(identity: &Identity, id: &str, decision: &Decision) {
    let subject = Subject::new(identity, id);
    if decision.violations.is_empty() {
        let message = "it started without the NRI plugin. It breaks no rule, but gets no union \
                       or FUSE until it restarts";
        return subject.log(Event::MISSED, message);
    }
    let message = format!(
        "{identity}: it started without the NRI plugin, and runs against the policy: {}",
        listed(&decision.violations)
    );
    let rules = Vec::from_iter(decision.violations.iter().map(|violation| violation.rule));
    subject.write(Event::MISSED_VIOLATION, &message, &rules, Some(&decision.needs()));
}
