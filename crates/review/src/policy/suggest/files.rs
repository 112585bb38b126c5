//! What the manifests and specs in files need.

use std::path::PathBuf;

use anyhow::{Result, bail};
use mountwarden_console::output;
use mountwarden_manifest::{Judge, Judgement};
use mountwarden_policy::{Allowance, Policy, Settings};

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
    judge.all().for_each(|judgement| wanted.add_workload(&judgement));
    Ok(read.notes)
}

impl Wanted {
    pub fn add_workload(&mut self, judgement: &Judgement) {
        for (container, needs) in
            judgement.findings.iter().map(|it| (it.container, &it.violation.needs))
        {
            match judgement.grant(container, needs).filter(reads_back) {
                Some(grant) => self.by_match.entry(grant.matches).or_default().absorb(needs),
                None if *needs == Allowance::default() => self.leave_out(
                    judgement.workload,
                    "no grant allows what it asks; mountwarden check says what that is",
                ),
                None => self.leave_out(judgement.workload, NOT_LITERAL),
            }
        }
    }
}
