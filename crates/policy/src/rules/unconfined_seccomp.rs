use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests only. An Unconfined seccomp profile opens every system call, also on a \
                 node that would confine the container by default.",
        instead: "Remove seccompProfile, or set it to RuntimeDefault, or to a Localhost profile that \
                  allows what the program does.",
        grant: "waive = [\"unconfined-seccomp\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::CoveredByGrant,
        manifest_only: true,
        announced: false,
        sandbox: false,
        pod_fields: true,
        exec: None,
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let is_for_seccomp_to_judge = allowance.is_restricted()
        && !container.identity.is_sandbox()
        && !container.spec.has_seccomp();
    // Add-ons that turn AppArmor off turn seccomp off with it, and a node asks only for that waiver.
    let is_waived =
        [Rule::Seccomp, Rule::SecurityModule].iter().any(|it| allowance.waive.contains(it));
    if !container.manifest?.unconfined_seccomp || is_for_seccomp_to_judge || is_waived {
        return None;
    }
    Rule::UnconfinedSeccomp.waived("it turns seccomp off: set seccompProfile to RuntimeDefault")
}
