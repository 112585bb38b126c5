//! What an uninstall leaves on a node that nobody will log in to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use mountwarden_console::output;
use mountwarden_engines::{Ledger, Step, Sysroot, subprocess};
use mountwarden_linux::MountTable;
use mountwarden_node::paths::{AGENT, CLI, FUSERMOUNT, HOOK, LEDGER, LOGS_DIR};
use mountwarden_scan::running;
use rustix::mount::{UnmountFlags, unmount};

use super::switch::apply_and_report;
use super::{callers, units};
use crate::programs::{self, CLEANER};

const SCRIPT: &str = "/var/lib/mountwarden/leftovers.sh";
const SCRIPT_TEXT: &str = include_str!("../../../../config/leftovers.sh");
const TIMER: &str = "mountwarden-leftovers.timer";
const UNITS: [(&str, &str); 2] = [
    (
        "mountwarden-leftovers.service",
        include_str!("../../../../config/systemd/mountwarden-leftovers.service"),
    ),
    (TIMER, include_str!("../../../../config/systemd/mountwarden-leftovers.timer")),
];

/// Removes the bind that guards the collected logs. A disk that the admin has put there stays.
pub(super) fn unmount_logs() -> Result<()> {
    let (Ok(path), table) = (Path::new(LOGS_DIR).canonicalize(), MountTable::of_host()?) else {
        return Ok(());
    };
    if table.mounted_at(&path).is_some_and(|it| table.covered_by(it) == Some(it.shows())) {
        unmount(&path, UnmountFlags::DETACH).with_context(|| format!("unmounting {LOGS_DIR}"))?;
    }
    Ok(())
}

/// After an uninstall that has left a pass-through for containers, removes all that they do not
/// call, and has a script remove the rest once they are gone.
pub fn shrink(root: &Sysroot) -> Result<()> {
    let (_lock, ledger, home) = (root.lock()?, Ledger::read(root)?, &root.home);
    // An engine that is still told to call us would go on making such containers.
    let is_named = ledger.is_installed() || ledger.awaits_restart();
    if !root.exists(LEDGER) || is_named || !callers::configs(root, &ledger).is_empty() {
        return Ok(());
    }
    let waiting = callers::waiting(root, &callers::sockets(&ledger));
    let (records, mut texts): (BTreeSet<_>, Vec<_>) = callers::records(root).into_iter().unzip();
    let mut sandboxes = running::containers()?;
    sandboxes.retain(|it| waiting.iter().any(|spec| spec.contains(&it.id)));
    texts.extend(waiting);
    let mut unused = vec![AGENT, CLI, FUSERMOUNT];
    if !texts.iter().any(|text| text.contains(HOOK)) {
        unused.extend([HOOK, CLEANER]);
    }

    let unit_file = |name: &str| Path::new(units::DIR).join(name);
    let link = unit_file("timers.target.wants").join(TIMER);
    let own = UNITS.iter().map(|it| unit_file(it.0)).chain([link.clone(), SCRIPT.into()]);
    let dirs = programs::dirs(home).into_iter().chain(ledger.made_dirs.iter().cloned());
    let dirs = BTreeSet::from_iter(dirs.chain(Path::new(SCRIPT).parent().map(Into::into)));
    let script = [
        ("@LEDGER@", words(root.read(LEDGER)?.map(|text| text.trim_end().into()))),
        ("@RECORDS@", words(records)),
        ("@SANDBOXES@", words(sandboxes.into_iter().map(|it| it.bundle))),
        ("@PROGRAMS@", words(programs::removal(root).iter().map(|it| it.path().into()))),
        ("@OWN@", words(own)),
        ("@DIRS@", words(dirs.into_iter().rev())),
    ];
    let script =
        script.iter().fold(SCRIPT_TEXT.into(), |text: String, it| text.replace(it.0, &it.1));

    let mut steps = vec![Step::file(SCRIPT, Some(script))];
    if units::systemd_runs() {
        steps.extend(UNITS.map(|(name, text)| Step::file(unit_file(name), Some(text.into()))));
        steps.push(Step::Link { path: link, target: unit_file(TIMER) });
    }
    steps.extend(unused.into_iter().map(|name| Step::Remove { path: home.program(name) }));
    steps.iter().try_for_each(|step| apply_and_report(step, root))?;
    for args in [&["daemon-reload"][..], &["start", TIMER]].iter().filter(|_| units::systemd_runs())
    {
        subprocess::output(Command::new("systemctl").args(*args))?;
    }
    output::line(format!(
        "Only the pass-through stays. Once nothing calls it, {SCRIPT} removes it."
    ))
}

/// Each as one word for a shell.
fn words(paths: impl IntoIterator<Item = PathBuf>) -> String {
    let word = |path: PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    Vec::from_iter(paths.into_iter().map(word)).join(" ")
}
