use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Restricted profile only. Without seccomp, a container reaches every system call.",
    instead: "Set seccompProfile to RuntimeDefault, or to a Localhost profile.",
    grant: "waive = [\"seccomp\"]",
    reach: Reach::up_to(Profile::Restricted, &[Specs, Manifests]).unless(GrantedPrivileged),
    check: Check::Waivable(check),
};

fn check(container: &Container, _: &Allowance) -> Option<String> {
    (!container.spec.has_seccomp())
        .then(|| "it has no seccomp profile: set seccompProfile to RuntimeDefault".into())
}
