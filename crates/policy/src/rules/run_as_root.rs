use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Restricted profile only. Root in a container is one kernel bug from root on the \
                 node.",
        instead: "Set runAsNonRoot and runAsUser, or hostUsers: false. To write a host log, grant \
                  make_writable.",
        grant: "waive = [\"run-as-root\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Restricted,
        privileged: Privileged::StillApplies,
        manifest_only: false,
        announced: false,
        sandbox: false,
        pod_fields: true,
        exec: Some(|own, exec| exec.user.uid == 0 && own.user.uid != 0),
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    if container.user_namespace {
        None
    } else if container.process.user.uid == 0 {
        Rule::RunAsRoot.waived("it runs as root: set runAsUser, or hostUsers: false")
    } else if container.manifest.is_some_and(|manifest| manifest.may_run_as_root) {
        Rule::RunAsRoot.waived("it may run as root: set runAsNonRoot: true, or hostUsers: false")
    } else {
        None
    }
}
