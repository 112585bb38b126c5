use std::collections::BTreeSet;

use super::prelude::*;
use crate::{Identity, dotted};

pub const RULE: Definition = Definition {
    guards: "A sysctl outside Kubernetes' safe list can starve or disturb other pods on the node.",
    instead: "Set the matching socket option in the program, or keep to the safe list.",
    grant: "sysctls = [\"net.core.somaxconn\"]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Sandboxes, Manifests, PodFields]),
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

fn check(container: &Container, allowance: &Allowance) -> Finding {
    // Docker's `--domainname`. The Pod Security Standards allow it to no pod.
    let has_own_domain =
        *container.identity == Identity::Standalone && container.has_new_namespace("uts");
    let sysctls: BTreeSet<_> = (container.spec.linux.sysctl.keys())
        .map(|name| (name, dotted(name)))
        // The Pod Security Standards know the safe ones by their spelling with dots alone.
        .filter(|(spelled, name)| {
            !SAFE_SYSCTLS.contains(&name.as_str())
                || container.manifest().is_some() && *spelled != name
        })
        .map(|(_, name)| name)
        .filter(|name| !(has_own_domain && name == "kernel.domainname"))
        .filter(|name| !allowance.covers_sysctl(name))
        .collect();
    (!sysctls.is_empty()).then(|| {
        let is_misspelled = sysctls.iter().any(|name| SAFE_SYSCTLS.contains(&name.as_str()));
        let hint = if is_misspelled { ", written with dots" } else { "" };
        let message = format!(
            "it sets {}: keep to Kubernetes' safe sysctls{hint}, or ask for a grant of sysctls",
            listed(sysctls.iter().map(quoted))
        );
        (message, Allowance { sysctls, ..Allowance::default() })
    })
}
