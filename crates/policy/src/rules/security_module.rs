use super::prelude::*;
use crate::manifest::SELINUX_TYPES;
use crate::spec::Process;

pub const RULE: Definition = Definition {
    guards: "SELinux and AppArmor hold a container that has slipped its other bounds. This rule \
             wants the engine's SELinux user and role with a container type, and a profile where \
             node.toml says apparmor = true.",
    instead: "Remove user, role and type from seLinuxOptions. Use the RuntimeDefault AppArmor \
              profile, or a Localhost one that allows what the program does.",
    grant: "waive = [\"security-module\"]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Manifests, PodFields])
        .unless(Privileged)
        .and_execs(changes_label),
    check: Check::Waivable(check),
};

const SELINUX_USERS: &[&str] = &["system_u"];
const SELINUX_ROLES: &[&str] = &["system_r"];

fn changes_label(own: &Process, exec: &Process) -> bool {
    let changed = |before: &str, after: &str| !after.is_empty() && after != before;
    changed(&own.apparmor_profile, &exec.apparmor_profile)
        || changed(&own.selinux_label, &exec.selinux_label)
}

fn check(container: &Container, _: &Allowance) -> Option<String> {
    let asked = match container.manifest() {
        Some(it) => describe(it.selinux.unusual_parts(), it.unconfined_apparmor),
        None => in_spec(container),
    };
    (!asked.is_empty()).then(|| format!("it runs with {asked}: keep the engine's default"))
}

fn in_spec(container: &Container) -> String {
    let label = &container.process.selinux_label;
    // The level, which comes last, is the pod's to choose.
    let mut parts = label.split(':');
    let selinux = [("user", SELINUX_USERS), ("role", SELINUX_ROLES), ("type", SELINUX_TYPES)]
        .into_iter()
        .map(|(part, usual)| (part, usual, parts.next().unwrap_or_default()))
        .filter(|(_, usual, name)| !label.is_empty() && !usual.contains(name))
        .map(|(part, _, name)| (part, name));
    describe(selinux, container.settings.apparmor && !container.process.has_apparmor_profile())
}

fn describe<'a>(selinux: impl Iterator<Item = (&'a str, &'a str)>, unconfined: bool) -> String {
    let selinux = selinux.map(|(part, name)| format!("the SELinux {part} {}", quoted(name)));
    listed(selinux.chain(unconfined.then(|| "no AppArmor profile".into())))
}
