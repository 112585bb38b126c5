use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests only. A HostProcess container runs directly on a Windows node, with its \
                 network and its files.",
        instead: "Run an ordinary Windows container.",
        grant: "privileged = true",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::CoveredByGrant,
        manifest_only: true,
        announced: false,
        sandbox: false,
        pod_fields: true,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    container.manifest?.host_process.then(|| {
        let message = "it runs as a process of a Windows node: remove hostProcess, or ask for a \
                       grant of privileged";
        (message.into(), Allowance { privileged: true, ..Allowance::default() })
    })
}
