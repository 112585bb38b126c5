//! `mountwarden chart`: what the Helm chart's pod has done on its node. It is no command for people.

mod files;
mod offer;
mod report;
mod settings;

use std::fs;

use anyhow::{Context, Result, anyhow};
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_install::coverage;
use mountwarden_install::held::Held;
use mountwarden_install::install::leftovers;
use mountwarden_linux::files::if_present;
use mountwarden_node::cluster::chart::PluginNeed;
use mountwarden_node::paths::{CLUSTER_DIR, CONFIG_DIR, LIB_DIR, POLICY_DROP_INS};
use mountwarden_node::settings_file;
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
    /// Print whether a pod still needs the NRI plugin
    PluginNeed,
    /// Print the node's status and metrics
    Report,
    /// After an uninstall, remove what the chart has left on the node
    Leave,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Prepare => files::recover().and_then(|_| settings::set(input()?))?,
            Self::Offer => output::json_line(&Vec::from_iter(offer::consider(input()?)?))?,
            Self::Ready => {
                let plugin = Ledger::read(&Sysroot::live()?)?.plugin;
                let fault = Daemons::ask(plugin.map(|_| control::connected_to().is_ok())).fault();
                fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
            }
            Self::PluginNeed => output::json_line(&plugin_need()?)?,
            Self::Report => output::json_line(&report::of_node()?)?,
            Self::Leave => leave()?,
        }
        Ok(Outcome::Fine)
    }
}

fn plugin_need() -> Result<PluginNeed> {
    let Ledger { plugin, engines, .. } = Ledger::read(&Sysroot::live()?)?;
    let Some(plugin) = plugin else { return Ok(PluginNeed::Absent) };
    let is_spare = engines.contains_key(&plugin.engine)
        && coverage::older_than_the_shim(plugin.engine, &settings_file::load().settings)?
            .is_empty();
    Ok(if is_spare { PluginNeed::Spare } else { PluginNeed::Needed })
}

fn leave() -> Result<()> {
    files::on_node().keys().try_for_each(|name| fs::remove_file(files::path_of(name)))?;
    settings::set(Default::default())?;
    Held::clear()?;
    if_present(fs::remove_dir_all(CLUSTER_DIR))?;
    let root = Sysroot::live()?;
    [POLICY_DROP_INS, CONFIG_DIR, LIB_DIR]
        .iter()
        .for_each(|dir| root.remove_if_empty(dir.as_ref()));
    leftovers::shrink(&root)
}

fn input<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(std::io::stdin().lock()).context("reading standard input")
}
