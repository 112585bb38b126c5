//! What the manifests and specs in files need.

use std::path::PathBuf;

use anyhow::{Result, bail};
use mountwarden_console::output;
use mountwarden_manifest::{Finding, Judge, Judgement};
use mountwarden_policy::{Allowance, Origin, Policy, Settings, Sourced, Violation};

use super::{NOT_LITERAL, Wanted, reads_back};
use crate::inputs::Reading;
use crate::machine::Machine;

/// Returns what was not judged.
pub fn add(
    machine: &dyn Machine,
    wanted: &mut Wanted,
    reading: &Reading,
    paths: &[PathBuf],
    policy: &Policy,
    settings: &Settings,
) -> Result<Vec<String>> {
    let read = reading.all(paths, settings, &mut |_, spec| {
        for violation in spec.judge(machine, policy, settings).violations {
            wanted.add_container((spec.bundle.identity.clone(), violation.needs), &[]);
        }
        Ok(())
    })?;
    if !read.errors.is_empty() {
        read.errors.iter().chain(&read.notes).for_each(output::note);
        bail!("no grants were written, since they would leave out what could not be read");
    }
    let judge = Judge::new(&read.inventory, policy, settings, machine.facts().now());
    judge.all().for_each(|judgement| wanted.add_workload(&judge, &judgement));
    Ok(read.notes)
}

impl Wanted {
    pub fn add_workload<'a>(&mut self, judge: &Judge<'a>, judgement: &Judgement<'a>) {
        let (mut offered, mut is_literal) = (Vec::new(), true);
        for Finding { container, violation: Violation { needs, .. }, .. } in &judgement.findings {
            match judgement.grant(*container, needs).filter(reads_back) {
                Some(value) => {
                    self.by_match.entry(value.matches.clone()).or_default().absorb(needs);
                    offered
                        .push(Sourced { value, origin: Origin { file: String::new(), line: 0 } });
                }
                None => is_literal &= *needs == Allowance::default(),
            }
        }
        let workload = judgement.workload;
        if !is_literal {
            self.leave_out(workload, NOT_LITERAL);
        } else if !judgement.findings.is_empty()
            && !judge.with(&offered, workload).findings.is_empty()
        {
            let what = if offered.is_empty() { "what" } else { "all that" };
            let why =
                format!("no grant allows {what} it asks; mountwarden check says what that is");
            self.leave_out(workload, &why);
        }
    }
}
