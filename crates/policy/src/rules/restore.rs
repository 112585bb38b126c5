use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "A restored container takes its capabilities and mounts from the checkpoint, which \
                 cannot be judged.",
        instead: "Start the container from its image.",
        grant: "profile = \"privileged\"",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::StillApplies,
        manifest_only: false,
        announced: false,
        sandbox: false,
        pod_fields: false,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    container.restoring.then(|| {
        let message = "it restores a checkpoint, whose privileges cannot be seen: start it from \
                       its image, or ask for the privileged profile";
        (message.into(), Allowance { profile: Some(Profile::Privileged), ..Allowance::default() })
    })
}
