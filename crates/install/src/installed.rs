//! Each registration as it stands now, looked up once for all the checks.

use std::cell::OnceCell;

use anyhow::Result;
use mountwarden_engines::{Ledger, Registration, Sysroot, Wiring};
use mountwarden_nri::control;
use mountwarden_policy::{Engine, Settings};

pub struct Installed<'a> {
    pub root: &'a Sysroot,
    pub settings: &'a Settings,
    pub engine: Engine,
    pub known: &'a Registration,
    /// Whether it is the plugin's, on an engine that calls mountwarden without it too.
    pub is_spare: bool,
    /// What another install would make of the engine's files.
    pub wanted: Result<Wiring>,
    connection: OnceCell<Result<String>>,
}

impl Installed<'_> {
    /// The engine that the plugin serves, or why it does not. `None` unless this is the plugin's.
    pub fn connection(&self) -> Option<&Result<String>> {
        self.known.request.nri.then(|| self.connection.get_or_init(control::connected_to))
    }
}

pub fn all<'a>(
    root: &'a Sysroot,
    ledger: &'a Ledger,
    settings: &'a Settings,
) -> Vec<Installed<'a>> {
    let look_up = |(engine, known): (Engine, &'a Registration)| {
        let is_spare = known.request.nri && ledger.engines.contains_key(&engine);
        let wanted = known.rewire(root, engine, settings);
        Installed { root, settings, engine, known, is_spare, wanted, connection: OnceCell::new() }
    };
    ledger.registrations().map(look_up).collect()
}
