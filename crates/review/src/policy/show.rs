//! `mountwarden policy show`.

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_policy::language::{BUILTIN_NAME, writer};
use mountwarden_policy::{Origin, Policy, Sourced, timestamp};
use serde_json::{Value, json};

use super::Choice;
use crate::machine::Machine;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// Print it as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        let policy = self.policy.load(machine)?;
        if self.json {
            output::json_line(&as_json(&policy))
        } else {
            output::line(as_toml(&policy))
        }?;
        Ok(Outcome::Fine)
    }
}

/// A whole policy in itself: saved as the only file, it gives the same verdicts.
fn as_toml(policy: &Policy) -> String {
    let from = |origin: &Origin| {
        if origin.file == BUILTIN_NAME { BUILTIN_NAME.into() } else { origin.to_string() }
    };
    let Policy { mode, profile, propagation, union_paths, grants, unions } = policy;
    let mut sections = vec![
        "version = 1\nbuiltin = false # what is kept of the built-in policy is written out below\n"
            .to_owned(),
        format!(
            "[defaults]\nmode = \"{}\" # {}\nprofile = \"{}\" # {}\npropagation = \"{}\" # {}\n\
             union_paths = {} # {}\n",
            mode.value,
            from(&mode.origin),
            profile.value,
            from(&profile.origin),
            propagation.value,
            from(&propagation.origin),
            union_paths.value,
            from(&union_paths.origin),
        ),
    ];
    for Sourced { value, origin } in grants {
        sections.push(format!("# {}\n{}", from(origin), writer::grant(value)));
    }
    for Sourced { value, origin } in unions {
        sections.push(format!("# {}\n{}", from(origin), writer::union(value)));
    }
    sections.join("\n").trim_end().to_owned()
}

fn as_json(policy: &Policy) -> Value {
    let grants = policy.grants.iter().map(|Sourced { value: grant, origin }| {
        json!({
            "name": grant.name,
            "match": grant.matches,
            "expires": grant.expires.map(timestamp),
            "allows": grant.allows,
            "origin": origin,
        })
    });
    let unions = policy.unions.iter().map(|Sourced { value: union, origin }| {
        json!({
            "path": union.path,
            "match": union.matches,
            "strategy": union.strategy,
            "collect": union.collect,
            "origin": origin,
        })
    });
    json!({
        "defaults": {
            "mode": policy.mode,
            "profile": policy.profile,
            "propagation": policy.propagation,
            "union_paths": policy.union_paths,
        },
        "grants": Vec::from_iter(grants),
        "unions": Vec::from_iter(unions),
    })
}
