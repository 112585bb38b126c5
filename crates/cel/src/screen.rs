//! A first look, which spares most pods the judging.
//!
//! The API server copies a pod three times for a policy, and works out its variables twice. For a
//! match condition that fails, it copies the pod once. Such a condition can use no variable, so each
//! rule has a cheap sign here, without which it cannot be broken. A false alarm only costs time.

use std::collections::BTreeSet;

use mountwarden_policy::model::{Mode, Policy, Profile};
use mountwarden_policy::{Keyword, Rule, annotations};

use crate::Action;
use crate::syntax::{names_regex, string};

const MAX_NAMESPACES_CHARS: usize = 10_000;

/// A long list is a sign in itself, so that this look never runs out of its budget.
fn any(list: &str, item: &str, condition: &str) -> String {
    format!("has({list}) && (size({list}) > 64 || {list}.exists({item}, {condition}))")
}

#[derive(Default)]
struct Signs {
    pod: Vec<String>,
    container: Vec<String>,
    /// In the `securityContext` of the pod or of a container, which `$` stands for.
    context: Vec<&'static str>,
}

impl Signs {
    fn add(&mut self, rule: Rule, is_restricted: bool) {
        let Self { pod, container, context } = self;
        let annotation = |condition: &str| any("object.metadata.annotations", "key", condition);
        let effective = |field| {
            format!("c.?securityContext.?{field}.or(object.spec.?securityContext.?{field})")
        };
        match rule {
            Rule::Privileged => context.push("has($.privileged) && $.privileged"),
            Rule::HostProcess => context.push("has($.windowsOptions)"),
            Rule::Capabilities => container.extend(is_restricted.then(|| {
                "c.?securityContext.?capabilities.?drop.orValue([]) != ['ALL']".into()
            })),
            // This is the sign for what `capabilities` finds in that list, too.
            Rule::AddedCapabilities => context.push(
                "has($.capabilities) && has($.capabilities.add) && $.capabilities.add != ['NET_BIND_SERVICE']",
            ),
            Rule::HostNamespaces => {
                pod.extend(["Network", "PID", "IPC"].map(|kind| format!("has(object.spec.host{kind})")));
            }
            Rule::HostPorts => container.push(any("c.ports", "port", "has(port.hostPort)")),
            Rule::ProbeHost => container.push(crate::checks::probes_with_a_host().map(|(_, sign)| sign).join(" || ")),
            Rule::HostPath => pod.push(any("object.spec.volumes", "v", "has(v.hostPath)")),
            Rule::UnmaskedProc => context.push("has($.procMount)"),
            Rule::Sysctls => context.push("has($.sysctls)"),
            Rule::SecurityModule => {
                context.push("has($.seLinuxOptions) || has($.appArmorProfile)");
                pod.push(annotation("key.startsWith('container.apparmor.')"));
            }
            Rule::UnconfinedSeccomp => {
                context.push("has($.seccompProfile) && $.seccompProfile.type != 'RuntimeDefault'");
            }
            Rule::Propagation => container.push(any("c.volumeMounts", "m", "has(m.mountPropagation)")),
            Rule::Fuse => pod.push(annotation(&format!("key == {}", string(annotations::FUSE)))),
            Rule::VolumeTypes | Rule::RunAsRoot | Rule::PrivilegeEscalation | Rule::Seccomp if !is_restricted => {}
            Rule::VolumeTypes => {
                pod.push(any("object.spec.volumes", "v", &crate::checks::is_unusual_volume()));
            }
            Rule::RunAsRoot => {
                context.push("$.?runAsUser.orValue(1) == 0 || !$.?runAsNonRoot.orValue(true)");
                container.push(format!("!{}.hasValue()", effective("runAsNonRoot")));
            }
            Rule::PrivilegeEscalation => {
                container.push("c.?securityContext.?allowPrivilegeEscalation.orValue(true)".into());
            }
            Rule::Seccomp => container.push(format!("!{}.hasValue()", effective("seccompProfile"))),
            Rule::Devices | Rule::Restore | Rule::MountLeak => {}
        }
    }
}

/// False only where the policy for `action` would find nothing.
pub fn match_condition(policy: &Policy, action: Action) -> String {
    let mut signs = Signs::default();
    Rule::ALL.iter().for_each(|&rule| signs.add(rule, policy.profile.value == Profile::Restricted));
    let Signs { mut pod, mut container, context } = signs;
    let context = |owner: &str| {
        format!("has($) && ({})", context.join(" ||\n"))
            .replace('$', &format!("{owner}.securityContext"))
    };
    container.push(context("c"));
    pod.push(context("object.spec"));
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
