use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Restricted profile only. Without seccomp, a container reaches every system call.",
        instead: "Set seccompProfile to RuntimeDefault, or to a Localhost profile.",
        grant: "waive = [\"seccomp\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Restricted,
        privileged: Privileged::CoveredByGrant,
        manifest_only: false,
        announced: false,
        sandbox: false,
        pod_fields: false,
        exec: None,
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    if container.spec.has_seccomp() {
        return None;
    }
    Rule::Seccomp.waived("it has no seccomp profile: set seccompProfile to RuntimeDefault")
}
