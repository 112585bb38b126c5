//! Registers the NRI plugin, and takes it away again. No engine's file changes.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use mountwarden_engines::{Ledger, NriRegistration, Step, Sysroot, nri};
use mountwarden_nri::control;

use super::switch::apply_and_report;
use super::units::{self, PLUGIN};

/// Waits for it to connect, unless it or its engine is left for someone else to start.
pub fn register(
    root: &Sysroot,
    ledger: &mut Ledger,
    plugin: &NriRegistration,
    verb: &str,
    timeout: Duration,
) -> Result<()> {
    let previous = ledger.plugin.replace(plugin.clone());
    ledger.save(root)?;
    let has_unit = root.exists(PLUGIN.file()) && units::systemd_runs();
    if PLUGIN.is_in(&ledger.shared) {
        PLUGIN.systemctl(root, verb);
    }
    let is_due = root.is_live && plugin.registration.wiring.daemon().is_some();
    if !is_due || !(has_unit || control::is_running()) {
        return Ok(());
    }
    let started = Instant::now();
    while control::connected_to().is_err() && started.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(50));
    }
    let Err(error) = control::connected_to() else { return Ok(()) };
    if previous.is_none() {
        unregister(root, ledger)?;
    }
    Err(anyhow!("{error:#}; read journalctl -t mountwarden -u mountwarden-nri"))
}

pub fn ensure_not_required(
    root: &Sysroot,
    NriRegistration { engine, registration }: &NriRegistration,
) -> Result<()> {
    ensure!(
        !nri::of(root, *engine, &registration.wiring).is_ok_and(|nri| nri.requires_plugin),
        "{engine}'s config requires the plugin, and no container would start without it, so nothing \
         was changed. Take {} out of its required plugins, restart it, and run this again",
        nri::PLUGIN_NAME
    );
    Ok(())
}

pub fn removal(ledger: &Ledger) -> Vec<Step> {
    match PLUGIN.is_in(&ledger.shared) {
        true => vec![PLUGIN.disabling(), Step::file(PLUGIN.file(), None)],
        false => Vec::new(),
    }
}

pub fn unregister(root: &Sysroot, ledger: &mut Ledger) -> Result<()> {
    ledger.plugin = None;
    ledger.save(root)?;
    if PLUGIN.is_in(&ledger.shared) && root.exists(PLUGIN.file()) {
        PLUGIN.systemctl(root, "stop");
    }
    removal(ledger).iter().try_for_each(|step| apply_and_report(step, root))?;
    ledger.shared.retain(|change| change.path != PLUGIN.file());
    ledger.save(root)?;
    // One that systemd did not start reads the ledger when it is asked anything, and ends.
    let started = Instant::now();
    while root.is_live && control::is_running() && started.elapsed() < control::TIMEOUT {
        let _ = control::connected_to();
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
