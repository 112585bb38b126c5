//! `mountwarden`: the node admin's command.

mod check;
mod commands;
mod coverage;
mod doctor;
mod edit;
mod engines;
mod explain;
mod install;
mod integrity;
mod kernel;
mod manual;
mod metrics;
mod output;
mod policy;
mod running;
mod scan;
mod stopped;
mod subprocess;

use std::process::ExitCode;

use clap::Parser;
use commands::Cli;
use output::Outcome;

fn main() -> ExitCode {
    let outcome = Cli::parse().command.run().unwrap_or_else(|error| {
        output::error(&error);
        Outcome::BadInput
    });
    ExitCode::from(outcome as u8)
}
