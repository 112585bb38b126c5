//! `mountwarden chart`: what the Helm chart's pod has done on its node. It is no command for people.

mod files;
mod offer;
mod report;
mod settings;

use std::fs;

use anyhow::{Context, Result, anyhow};
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_install::held::Held;
use mountwarden_linux::files::if_present;
use mountwarden_node::paths::{CLUSTER_DIR, LIB_DIR};
use mountwarden_nri::control;
use serde::de::DeserializeOwned;

use crate::health::Daemons;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ready the node for an install, with the settings on standard input
    Prepare,
    /// Take the policy on standard input, or print why the node holds it back
    Offer,
    /// Fail unless the node's daemons serve
    Ready,
    /// Print the node's status and metrics
    Report,
    /// After an uninstall, remove what the chart has left on the node
    Leave,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Prepare => files::recover().and_then(|_| settings::set(input()?))?,
            Self::Offer => output::json_line(&offer::consider(input()?)?)?,
            Self::Ready => {
                let plugin = Ledger::read(&Sysroot::live()?)?.plugin;
                let fault = Daemons::ask(plugin.map(|_| control::connected_to().is_ok())).fault();
                fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
            }
            Self::Report => output::json_line(&report::of_node()?)?,
            Self::Leave => leave()?,
        }
        Ok(Outcome::Fine)
    }
}

fn leave() -> Result<()> {
    files::on_node().keys().try_for_each(fs::remove_file)?;
    settings::set(Default::default())?;
    Held::clear()?;
    if_present(fs::remove_dir_all(CLUSTER_DIR))?;
    Sysroot::live()?.remove_if_empty(LIB_DIR.as_ref());
    Ok(())
}

fn input<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(std::io::stdin().lock()).context("reading standard input")
}
