//! `mountwarden check`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::files;
use mountwarden_node::bundle::{Bundle, CONFIG_NAME, unreadable};
use mountwarden_node::facts::{Facts, Stage};
use mountwarden_policy::spec::{MAX_BYTES, parse_json};
use mountwarden_policy::{Container, Decision, Engine, Settings, decide};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use crate::options::keyword;
use crate::output::{self, Outcome, Tone, paint};
use crate::policy::Choice;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// Count only this engine's identity annotations
    #[arg(long, value_parser = keyword::<Engine>())]
    engine: Option<Engine>,
    /// Print a line of JSON for each spec
    #[arg(long)]
    json: bool,
    /// A config.json, a bundle's directory, or the output of crictl inspect
    #[arg(value_name = "SPEC", required = true)]
    specs: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let (policy, settings) = (self.policy.load()?, self.policy.settings()?);
        let facts = Facts::new(&settings, Stage::Offline);
        let mut outcome = Outcome::Fine;
        for path in &self.specs {
            let (bundle, id) = match self.read(path, &settings) {
                Ok(read) => read,
                Err(error) => {
                    output::error(&error);
                    outcome = Outcome::BadInput;
                    continue;
                }
            };
            let id = id.as_deref().or_else(|| id_in_path(&bundle.dir));
            let decision = decide(&Container::new(bundle.request(id), &settings, &facts), &policy);
            outcome = outcome.max(decision.verdict.into());
            if self.json {
                let Decision { verdict, violations, plan, warnings, .. } = decision;
                output::json_line(&json!({
                    "spec": path.to_string_lossy(),
                    "verdict": verdict,
                    "violations": violations,
                    "plan": plan,
                    "warnings": warnings,
                }))?;
            } else {
                let heading = format!("{}: {}", path.display(), bundle.identity);
                output::line(format!(
                    "{}  {}",
                    paint(decision.verdict.into(), decision.verdict),
                    paint(Tone::Plain, heading)
                ))?;
                details(&decision)
                    .try_for_each(|text| output::line(format!("  {}", paint(Tone::Plain, text))))?;
            }
        }
        Ok(outcome)
    }

    /// Unlike the shim, this also reads from a pipe. With the spec comes its container's id, if given.
    fn read(&self, path: &Path, settings: &Settings) -> Result<(Bundle, Option<String>)> {
        let config = if path.is_dir() { path.join(CONFIG_NAME) } else { path.to_owned() };
        let json = File::open(&config).and_then(|file| files::read_past(file, 0, MAX_BYTES));
        let json = json.with_context(|| unreadable(&config))?;
        let dir = std::path::absolute(&config)?.parent().unwrap_or("/".as_ref()).to_owned();
        let (json, id) = unwrap_inspection(json).with_context(|| unreadable(&config))?;
        Ok((Bundle::parse(dir, config, json, self.engine, settings)?, id))
    }
}

/// The spec and the id in the output of `crictl inspect` or `inspectp`. Other input stays as it is.
fn unwrap_inspection(json: Vec<u8>) -> Result<(Vec<u8>, Option<String>)> {
    #[derive(Deserialize)]
    struct Inspection {
        root: Option<IgnoredAny>,
        status: Option<Status>,
        info: Option<Info>,
    }
    #[derive(Deserialize)]
    struct Status {
        id: Option<String>,
    }
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "runtimeSpec")]
        spec: Option<Box<RawValue>>,
    }
    match parse_json(&json) {
        Ok(Inspection { root: None, status, info }) if status.is_some() || info.is_some() => {
            let spec = info.and_then(|info| info.spec).context(
                "it is crictl's output, but has no info.runtimeSpec; run crictl inspect without -q",
            )?;
            Ok((spec.get().into(), status.and_then(|status| status.id)))
        }
        _ => Ok((json, None)),
    }
}

/// Engines name a bundle for its container.
fn id_in_path(bundle: &Path) -> Option<&str> {
    let mut names = bundle.iter().rev().take(2).filter_map(|name| name.to_str());
    names.find(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn details(decision: &Decision) -> impl Iterator<Item = String> {
    let warnings = decision.warnings.iter().map(|warning| match warning.rule {
        Some(rule) => format!("warning: [{rule}] {}", warning.message),
        None => format!("warning: {}", warning.message),
    });
    let plan = decision.plan.supplies().map(|step| format!("plan: {step}"));
    decision.violations.iter().map(ToString::to_string).chain(warnings).chain(plan)
}
