use super::host_namespaces::has_host_network;
use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Manifests only. The kubelet sends probes and lifecycle hooks from the node, so one \
             with a host reaches what the pod itself may not.",
    instead: "Remove host, so that the probe goes to the pod. To reach the pod's own loopback \
              address, use an exec probe.",
    grant: "waive = [\"probe-host\"]",
    reach: Reach::up_to(Profile::Baseline, &[Manifests]).unless(GrantedPrivileged),
    check: Check::Waivable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Option<String> {
    let hosts = listed(container.manifest()?.probe_hosts.iter().map(quoted));
    (!hosts.is_empty() && !has_host_network(container, allowance))
        .then(|| format!("it has the kubelet call {hosts}: remove host, to call the pod"))
}
