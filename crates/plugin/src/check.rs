//! `kubectl mountwarden check`.

use std::collections::HashSet;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_manifest::{Judge, Judgement, Workload};
use mountwarden_policy::{Rule, Verdict, fits, quoted};
use mountwarden_review::check::{json, text};
use serde::Serialize;
use serde_json::Value;

use crate::kubectl::Kubectl;
use crate::policy::{Choice, Gates};
use crate::workloads::{Batch, Scope};

const NODE: &str = "node";
const TRIAL: &str = "trial";
const ADMISSION: &str = "admission";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    #[command(flatten)]
    scope: Scope,
    /// Print a line of JSON for each workload
    #[arg(long)]
    json: bool,
}

/// The judges of one [`Gates`].
struct Judges<'a> {
    main: Judge<'a>,
    trial: Option<Judge<'a>>,
    admission: bool,
}

/// How a workload fares at all of the gates.
struct Fate<'a> {
    /// The harsher of the policy's and the trial's.
    judgement: Judgement<'a>,
    repeats_its_owner: bool,
    refused_by: Vec<&'static str>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    line: json::Line<'a>,
    refused_by: &'a [&'static str],
}

#[derive(Default)]
struct Tally {
    /// By verdict.
    counts: [usize; 3],
    newly_refused: usize,
    /// The controllers that have been printed.
    shown: HashSet<String>,
}

impl Args {
    pub fn run(self, kubectl: &Kubectl) -> Result<Outcome> {
        let (gates, in_force) = self.policy.load(kubectl)?;
        if self.scope.is_whole_cluster() {
            warn_of_idle_trial(kubectl, &gates);
        }
        let mut tally = Tally::default();
        let policies = gates.policies().chain(in_force.iter().flat_map(Gates::policies));
        self.scope.walk(kubectl, policies, |batch| {
            let judges = Judges::of(&gates, &batch);
            let before = in_force.as_ref().map(|gates| Judges::of(gates, &batch));
            for workload in batch.workloads {
                let fate = judges.fate(workload);
                let is_new = fate.judgement.verdict == Verdict::Deny
                    && before.as_ref().is_none_or(|it| fate.is_worse_than(&it.fate(workload)));
                tally.counts[fate.judgement.verdict as usize] += 1;
                tally.newly_refused += usize::from(is_new);
                if is_new || !self.policy.is_candidate() {
                    self.print(&fate, &mut tally.shown)?;
                }
            }
            Ok(())
        })?;
        let Tally { counts: [allowed, audited, denied], newly_refused, .. } = tally;
        if !self.json {
            output::line(format!(
                "Workloads: {allowed} allowed, {audited} audited, {denied} denied."
            ))?;
            if self.policy.is_candidate() {
                output::line(format!("Newly refused: {newly_refused}."))?;
            }
        }
        Ok(if newly_refused == 0 { Outcome::Fine } else { Outcome::Findings })
    }

    fn print(&self, fate: &Fate, shown: &mut HashSet<String>) -> Result<()> {
        let Fate { judgement, refused_by, .. } = fate;
        if self.json {
            return output::json_line(&Line { line: json::Line::of(judgement), refused_by });
        }
        let Judgement { workload, owner, verdict, warnings, .. } = judgement;
        let is_said =
            fate.repeats_its_owner && owner.is_some_and(|it| shown.contains(&it.to_string()));
        if is_said || *verdict == Verdict::Allow && warnings.is_empty() {
            return Ok(());
        }
        shown.extend((workload.kind != "Pod").then(|| workload.to_string()));
        let mut lines = text::details(judgement, |_| String::new());
        lines.extend(match (verdict, &refused_by[..]) {
            (Verdict::Deny, []) => {
                Some("refused by: nothing yet, since only admission sees this".into())
            }
            (Verdict::Deny, gates) => Some(format!("refused by: {}", gates.join(", "))),
            _ => None,
        });
        text::print(*verdict, workload.to_string(), lines)
    }
}

impl<'a> Judges<'a> {
    fn of(gates: &'a Gates, batch: &Batch<'a>) -> Self {
        let trial = gates.trial.as_ref().map(|policy| batch.judge(policy));
        Self { main: batch.judge(&gates.policy), trial, admission: gates.admission }
    }

    fn fate(&self, workload: &'a Workload) -> Fate<'a> {
        let main = (&self.main, self.main.judge(workload));
        let trial = self.trial.as_ref().map(|judge| (judge, judge.judge(workload)));
        let at_admission =
            self.admission && main.1.verdict == Verdict::Deny && !workload.is_mirror();
        let gates = [
            (NODE, is_refused_on_a_node(&main.1)),
            (TRIAL, trial.as_ref().is_some_and(|it| is_refused_on_a_node(&it.1))),
            (ADMISSION, at_admission),
        ];
        let (judge, judgement) = trial.filter(|it| it.1.verdict > main.1.verdict).unwrap_or(main);
        Fate {
            repeats_its_owner: judge.repeats_its_owner(&judgement),
            judgement,
            refused_by: gates.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
        }
    }
}

fn is_refused_on_a_node(judgement: &Judgement) -> bool {
    let mut denials = judgement.findings.iter().filter(|it| it.verdict == Verdict::Deny);
    denials.any(|it| Rule::in_scope(mountwarden_policy::Scope::Specs).contains(&it.violation.rule))
}

impl Fate<'_> {
    /// For one that is denied.
    fn is_worse_than(&self, before: &Self) -> bool {
        let had = |gate| before.refused_by.contains(&gate);
        // A trial's nodes went by the same policy as the others.
        let is_new = |&gate: &_| !(had(gate) || gate == TRIAL && had(NODE));
        before.judgement.verdict != Verdict::Deny || self.refused_by.iter().any(is_new)
    }
}

/// Helm cannot see the nodes when it only renders the chart.
fn warn_of_idle_trial(kubectl: &Kubectl, gates: &Gates) {
    let mut idle = gates.trial_nodes.clone();
    if idle.is_empty() {
        return;
    }
    let listed = kubectl.list("nodes", None, "", |page| {
        for node in page.items {
            let node: Value = serde_json::from_str(node.get())?;
            idle.retain(|it| !fits(it, node["metadata"]["name"].as_str().unwrap_or_default()));
        }
        Ok(())
    });
    match listed {
        Ok(()) => idle.iter().for_each(|pattern| {
            output::note(format!("warning: {} in trial.nodes fits no node", quoted(pattern)));
        }),
        Err(error) => output::note(format!("warning: trial.nodes is not checked: {error:#}")),
    }
}
