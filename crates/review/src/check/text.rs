//! Results for people.

use std::path::Path;

use anyhow::Result;
use mountwarden_console::output::{self, Tone, paint};
use mountwarden_manifest::{Judge, Judgement, Note, Position};
use mountwarden_policy::language::writer;
use mountwarden_policy::{Decision, Identity, Rule, Verdict, printable, quoted};

use super::{Report, UNJUDGED};
use crate::inputs::Read;

#[derive(Default)]
pub(super) struct Text {
    /// By verdict.
    counts: [usize; 3],
    repeats: usize,
}

pub fn print(
    verdict: Verdict,
    heading: String,
    details: impl IntoIterator<Item = String>,
) -> Result<()> {
    let mut text = format!("{}  {}", paint(verdict.into(), verdict), printable(&heading));
    details.into_iter().for_each(|line| text.extend(["\n  ", &printable(&line)]));
    output::line(text)
}

fn labelled(label: &str, rule: Option<Rule>, message: &str) -> String {
    match rule {
        Some(rule) => format!("{label}: [{rule}] {message}"),
        None => format!("{label}: {message}"),
    }
}

/// The lines below a workload's heading. `locate` says where a line of its manifest is.
pub fn details(judgement: &Judgement, locate: impl Fn(usize) -> String) -> Vec<String> {
    let Judgement { findings, advice, warnings, depends, plan, .. } = judgement;
    let at = |container: Option<&str>, Position { line, field }: &Position| {
        let container = container.map(|name| format!("container {}, ", quoted(name)));
        format!("  at {}{}{field}", locate(*line), container.unwrap_or_default())
    };
    let mut lines = Vec::new();
    for finding in findings {
        lines.extend([finding.violation.to_string(), at(finding.container, &finding.place)]);
        if let Some(grant) = judgement.grant(finding.container, &finding.violation.needs) {
            let allows = writer::allowance(&grant.allows).join(", ");
            let matches = writer::selector(&grant.matches);
            lines.push(format!("  grant: {allows}, with match = {matches}"));
        }
    }
    for (label, notes) in [("instead", advice), ("warning", warnings), ("depends", depends)] {
        for Note { container, place, rule, message } in notes {
            lines.extend([labelled(label, *rule, message), at(*container, place)]);
        }
    }
    lines.extend(plan.iter().map(|(name, step)| format!("plan for {}: {step}", quoted(name))));
    lines
}

impl Report for Text {
    fn spec(&mut self, path: &Path, identity: &Identity, decision: &Decision) -> Result<()> {
        let violations = decision.violations.iter().map(ToString::to_string);
        let warnings = decision.warnings.iter().map(|it| labelled("warning", it.rule, &it.message));
        let plan = decision.plan.supplies().map(|step| format!("plan: {step}"));
        let heading = format!("{}: {identity}", path.display());
        print(decision.verdict, heading, violations.chain(warnings).chain(plan))
    }

    fn workload(&mut self, judge: &Judge, judgement: &Judgement) -> Result<()> {
        let Judgement { workload, verdict, .. } = judgement;
        self.counts[*verdict as usize] += 1;
        if judge.repeats_its_owner(judgement) {
            self.repeats += 1;
            return Ok(());
        }
        let lines = details(judgement, |line| format!("{}:{line}: ", workload.file));
        print(*verdict, format!("{}:{}: {workload}", workload.file, workload.line), lines)
    }

    fn finish(&mut self, read: &Read) -> Result<()> {
        for unjudged in &read.inventory.unjudged {
            let heading = printable(&format!("{}:{}: {unjudged}", unjudged.file, unjudged.line));
            output::line(format!("{}  {heading}", paint(Tone::Caution, UNJUDGED)))?;
        }
        let [allowed, audited, denied] = self.counts;
        let (all, skipped) = (allowed + audited + denied, read.inventory.skipped);
        if all == 0 || all + skipped == 1 {
            return Ok(());
        }
        let mut summary =
            format!("Workloads: {allowed} allowed, {audited} audited, {denied} denied.");
        if self.repeats > 0 {
            summary += &format!(" Not shown, as they only repeat their owners: {}.", self.repeats);
        }
        if skipped > 0 {
            summary += &format!(" Other objects skipped: {skipped}.");
        }
        output::line(summary)
    }
}
