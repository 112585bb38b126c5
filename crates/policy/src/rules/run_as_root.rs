use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Restricted profile only. Root in a container is one kernel bug from root on the node.",
    instead: "Set runAsNonRoot and runAsUser, or hostUsers: false. In place of chown, set \
              fsGroup or the pod annotation mountwarden/own-paths. To write a host log, grant \
              make_writable.",
    grant: "waive = [\"run-as-root\"]",
    reach: Reach::up_to(Profile::Restricted, &[Specs, Manifests, PodFields])
        .and_execs(|own, exec| exec.user.uid == 0 && own.user.uid != 0),
    check: Check::Waivable(check),
};

fn check(container: &Container, _: &Allowance) -> Option<String> {
    if container.user_namespace {
        None
    } else if container.process.user.uid == 0 {
        Some("it runs as root: set runAsUser, or hostUsers: false".into())
    } else if container.manifest().is_some_and(|manifest| manifest.may_run_as_root) {
        Some("it may run as root: set runAsNonRoot: true, or hostUsers: false".into())
    } else {
        None
    }
}
