//! The command line.

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use mountwarden_console::output::{self, Outcome};
use mountwarden_install::{doctor, install};
use mountwarden_review::{check, explain, policy};
use mountwarden_scan::ThisNode;
use mountwarden_status::{chart, metrics};

/// Refuses privilege at a node's last gate, and supplies the small thing that it was wanted for
#[derive(Parser)]
#[command(name = "mountwarden", version)]
#[command(after_help = "Exit status: 0 all is well, 1 something is denied or wrong, 2 bad input.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Put mountwarden in front of an engine's runtimes
    Install(install::Args),
    /// Give the engines their own configs back
    Uninstall(install::uninstall::Args),
    /// Check the node, prove that a refusal happens, and name what stays unguarded
    Doctor(doctor::Args),
    /// Print Prometheus metrics, or write them for node-exporter
    Metrics(metrics::Args),
    /// Run the NRI plugin in the foreground. install --nri has systemd do that
    Nri(mountwarden_nri::Args),
    /// Judge Kubernetes manifests, config.json files or bundles, changing nothing
    Check(check::Args),
    /// Judge the running containers as if they started now
    Scan(mountwarden_scan::command::Args),
    /// Lint, show, suggest or export a policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Say what a rule guards, and the narrower way to meet the need
    Explain(explain::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man {
        /// Made if it is missing
        dir: std::path::PathBuf,
    },
    #[command(subcommand, hide = true)]
    Chart(chart::Command),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Install(args) => args.run(),
            Self::Uninstall(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::Metrics(args) => args.run(),
            Self::Nri(args) => args.run(),
            Self::Check(args) => args.run(&ThisNode),
            Self::Scan(args) => args.run(),
            Self::Policy(command) => command.run(&ThisNode),
            Self::Explain(args) => args.run(),
            Self::Completions { shell } => completions(shell),
            Self::Man { dir } => man_pages(&dir),
            Self::Chart(command) => command.run(),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "mountwarden", &mut script);
    output::line(String::from_utf8(script)?.trim_end()).map(|()| Outcome::Fine)
}

fn man_pages(dir: &std::path::Path) -> Result<Outcome> {
    let write = || clap_mangen::generate_to(Cli::command(), dir).map(|()| Outcome::Fine);
    (std::fs::create_dir_all(dir).and_then(|()| write()))
        .with_context(|| format!("writing man pages into {}", dir.display()))
}
