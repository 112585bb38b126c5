use super::prelude::*;
use crate::annotations;

pub const RULE: Definition = Definition {
    guards: "FUSE exposes more of the kernel, and a daemon can stall whoever reads its mount, so a \
             pod gets it only by grant.",
    instead: "Use a CSI driver for that storage, or remove the annotation mountwarden/fuse.",
    grant: "fuse = true",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Announcements, Manifests]),
    check: Check::Grantable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    (annotations::asks_for_fuse(container) && !allowance.fuse).then(|| {
        let message =
            format!("it asks for FUSE: remove {}, or ask for a grant of fuse", annotations::FUSE);
        (message, Allowance { fuse: true, ..Allowance::default() })
    })
}
