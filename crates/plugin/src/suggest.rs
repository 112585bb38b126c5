//! `kubectl mountwarden suggest`.

use anyhow::Result;
use mountwarden_console::output::Outcome;
use mountwarden_review::policy::suggest::Output;

use crate::kubectl::Kubectl;
use crate::policy::Choice;
use crate::workloads::Scope;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: Choice,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self, kubectl: &Kubectl) -> Result<Outcome> {
        let mut policy = self.policy.load(kubectl)?.0.policy;
        let mut wanted = self.output.begin(&mut policy)?;
        self.scope.walk(kubectl, [&policy].into_iter(), |batch| {
            let judge = batch.judge(&policy);
            let all = batch.workloads.iter().map(|workload| judge.judge(workload));
            all.filter(|it| !judge.repeats_its_owner(it))
                .for_each(|it| wanted.add_workload(&judge, &it));
            Ok(())
        })?;
        self.output.print(wanted, &policy, &[])
    }
}
