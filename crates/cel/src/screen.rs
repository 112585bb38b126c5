//! A first look, which spares most pods the judging.
//!
//! The API server copies a pod three times for a policy, and works out its variables twice. For a
//! match condition that fails, it copies the pod once. Such a condition can use no variable, so each
//! rule has a cheap sign here, without which it cannot be broken. A false alarm only costs time.

use std::collections::BTreeSet;

use mountwarden_policy::{Mode, Policy, Profile, Rule, annotations};

use crate::Action;
use crate::checks::{probes_with_a_host, rules_of, unusual_volume};
use crate::syntax::{names_regex, string, strings};

const MAX_NAMESPACES_CHARS: usize = 10_000;

/// Whether an item meets the condition. A long list does, so that this never runs out of budget.
fn any(list: &str, item: &str, condition: &str) -> String {
    format!("has({list}) && (size({list}) > 64 || {list}.exists({item}, {condition}))")
}

/// The signs in a pod, and those in its container `c`.
fn signs(policy: &Policy) -> (Vec<String>, Vec<String>) {
    // `context` is for the `securityContext` of either, which `$` stands for.
    let (mut pod, mut container, mut context) = (Vec::new(), Vec::new(), Vec::new());
    let mut keys = Vec::new();
    let is_restricted = policy.profile.value == Profile::Restricted;
    let annotation = |condition: &str| any("object.metadata.annotations", "key", condition);
    let effective =
        |field| format!("c.?securityContext.?{field}.or(object.spec.?securityContext.?{field})");
    for rule in rules_of(policy) {
        match rule {
            Rule::Privileged => context.push("has($.privileged) && $.privileged"),
            Rule::HostProcess => context.push("has($.windowsOptions)"),
            Rule::Capabilities => {
                container.extend(is_restricted.then(|| {
                    "c.?securityContext.?capabilities.?drop.orValue([]) != ['ALL']".into()
                }))
            }
            // This is the sign for what `capabilities` finds in that list, too.
            Rule::AddedCapabilities => context.push(
                "has($.capabilities) && has($.capabilities.add) && \
                 $.capabilities.add != ['NET_BIND_SERVICE']",
            ),
            Rule::HostNamespaces => {
                pod.extend(
                    ["Network", "PID", "IPC"].map(|kind| format!("has(object.spec.host{kind})")),
                );
            }
            Rule::HostPorts => container.push(any("c.ports", "port", "has(port.hostPort)")),
            Rule::ProbeHost => container.push(probes_with_a_host().map(|it| it.1).join(" || ")),
            Rule::HostPath => pod.push(any("object.spec.volumes", "v", "has(v.hostPath)")),
            Rule::UnmaskedProc => context.push("has($.procMount)"),
            Rule::Sysctls => {
                context.push("has($.sysctls)");
                keys.push(annotations::SYSCTLS);
            }
            Rule::SecurityModule => {
                context.push("has($.seLinuxOptions) || has($.appArmorProfile)");
                pod.push(annotation("key.startsWith('container.apparmor.')"));
            }
            Rule::UnconfinedSeccomp => {
                context.push("has($.seccompProfile) && $.seccompProfile.type != 'RuntimeDefault'");
            }
            Rule::Propagation => {
                container.push(any("c.volumeMounts", "m", "has(m.mountPropagation)"))
            }
            Rule::Fuse => keys.push(annotations::FUSE),
            Rule::Devices => keys.push(annotations::DEVICES),
            Rule::OwnPaths => keys.push(annotations::OWN_PATHS),
            Rule::VolumeTypes => pod.push(any("object.spec.volumes", "v", &unusual_volume())),
            Rule::RunAsRoot => {
                context.push("$.?runAsUser.orValue(1) == 0 || !$.?runAsNonRoot.orValue(true)");
                container.push(format!("!{}.hasValue()", effective("runAsNonRoot")));
            }
            Rule::PrivilegeEscalation => {
                container.push("c.?securityContext.?allowPrivilegeEscalation.orValue(true)".into());
            }
            Rule::Seccomp => container.push(format!("!{}.hasValue()", effective("seccompProfile"))),
            Rule::Restore | Rule::MountLeak => unreachable!("only a node sees it"),
        }
    }
    pod.extend((!keys.is_empty()).then(|| annotation(&format!("key in {}", strings(&keys)))));
    if !context.is_empty() {
        let context = format!("has($) && ({})", context.join(" ||\n"));
        container.push(context.replace('$', "c.securityContext"));
        pod.push(context.replace('$', "object.spec.securityContext"));
    }
    (pod, container)
}

/// The match condition, which is false only where the policy for `action` would find nothing.
pub fn match_condition(policy: &Policy, action: Action) -> String {
    let (mut pod, container) = signs(policy);
    for list in crate::request::CONTAINER_LISTS {
        pod.push(any(&format!("object.spec.{list}"), "c", &container.join(" ||\n")));
    }

    let auditing =
        policy.grants.iter().filter(|grant| grant.value.allows.mode > Some(Mode::Enforce));
    let audited =
        BTreeSet::from_iter(auditing.flat_map(|grant| grant.value.matches.namespace_patterns()));
    let audited = string(names_regex(audited));
    let warns_of_few = action == Action::Warn && policy.mode.value == Mode::Enforce;
    let namespace = match warns_of_few && audited.len() <= MAX_NAMESPACES_CHARS {
        true => format!("request.namespace.matches({audited}) && "),
        false => String::new(),
    };
    format!("request.kind.kind != 'Pod' || {namespace}(\n{})", pod.join(" ||\n"))
}
