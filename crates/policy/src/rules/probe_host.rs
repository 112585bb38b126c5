use super::Rule;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use super::host_namespaces::has_host_network;
use crate::Container;
use crate::model::{Allowance, Profile};
use crate::text::{listed, quoted};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests only. The kubelet sends probes and lifecycle hooks from the node, so one \
                 with a host reaches what the pod itself may not.",
        instead: "Remove host, so that the probe goes to the pod. To reach the pod's own loopback \
                  address, use an exec probe.",
        grant: "waive = [\"probe-host\"]",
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
    let hosts = &container.manifest?.probe_hosts;
    if hosts.is_empty() || has_host_network(container, allowance) {
        return None;
    }
    let hosts = listed(hosts.iter().map(quoted));
    Rule::ProbeHost.waived(format!("it has the kubelet call {hosts}: remove host, to call the pod"))
}
