use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::model::{Allowance, Profile};
use crate::{Container, annotations};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "FUSE exposes more of the kernel, and a daemon can stall whoever reads its mount, \
                 so a pod gets it only by grant.",
        instead: "Use a CSI driver for that storage, or remove the annotation mountwarden/fuse.",
        grant: "fuse = true",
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
    (annotations::asks_for_fuse(container) && !allowance.allows_fuse()).then(|| {
        let message =
            format!("it asks for FUSE: remove {}, or ask for a grant of fuse", annotations::FUSE);
        (message, Allowance { fuse: true, ..Allowance::default() })
    })
}
