use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Manifests only. A HostProcess container runs directly on a Windows node, with its \
             network and its files.",
    instead: "Run an ordinary Windows container.",
    grant: "privileged = true",
    reach: Reach::up_to(Profile::Baseline, &[Manifests, PodFields]).unless(GrantedPrivileged),
    check: Check::Grantable(check),
};

fn check(container: &Container, _: &Allowance) -> Finding {
    container.manifest()?.host_process.then(|| {
        let message = "it runs as a process of a Windows node: remove hostProcess, or ask for a \
                       grant of privileged";
        (message.into(), Allowance { privileged: true, ..Allowance::default() })
    })
}
