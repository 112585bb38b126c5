use super::definition::{Definition, FUSE_HINT, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "A privileged container has every capability and device, and an open /proc and \
                 /sys. It is root on the node.",
        instead: "Ask for the one capability or device that it uses. For FUSE, set the pod \
                  annotation mountwarden/fuse and grant fuse = true. For a host log, grant \
                  make_writable.",
        grant: "privileged = true",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::StillApplies,
        manifest_only: false,
        announced: true,
        sandbox: false,
        pod_fields: false,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    (container.is_surely_privileged() && !allowance.privileged).then(|| {
        let message = format!(
            "it is privileged: ask only for the capabilities that it uses ({FUSE_HINT}), \
             or for a grant of privileged"
        );
        (message, Allowance { privileged: true, ..Allowance::default() })
    })
}
