use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::manifest::Manifest;
use crate::model::{Allowance, Profile};
use crate::spec::Process;
use crate::text::{listed, quoted};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "SELinux and AppArmor hold a container that has slipped its other bounds. This \
                 rule wants the engine's SELinux user and role with a container type, and a \
                 profile where node.toml says apparmor = true.",
        instead: "Remove user, role and type from seLinuxOptions. Use the RuntimeDefault AppArmor \
                  profile, or a Localhost one that allows what the program does.",
        grant: "waive = [\"security-module\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::CoveredByContainer,
        manifest_only: false,
        announced: false,
        sandbox: false,
        pod_fields: true,
        exec: Some(changes_label),
        waivable: true,
    },
    check,
    warn: None,
};

const SELINUX_USERS: &[&str] = &["system_u"];
const SELINUX_ROLES: &[&str] = &["system_r"];
pub const SELINUX_TYPES: &[&str] =
    &["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

fn changes_label(own: &Process, exec: &Process) -> bool {
    let changed = |before: &str, after: &str| !after.is_empty() && after != before;
    changed(&own.apparmor_profile, &exec.apparmor_profile)
        || changed(&own.selinux_label, &exec.selinux_label)
}

fn check(container: &Container, _: &Allowance) -> Finding {
    let asked = container.manifest.map_or_else(|| in_spec(container), in_manifest);
    if asked.is_empty() {
        return None;
    }
    Rule::SecurityModule.waived(format!("it runs with {asked}: keep the engine's default"))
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

fn in_manifest(manifest: &Manifest) -> String {
    describe(manifest.selinux.unusual_parts(), manifest.unconfined_apparmor)
}

fn describe<'a>(selinux: impl Iterator<Item = (&'a str, &'a str)>, unconfined: bool) -> String {
    let selinux = selinux.map(|(part, name)| format!("the SELinux {part} {}", quoted(name)));
    listed(selinux.chain(unconfined.then(|| "no AppArmor profile".into())))
}
