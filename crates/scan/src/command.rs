//! `mountwarden scan`.

use std::collections::BTreeSet;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_node::Store;
use mountwarden_policy::{Settings, Verdict};
use mountwarden_review::policy::Choice;
use serde_json::json;

use crate::containers::{Scan, Scanned, print_table};
use crate::stopped::Slot;
use crate::this_node::ThisNode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// Show only those that this policy refuses, and the node does not refuse already
    #[arg(long, requires = "policy")]
    newly_refused: bool,
    /// Print a line of JSON for each container
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let (policy, settings) = (self.policy.load(&ThisNode)?, self.policy.settings(&ThisNode)?);
        let Scan { mut all, has_failed, unseen } = Scan::of_node(&policy, &settings, None)?;
        unseen.iter().for_each(output::note);
        if self.newly_refused {
            let already = refused_already(&settings)?;
            all.retain(|one| one.is_newly_refused(&already));
        }
        if self.json {
            all.iter().try_for_each(print_json)?;
        } else if all.is_empty() && self.newly_refused {
            output::line("No container would be newly refused.")?;
        } else if all.is_empty() {
            output::line("No container is running.")?;
        } else {
            // An allowed sandbox says nothing that its containers do not.
            print_table(all.iter().filter(|one| {
                !one.identity.is_sandbox() || one.decision.verdict != Verdict::Allow
            }))?;
        }
        let worst = all.iter().map(|judged| judged.decision.verdict.into()).max();
        Ok(if has_failed { Outcome::BadInput } else { worst.unwrap_or(Outcome::Fine) })
    }
}

/// The containers that the policy in force denies. Where mountwarden is not installed, there is none.
pub fn refused_already(settings: &Settings) -> Result<BTreeSet<Slot>> {
    if !Ledger::read(&Sysroot::live()?)?.is_installed() {
        return Ok(BTreeSet::new());
    }
    let (_, in_force) = Store::of_node().in_force();
    let scan = Scan::of_node(&in_force, settings, None)?;
    Ok(scan.all.iter().filter(|one| one.is_denied()).map(Scanned::key).collect())
}

fn print_json(Scanned { id, state, identity, decision, .. }: &Scanned) -> Result<()> {
    let pod = identity.pod();
    output::json_line(&json!({
        "id": id,
        "namespace": identity.namespace(),
        "pod": pod.and_then(|pod| pod.name.as_ref()),
        "container": pod.and_then(|pod| pod.container.as_ref()),
        "sandbox": identity.is_sandbox(),
        "state": state,
        "verdict": decision.verdict,
        "violations": decision.violations,
        "warnings": decision.warnings,
    }))
}
