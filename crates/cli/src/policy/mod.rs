//! `mountwarden policy`, and the `--policy` option that other commands share.

mod export;
mod lint;
mod show;
mod suggest;

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use mountwarden_linux::files::Trust;
use mountwarden_node::config::policy_store::Store;
use mountwarden_node::config::{policy_files, settings_file};
use mountwarden_node::paths;
use mountwarden_policy::language::{self, Compiled, Problem};
use mountwarden_policy::text::listed;
use mountwarden_policy::{Policy, Settings};

use crate::output::{self, Outcome};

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
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Lint(args) => args.run(),
            Self::Show(args) => args.run(),
            Self::Suggest(args) => args.run(),
            Self::Export(command) => command.run(),
            Self::Schema => {
                output::line(include_str!("../../../../config/policy.schema.json").trim_end())?;
                Ok(Outcome::Fine)
            }
        }
    }
}

/// All that is wrong with a policy.
#[derive(Debug)]
pub struct Invalid(pub Vec<Problem>);

impl fmt::Display for Invalid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&listed(&self.0))
    }
}

impl std::error::Error for Invalid {}

#[derive(clap::Args)]
pub struct Choice {
    /// A policy file or directory to use in place of /etc/mountwarden
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
}

impl Choice {
    fn compile(&self) -> Result<Compiled, Vec<Problem>> {
        match &self.policy {
            Some(path) => policy_files::compile_named(path),
            None => Store::of_node().compile().map(|(_, compiled)| compiled),
        }
    }

    pub fn load(&self) -> Result<Policy> {
        let compiled = self.compile().map_err(Invalid)?;
        compiled.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        Ok(compiled.policy)
    }

    /// Also takes files that are open for writing: our own output may be going to one of them.
    fn load_as_it_stands(&self) -> Result<Policy> {
        if self.policy.is_some() {
            return self.load();
        }
        let files = policy_files::list(paths::CONFIG_DIR.as_ref(), Trust::RootOnly)?;
        let compiled = language::compile(&policy_files::read(&files, Trust::RootOnly)?);
        Ok(compiled.map_err(Invalid)?.policy)
    }

    /// The `node.toml` that goes with the policy: the node's own, or one in a named directory.
    fn own_settings(&self) -> Option<Result<Settings, Problem>> {
        let Some(path) = &self.policy else {
            return Some(settings_file::parse(paths::NODE_SETTINGS.as_ref()));
        };
        let dir = if path.ends_with("policy.toml") { path.parent()? } else { path };
        let file = Some(dir.join("node.toml")).filter(|file| file.exists())?;
        let sources = policy_files::read(&[file], Trust::AnyOwner);
        Some(sources.and_then(|sources| Settings::parse(&sources[0])))
    }

    /// A candidate with no `node.toml` borrows the node's, whose mistakes are then no error.
    pub fn settings(&self) -> Result<Settings> {
        if let Some(own) = self.own_settings() {
            return Ok(own?);
        }
        let loaded = settings_file::load();
        loaded.stale.iter().for_each(output::note);
        Ok(loaded.settings)
    }
}
