//! Judges the containers that started while the plugin was away. They are reported, and left running.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use mountwarden_engines as engines;
use mountwarden_engines::edit::Root;
use mountwarden_engines::ledger::Ledger;
use mountwarden_linux::files::{self, if_present};
use mountwarden_node::bundle::{Bundle, CONFIG_NAME};
use mountwarden_node::config::policy_store::Store;
use mountwarden_node::config::settings_file;
use mountwarden_node::paths::NRI_DIR;
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_policy::text::listed;
use mountwarden_policy::{Decision, Identity};
use mountwarden_scan::running;

pub fn report() -> Result<()> {
    let Some(plugin) = Ledger::read(&Root::live()?)?.plugin else { return Ok(()) };
    let settings = settings_file::load().settings;
    let mut missed = running::containers()?;
    missed.retain(|container| !running::was_judged(container));

    // An empty file for each that has been reported.
    let reported = Path::new(NRI_DIR).join("reported");
    files::make_dirs(&reported, 0o700)?;
    let marks = BTreeSet::from_iter(missed.iter().map(|container| reported.join(&container.id)));
    for ended in files::children(&reported).filter(|mark| !marks.contains(mark)) {
        if_present(fs::remove_file(ended))?;
    }
    for container in missed {
        // It may have ended meanwhile.
        let Ok(Bundle { identity, .. }) =
            Bundle::read(&container.bundle, CONFIG_NAME.as_ref(), None, &settings)
        else {
            continue;
        };
        let is_the_plugins = engines::owning(&container.bundle, &identity) == Some(plugin.engine);
        if is_the_plugins
            && !identity.is_sandbox()
            && let Ok((_, decision)) =
                running::judge(&container, &Store::of_node().load(&identity).policy, &settings)
            && File::create_new(reported.join(&container.id)).is_ok()
        {
            log(&identity, &container.id, &decision);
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
