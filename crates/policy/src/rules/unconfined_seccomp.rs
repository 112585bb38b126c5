use super::prelude::*;
use crate::Rule;

pub const RULE: Definition = Definition {
    guards: "Manifests only. An Unconfined seccomp profile opens every system call, also on a node \
             that would confine the container by default.",
    instead: "Remove seccompProfile, or set it to RuntimeDefault, or to a Localhost profile that \
              allows what the program does.",
    grant: "waive = [\"unconfined-seccomp\"]",
    reach: Reach::up_to(Profile::Baseline, &[Manifests, PodFields]).unless(GrantedPrivileged),
    check: Check::Waivable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Option<String> {
    let is_for_seccomp_to_judge = allowance.is_restricted()
        && !container.identity.is_sandbox()
        && !container.spec.has_seccomp();
    // Add-ons turn seccomp off together with AppArmor, and a node asks only for that waiver.
    let is_waived =
        [Rule::Seccomp, Rule::SecurityModule].iter().any(|it| allowance.waive.contains(it));
    (container.manifest()?.unconfined_seccomp && !is_for_seccomp_to_judge && !is_waived)
        .then(|| "it turns seccomp off: set seccompProfile to RuntimeDefault".into())
}
