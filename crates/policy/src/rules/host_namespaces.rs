use super::prelude::*;
use crate::HostNamespace;

pub const RULE: Definition = Definition {
    guards: "In the host's network, PID, IPC or mount namespace, a container sees and reaches the \
             node's own services and processes.",
    instead: "Publish a port with a Service. To see the pod's other processes, set \
              shareProcessNamespace.",
    grant: "host_namespaces = [\"network\"]",
    reach: Reach::up_to(
        Profile::Baseline,
        &[Specs, Announcements, Sandboxes, Manifests, PodFields],
    ),
    check: Check::Grantable(check),
};

/// Whether it has or may have the host's network, and with it the node's ports and addresses. If it
/// has no grant for that, this rule says it all.
pub fn has_host_network(container: &Container, allowance: &Allowance) -> bool {
    container.host_namespaces.contains(&HostNamespace::Network)
        || allowance.host_namespaces.contains(&HostNamespace::Network)
}

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let host_namespaces = &container.host_namespaces - &allowance.host_namespaces;
    (!host_namespaces.is_empty()).then(|| {
        let message = format!(
            "it shares the host's {} namespace: use the pod's own, or ask for a grant of \
             host_namespaces",
            listed(&host_namespaces)
        );
        (message, Allowance { host_namespaces, ..Allowance::default() })
    })
}
