use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Restricted profile only. Without no_new_privs, a setuid file in the image makes the \
             container's user root.",
    instead: "Set allowPrivilegeEscalation: false. mountwarden's fusermount needs no setuid bit.",
    grant: "waive = [\"privilege-escalation\"]",
    reach: Reach::up_to(Profile::Restricted, &[Specs, Manifests])
        .unless(GrantedPrivileged)
        .and_execs(|own, exec| own.no_new_privileges && !exec.no_new_privileges),
    check: Check::Waivable(check),
};

fn check(container: &Container, _: &Allowance) -> Option<String> {
    (!container.process.no_new_privileges)
        .then(|| "it can gain privileges: set allowPrivilegeEscalation: false".into())
}
