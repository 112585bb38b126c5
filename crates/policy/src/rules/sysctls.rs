use std::collections::BTreeSet;

use super::prelude::*;
use crate::annotations::SYSCTLS;
use crate::sysctl::{self, NODE_LIMITS, Setting};
use crate::{Identity, Rule, dotted};

pub const RULE: Definition = Definition {
    guards: "A sysctl outside Kubernetes' safe list can starve or disturb other pods on the node. \
             So can a higher limit for the whole node, which needs node_sysctls.",
    instead: "Set the matching socket option in the program, or keep to the safe list. For one of \
              the node's limits, or where the kubelet allows no unsafe sysctl, set the pod \
              annotation mountwarden/sysctls.",
    grant: "sysctls = [\"net.core.somaxconn\"]",
    reach: Reach::up_to(
        Profile::Baseline,
        &[Specs, Announcements, Sandboxes, Manifests, PodFields],
    ),
    check: Check::Grantable(check),
};

pub const SAFE_SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_notsent_lowat",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_slow_start_after_idle",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub fn may_set(container: &Container, allowance: &Allowance, setting: &Setting) -> bool {
    setting.obstacle(container).is_none()
        && (allowance.lifts(Rule::Sysctls) || is_granted(allowance, setting))
}

fn is_granted(allowance: &Allowance, setting @ Setting { name, .. }: &Setting) -> bool {
    match setting.limit() {
        Some(value) => allowance.covers_limit(name, value),
        None => SAFE_SYSCTLS.contains(&name.as_str()) || allowance.covers_sysctl(name),
    }
}

fn check(container: &Container, allowance: &Allowance) -> Finding {
    // A node sets these for a container. A refused sandbox would show no reason in its pod's status.
    let is_sandbox = container.identity.is_sandbox() && container.manifest().is_none();
    let asked = sysctl::asked(container).filter(|_| !is_sandbox);
    let asked = asked.map(|setting| in_annotation(container, allowance, setting));
    joined(in_spec(container, allowance).into_iter().chain(asked))
}

fn in_annotation(container: &Container, allowance: &Allowance, setting: Setting) -> Finding {
    let mut needs = Allowance::default();
    if let Some(obstacle) = setting.obstacle(container) {
        return Some((format!("{obstacle}: remove it from {SYSCTLS}"), needs));
    } else if is_granted(allowance, &setting) {
        return None;
    }
    let name = quoted(&setting.name);
    let message = match setting.limit() {
        Some(value) => {
            let most = allowance.node_sysctls.get(&setting.name);
            let cure = most.map_or(String::new(), |most| format!("ask for at most {most}, or "));
            needs.node_sysctls.insert(setting.name, value);
            format!("it raises the node's {name} to {value}: {cure}ask for a grant of node_sysctls")
        }
        None => {
            needs.sysctls.insert(setting.name);
            format!("it sets {name} by {SYSCTLS}: remove that, or ask for a grant of sysctls")
        }
    };
    Some((message, needs))
}

fn in_spec(container: &Container, allowance: &Allowance) -> [Finding; 2] {
    // Docker's `--domainname`. The Pod Security Standards allow it to no pod.
    let has_own_domain =
        *container.identity == Identity::Standalone && container.has_new_namespace("uts");
    let (beyond_pods, sysctls): (BTreeSet<_>, BTreeSet<_>) = (container.spec.linux.sysctl.keys())
        .map(|name| (name, dotted(name)))
        // The Pod Security Standards know the safe ones by their spelling with dots alone.
        .filter(|(spelled, name)| {
            !SAFE_SYSCTLS.contains(&name.as_str())
                || container.manifest().is_some() && *spelled != name
        })
        .map(|(_, name)| name)
        .filter(|name| !(has_own_domain && name == "kernel.domainname"))
        .filter(|name| !allowance.covers_sysctl(name))
        .partition(|name| container.manifest().is_some() && sysctl::is_beyond_pods(name));
    let futile = beyond_pods.iter().map(|name| Some((why_no_pod_sets(name), Allowance::default())));
    let grantable = (!sysctls.is_empty()).then(|| {
        let is_misspelled = sysctls.iter().any(|name| SAFE_SYSCTLS.contains(&name.as_str()));
        let hint = if is_misspelled { ", written with dots" } else { "" };
        let message = format!(
            "it sets {}: keep to Kubernetes' safe sysctls{hint}, or ask for a grant of sysctls",
            listed(sysctls.iter().map(quoted))
        );
        (message, Allowance { sysctls, ..Allowance::default() })
    });
    [grantable, joined(futile)]
}

/// For a name in `securityContext.sysctls` that is the node's.
pub fn why_no_pod_sets(name: &str) -> String {
    let cure = match NODE_LIMITS.contains(&name) {
        true => format!("move it to the pod annotation {SYSCTLS}, with a grant of node_sysctls"),
        false => "remove it, and have an admin set it on the node".into(),
    };
    format!("{} is the node's, and no pod can set it in securityContext: {cure}", quoted(name))
}
