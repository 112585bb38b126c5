//! `mountwarden`: the node admin's command.

mod commands;

use std::process::ExitCode;

use clap::Parser;
use commands::Cli;
use mountwarden_console::output::{self, Outcome};
use mountwarden_sources::policy_files::Invalid;

fn main() -> ExitCode {
    let outcome = Cli::parse().command.run().unwrap_or_else(|error| {
        match error.downcast_ref::<Invalid>() {
            Some(invalid) => invalid.0.iter().for_each(output::note),
            None => output::error(&error),
        }
        Outcome::BadInput
    });
    ExitCode::from(outcome as u8)
}
