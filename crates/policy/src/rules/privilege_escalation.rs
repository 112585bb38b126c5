use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Restricted profile only. Without no_new_privs, a setuid file in the image makes \
                 the container's user root.",
        instead: "Set allowPrivilegeEscalation: false. mountwarden's fusermount needs no setuid \
                  bit.",
        grant: "waive = [\"privilege-escalation\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Restricted,
        privileged: Privileged::CoveredByGrant,
        manifest_only: false,
        announced: false,
        sandbox: false,
        pod_fields: false,
        exec: Some(|own, exec| own.no_new_privileges && !exec.no_new_privileges),
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    if container.process.no_new_privileges {
        return None;
    }
    Rule::PrivilegeEscalation.waived("it can gain privileges: set allowPrivilegeEscalation: false")
}
