use super::prelude::*;
use crate::manifest::SELINUX_TYPES;
use crate::spec::Process;
use crate::{Engine, Rule};

pub const RULE: Definition = Definition {
    guards: "SELinux and AppArmor hold a container that has slipped its other bounds. This rule \
             wants the engine's SELinux user and role with a container type. It wants a label \
             where node.toml says selinux = true, and a profile where it says apparmor = true.",
    instead: "Remove user, role and type from seLinuxOptions, and label=disable from podman's \
              options. Use the RuntimeDefault AppArmor profile, or a Localhost one that allows \
              what the program does.",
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
    if label.is_empty() && container.settings.selinux && !loses_label(container) {
        return "no SELinux label".into();
    }
    // The level, which comes last, is the pod's to choose.
    let mut parts = label.split(':');
    let selinux = [("user", SELINUX_USERS), ("role", SELINUX_ROLES), ("type", SELINUX_TYPES)]
        .into_iter()
        .map(|(part, usual)| (part, usual, parts.next().unwrap_or_default()))
        .filter(|(_, usual, name)| !label.is_empty() && !usual.contains(name))
        .map(|(part, _, name)| (part, name));
    describe(selinux, container.settings.apparmor && !container.process.has_apparmor_profile())
}

/// Whether a host namespace may have cost it its label. That has a rule of its own, and whoever has
/// a grant for it could not keep the label.
fn loses_label(container: &Container) -> bool {
    // containerd labels every pod, so only CRI-O's get here.
    let engine = if container.identity.pod().is_some() { Engine::CriO } else { Engine::Podman };
    engine.drops_label_in().iter().any(|kind| container.host_namespaces.contains(kind))
}

fn describe<'a>(selinux: impl Iterator<Item = (&'a str, &'a str)>, unconfined: bool) -> String {
    let selinux = selinux.map(|(part, name)| format!("the SELinux {part} {}", quoted(name)));
    listed(selinux.chain(unconfined.then(|| "no AppArmor profile".into())))
}

impl Allowance {
    /// What its host namespaces amount to under SELinux and this engine, if that is more than it says.
    pub fn label_loss(&self, engine: Engine) -> Option<String> {
        let lost = engine.drops_label_in().iter().filter(|it| self.host_namespaces.contains(it));
        let lost = listed(lost);
        let is_said =
            self.privileged || self.is_unrestricted() || self.waive.contains(&Rule::SecurityModule);
        (!lost.is_empty() && !is_said).then(|| {
            format!(
                "also lifts SELinux: {engine} runs a container in the host's {lost} namespace \
                 with no label, as spc_t"
            )
        })
    }
}
