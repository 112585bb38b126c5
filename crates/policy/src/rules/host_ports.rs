use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use super::host_namespaces::has_host_network;
use crate::Container;
use crate::model::{Allowance, Profile};
use crate::text::listed;

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests only. A hostPort takes a port on the node's own addresses, and the traffic \
                 that was meant for whatever listened there.",
        instead: "Publish the port with a Service, of type NodePort or LoadBalancer if it is for \
                  clients outside the cluster.",
        grant: "waive = [\"host-ports\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::CoveredByGrant,
        manifest_only: true,
        announced: false,
        sandbox: false,
        pod_fields: false,
        exec: None,
        waivable: true,
    },
    check,
    warn: None,
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let ports = &container.manifest?.host_ports;
    if ports.is_empty() || has_host_network(container, allowance) {
        return None;
    }
    Rule::HostPorts
        .waived(format!("it takes the node's port {}: use a Service instead", listed(ports)))
}
