//! `mountwarden`: the node admin's command.

mod advice;
mod chart;
mod check;
mod commands;
mod containers;
mod coverage;
mod detect;
mod doctor;
mod edit;
mod engines;
mod explain;
mod health;
mod held;
mod home;
mod inputs;
mod install;
mod integrity;
mod kernel;
mod ledger;
mod manual;
mod metrics;
mod nri;
mod options;
mod output;
mod places;
mod policy;
mod programs;
mod running;
mod scan;
mod selinux;
mod stopped;
mod subprocess;

use std::process::ExitCode;

use clap::Parser;
use commands::Cli;
use output::Outcome;

fn main() -> ExitCode {
    let outcome = Cli::parse().command.run().unwrap_or_else(|error| {
        match error.downcast_ref::<policy::Invalid>() {
            Some(invalid) => invalid.0.iter().for_each(output::note),
            None => output::error(&error),
        }
        Outcome::BadInput
    });
    ExitCode::from(outcome as u8)
}
