use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "A restored container takes its capabilities and mounts from the checkpoint, which \
             cannot be judged.",
    instead: "Start the container from its image.",
    grant: "profile = \"privileged\"",
    reach: Reach::up_to(Profile::Baseline, &[Specs]),
    check: Check::Grantable(check),
};

fn check(container: &Container, _: &Allowance) -> Finding {
    container.restoring.then(|| {
        let message = "it restores a checkpoint, whose privileges cannot be seen: start it from \
                       its image, or ask for the privileged profile";
        (message.into(), Allowance { profile: Some(Profile::Privileged), ..Allowance::default() })
    })
}
