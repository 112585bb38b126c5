use super::host_namespaces::has_host_network;
use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Manifests only. A hostPort takes a port on the node's own addresses, and the traffic \
             that was meant for whatever listened there.",
    instead: "Publish the port with a Service, of type NodePort or LoadBalancer if it is for \
              clients outside the cluster.",
    grant: "waive = [\"host-ports\"]",
    reach: Reach::up_to(Profile::Baseline, &[Manifests]).unless(GrantedPrivileged),
    check: Check::Waivable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Option<String> {
    let ports = &container.manifest()?.host_ports;
    (!ports.is_empty() && !has_host_network(container, allowance))
        .then(|| format!("it takes the node's port {}: use a Service instead", listed(ports)))
}
