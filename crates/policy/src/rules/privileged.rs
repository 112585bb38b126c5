use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "A privileged container has every capability and device, and an open /proc and /sys. \
             It is root on the node.",
    instead: "Ask for the one capability that it uses. The pod annotations mountwarden/fuse, \
              mountwarden/devices and mountwarden/sysctls supply those with no privilege. For a \
              host log, grant make_writable.",
    grant: "privileged = true",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Announcements, Manifests])
        .unless(GrantedPrivileged),
    check: Check::Grantable(check),
};

fn check(container: &Container, _: &Allowance) -> Finding {
    container.is_surely_privileged().then(|| {
        let message = format!(
            "it is privileged: ask only for the capabilities that it uses ({FUSE_HINT}), \
             or for a grant of privileged"
        );
        (message, Allowance { privileged: true, ..Allowance::default() })
    })
}
