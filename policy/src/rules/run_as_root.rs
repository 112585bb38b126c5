use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::model::{Allowance, Profile};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Restricted profile only. Root in a container is one kernel bug from root on the \
                 node.",
        instead: "Set runAsUser, or hostUsers: false. To write a host log, grant make_writable.",
        grant: "waive = [\"run-as-root\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Restricted,
        privileged: Privileged::StillApplies,
        sandbox: false,
        exec: Some(|own, exec| exec.user.uid == 0 && own.user.uid != 0),
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, _: &Allowance) -> Finding {
    if container.process.user.uid != 0 || container.user_namespace {
        return None;
    }
    Rule::RunAsRoot.waived("it runs as root: set runAsUser, or hostUsers: false")
}
