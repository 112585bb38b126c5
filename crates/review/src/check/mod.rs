//! `mountwarden check`.

pub mod json;
mod sarif;
pub mod text;

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_manifest::{Judge, Judgement};
use mountwarden_policy::{Decision, Identity};

use crate::inputs::{Read, Reading};
use crate::machine::Machine;
use crate::policy::Choice;

/// Stands in a verdict's place for an object that has only pieces of a pod.
const UNJUDGED: &str = "unjudged";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    #[command(flatten)]
    reading: Reading,
    /// How to print the results
    #[arg(long, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Exit 1 also if an object has pieces of a pod, and could not be judged
    #[arg(long)]
    strict: bool,
    /// Kubernetes YAML or JSON, a directory of it, or - for standard input. Or a SPEC: a
    /// config.json, a bundle's directory, or the output of crictl inspect
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// A line for each workload or spec
    Json,
    /// SARIF 2.1.0, for code scanning in CI
    Sarif,
}

trait Report {
    fn spec(&mut self, path: &Path, identity: &Identity, decision: &Decision) -> Result<()>;

    fn workload(&mut self, judge: &Judge, judgement: &Judgement) -> Result<()>;

    fn finish(&mut self, read: &Read) -> Result<()>;
}

impl Args {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        let (policy, settings) = (self.policy.load(machine)?, self.policy.settings(machine)?);
        let mut report: Box<dyn Report> = match if self.json { Format::Json } else { self.format } {
            Format::Text => Box::<text::Text>::default(),
            Format::Json => Box::new(json::Json),
            Format::Sarif => Box::<sarif::Sarif>::default(),
        };
        let mut outcome = Outcome::Fine;
        let read = self.reading.all(&self.inputs, &settings, &mut |path, spec| {
            let decision = spec.judge(machine, &policy, &settings);
            outcome = outcome.max(decision.verdict.into());
            report.spec(path, &spec.bundle.identity, &decision)
        })?;
        let judge = Judge::new(&read.inventory, &policy, &settings, machine.facts().now());
        for judgement in judge.all() {
            outcome = outcome.max(judgement.verdict.into());
            report.workload(&judge, &judgement)?;
        }
        if self.strict && !read.inventory.unjudged.is_empty() {
            outcome = outcome.max(Outcome::Findings);
        }
        report.finish(&read)?;
        read.notes.iter().chain(&read.errors).for_each(output::note);
        Ok(if read.errors.is_empty() { outcome } else { Outcome::BadInput })
    }
}
