use std::collections::BTreeSet;

use super::capabilities::free;
use super::definition::{Definition, Finding, Guide, Privileged, Reach};
use crate::model::{Allowance, Profile};
use crate::text::{listed, quoted};
use crate::{Container, capability};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "Manifests only. NET_RAW lets a container forge packets. Some engines give it by \
                 default, and a pod may not add it. The other default capabilities may be added, \
                 written in capitals.",
        instead: "ping needs no NET_RAW where the safe sysctl net.ipv4.ping_group_range is set. A \
                  grant of NET_ADMIN covers NET_RAW too.",
        grant: "capabilities = [\"NET_RAW\"]",
    },
    reach: Reach {
        loosest_profile: Profile::Baseline,
        privileged: Privileged::CoveredByContainer,
        manifest_only: true,
        announced: false,
        sandbox: false,
        pod_fields: false,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let is_granted = |name: &str| allowance.capabilities.contains(name);
    let (mut asked, mut capabilities) = (BTreeSet::new(), BTreeSet::new());
    for spelled in &container.manifest?.added_capabilities {
        let name = spelled.to_ascii_uppercase();
        // What is not free is for the rule `capabilities` to judge.
        if !free(container, allowance).contains(&name.as_str())
            || is_granted(&name)
            || is_granted(capability::ALL)
        {
            continue;
        }
        match name.as_str() {
            "NET_RAW" if is_granted("NET_ADMIN") => continue,
            "NET_RAW" => asked.insert(name.clone()),
            _ if name == *spelled => continue,
            _ => asked.insert(format!("{} (write it as {name})", quoted(spelled))),
        };
        capabilities.insert(name);
    }
    (!asked.is_empty()).then(|| {
        let message = format!(
            "it adds {}: leave that out, or ask for a grant of capabilities",
            listed(asked)
        );
        (message, Allowance { capabilities, ..Allowance::default() })
    })
}
