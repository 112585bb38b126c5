//! `mountwarden policy`, and the `--policy` option that other commands share.

mod export;
mod lint;
mod show;
pub mod suggest;

use std::path::PathBuf;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_files::Trust;
use mountwarden_policy::{Compiled, Policy, Problem, Settings};
use mountwarden_sources::policy_files::{self, Invalid};

use crate::machine::Machine;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report errors, conflicts, expired grants, and grants that are wider than they look
    Lint(lint::Args),
    /// Print the merged policy, with each setting's file
    Show(show::Args),
    /// Print the narrowest grants that cover manifests, the node's containers, or the journal's audit entries
    Suggest(suggest::Args),
    /// Compile the policy for another gate
    #[command(subcommand)]
    Export(export::Command),
    /// Print the policy's JSON Schema, for editors
    Schema,
}

impl Command {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        match self {
            Self::Lint(args) => args.run(machine),
            Self::Show(args) => args.run(machine),
            Self::Suggest(args) => args.run(machine),
            Self::Export(command) => command.run(machine),
            Self::Schema => {
                output::line(include_str!("../../../../config/policy.schema.json").trim_end())?;
                Ok(Outcome::Fine)
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Choice {
    /// A policy file or directory to use in place of /etc/mountwarden
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
}

impl Choice {
    fn compile(&self, machine: &dyn Machine) -> Result<Compiled, Vec<Problem>> {
        match &self.policy {
            Some(path) => policy_files::compile_named(path),
            None => machine.policy(),
        }
    }

    pub fn load(&self, machine: &dyn Machine) -> Result<Policy> {
        let compiled = self.compile(machine).map_err(Invalid)?;
        compiled.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        Ok(compiled.policy)
    }

    fn load_as_it_stands(&self, machine: &dyn Machine) -> Result<Policy> {
        if self.policy.is_some() { self.load(machine) } else { machine.policy_as_it_stands() }
    }

    /// The `node.toml` that goes with the policy: the node's own, or one in a named directory.
    fn own_settings(&self, machine: &dyn Machine) -> Option<Result<Settings, Problem>> {
        let Some(path) = &self.policy else {
            return Some(machine.settings());
        };
        let dir = if path.ends_with("policy.toml") { path.parent()? } else { path };
        let file = Some(dir.join("node.toml")).filter(|file| file.exists())?;
        let sources = policy_files::read(&[file], Trust::AnyOwner);
        Some(sources.and_then(|sources| Settings::parse(&sources[0])))
    }

    /// A candidate with no `node.toml` borrows the node's, whose mistakes are then no error.
    pub fn settings(&self, machine: &dyn Machine) -> Result<Settings> {
        if let Some(own) = self.own_settings(machine) {
            return Ok(own?);
        }
        let (settings, stale) = machine.settings_in_force();
        stale.iter().for_each(output::note);
        Ok(settings)
    }
}
