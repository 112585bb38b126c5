//! `kubectl mountwarden grants`.
//!
//! Each grant is split into parts that allow one thing each. A workload needs the parts that are
//! left after dropping all that it can do without. So where two grants overlap, one stays needed,
//! and all that nobody needs can go together.

use std::collections::BTreeSet;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome, Tone};
use mountwarden_manifest::{Judge, Workload};
use mountwarden_policy::language::{BUILTIN_NAME, writer};
use mountwarden_policy::{
    Allowance, Grant, Mode, Policy, Rule, Scope as RuleScope, Sourced, fits, listed, printable,
};
use mountwarden_sources::chart::CHARTS_GRANT;
use serde::Serialize;
use serde_json::{Value, json};

use crate::kubectl::Kubectl;
use crate::policy::Choice;
use crate::workloads::{Scope, now};

const MAX_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    /// Print a line of JSON for each grant
    #[arg(long)]
    json: bool,
}

/// One key of a grant, or one item of a key's list.
#[derive(Serialize)]
struct Part {
    /// The grant, with nothing else allowed.
    #[serde(skip)]
    grant: Sourced<Grant>,
    /// As TOML.
    allows: String,
    needed_by: BTreeSet<String>,
    /// No manifest shows whether it is needed.
    node_only: bool,
}

impl Args {
    pub fn run(self, kubectl: &Kubectl) -> Result<Outcome> {
        let mut policy = self.policy.load(kubectl)?.0.policy;
        policy.mode.value = Mode::Enforce;
        let mut parts = Vec::new();
        for grant in &policy.grants {
            parts.push(Part::all_of(grant)?);
        }
        let mut in_force = Vec::from_iter(parts.iter_mut().flatten());
        in_force.retain(|part| !part.grant.value.has_expired(now()));
        in_force.sort_by_key(|part| part.worth());
        find_needs(kubectl, &policy, &mut in_force)?;

        let mut grants = Vec::from_iter(policy.grants.iter().zip(parts));
        // Nobody can take these out of the policy.
        for (_, parts) in grants.iter_mut().filter(|(grant, _)| is_fixed(grant)) {
            parts.retain(|part| !part.needed_by.is_empty());
        }
        grants.retain(|(grant, parts)| !is_fixed(grant) || !parts.is_empty());
        if self.json { print_json(&grants) } else { print_table(&grants) }.map(|()| Outcome::Fine)
    }
}

fn is_fixed(grant: &Sourced<Grant>) -> bool {
    grant.origin.file == BUILTIN_NAME || grant.value.name == CHARTS_GRANT
}

impl Part {
    fn all_of(whole: &Sourced<Grant>) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        for (key, value) in json!(whole.value.allows).as_object().into_iter().flatten() {
            let values = match value {
                Value::Array(items) => items.iter().map(|item| json!([item])).collect(),
                value => vec![value.clone()],
            };
            for value in values {
                let allows: Allowance = serde_json::from_value(json!({key: value}))?;
                let Some(text) = writer::allowance(&allows).pop() else { continue };
                let is_unseen =
                    |rule: &Rule| !rule.definition().reach.scopes.iter().any(is_manifests);
                let node_only = !whole.value.has_expired(now())
                    && (whole.value.matches.standalone
                        || !allows.devices.is_empty()
                        || allows.waive.iter().any(is_unseen));
                let mut grant = whole.clone();
                grant.value.allows = allows;
                parts.push(Self { grant, allows: text, needed_by: BTreeSet::new(), node_only });
            }
        }
        Ok(parts)
    }

    /// Of two parts that would each do, the one of less worth is dropped.
    fn worth(&self) -> impl Ord + use<> {
        let Grant { expires, allows, matches, .. } = &self.grant.value;
        let is_narrow = allows.profile.is_none() && allows.mode.is_none() && !allows.privileged;
        (is_fixed(&self.grant), expires.unwrap_or(i64::MAX), is_narrow, !matches.pod.is_empty())
    }

    fn can_go(&self) -> bool {
        self.needed_by.is_empty() && !self.node_only
    }
}

fn is_manifests(scope: &RuleScope) -> bool {
    matches!(scope, RuleScope::Manifests | RuleScope::PodFields)
}

fn find_needs(kubectl: &Kubectl, policy: &Policy, parts: &mut [&mut Part]) -> Result<()> {
    Scope::default().walk(kubectl, [policy].into_iter(), |batch| {
        let judge = batch.judge(policy);
        for workload in batch.workloads {
            let is_near = |index: &usize| {
                let mut patterns = parts[*index].grant.value.matches.namespace_patterns();
                patterns.any(|pattern| fits(pattern, &workload.namespace))
            };
            let near = Vec::from_iter((0..parts.len()).filter(is_near));
            let (owner, needed) = needs(&judge, workload, &near, |index| &parts[index].grant);
            let name = format!("{} {}/{}", owner.kind, owner.namespace, owner.name());
            needed.into_iter().for_each(|index| _ = parts[index].needed_by.insert(name.clone()));
        }
        Ok(())
    })
}

/// The workload or its owner, and those of the parts `near` without which it would fare otherwise.
fn needs<'a, 'g>(
    judge: &Judge<'a>,
    workload: &'a Workload,
    near: &[usize],
    grant: impl Fn(usize) -> &'g Sourced<Grant>,
) -> (&'a Workload, Vec<usize>) {
    let under = |kept: &[usize]| judge.under(kept.iter().map(|&index| grant(index)), workload);
    let (whole, mut kept, mut groups) = (under(near), near.to_vec(), vec![near]);
    while let Some(group) = groups.pop() {
        let fewer =
            Vec::from_iter(kept.iter().copied().filter(|it| group.binary_search(it).is_err()));
        if under(&fewer).fares_as(&whole) {
            kept = fewer;
        } else if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([second, first]);
        }
    }
    (whole.owner.unwrap_or(workload), kept)
}

fn print_json(grants: &[(&Sourced<Grant>, Vec<Part>)]) -> Result<()> {
    grants.iter().try_for_each(|(Sourced { value, origin }, parts)| {
        output::json_line(&json!({
            "name": value.name,
            "file": origin.file,
            "line": origin.line,
            "can_go": parts.iter().all(Part::can_go),
            "keys": parts,
        }))
    })
}

fn print_table(grants: &[(&Sourced<Grant>, Vec<Part>)]) -> Result<()> {
    let row = |part: &Part| {
        let Sourced { value: grant, origin } = &part.grant;
        let named = listed(part.needed_by.iter().take(MAX_NAMED));
        let who = match part.needed_by.len() {
            0 if grant.has_expired(now()) => "nobody: it has expired".into(),
            0 if part.node_only => "only a node can tell".into(),
            0 => "nobody".into(),
            1..=MAX_NAMED => named,
            all => format!("{named} and {} more", all - MAX_NAMED),
        };
        let tone = if part.can_go() { Tone::Caution } else { Tone::Plain };
        (tone, [grant.name.clone(), origin.to_string(), part.allows.clone(), who])
    };
    let rows = grants.iter().flat_map(|(_, parts)| parts).map(row).collect();
    output::table(["GRANT", "FILE", "ALLOWS", "NEEDED BY"], rows)?;
    let idle = grants.iter().filter(|(_, parts)| parts.iter().all(Part::can_go));
    match listed(idle.map(|(grant, _)| &grant.value.name)) {
        names if names.is_empty() => Ok(()),
        names => output::line(printable(&format!("Nobody needs any part of: {names}."))),
    }
}
