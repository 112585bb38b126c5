//! `kubectl mountwarden`: judges a whole cluster, with the caller's own rights. It only reads.

mod check;
mod config_maps;
mod grants;
mod kubectl;
mod policy;
mod suggest;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use mountwarden_console::output::{self, Outcome};

/// Judges a whole cluster by mountwarden's policy, and changes nothing in it
#[derive(Parser)]
#[command(name = "kubectl-mountwarden", bin_name = "kubectl mountwarden", version)]
#[command(after_help = "Exit status: 0 all is well, 1 something is denied, 2 bad input.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    kubectl: kubectl::Kubectl,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether each workload would start, or what a candidate policy would newly refuse
    Check(check::Args),
    /// Print the grants that the workloads lack
    Suggest(suggest::Args),
    /// Say who needs each grant, and what nobody needs
    Grants(grants::Args),
    /// Write the policy in force into a directory, for mountwarden check --policy
    Policy {
        /// Made if it is missing
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    let Cli { command, kubectl } = Cli::parse();
    let outcome = match command {
        Command::Check(args) => args.run(&kubectl),
        Command::Suggest(args) => args.run(&kubectl),
        Command::Grants(args) => args.run(&kubectl),
        Command::Policy { dir } => policy::write(&kubectl, &dir),
    };
    ExitCode::from(outcome.inspect_err(output::error).unwrap_or(Outcome::BadInput) as u8)
}
