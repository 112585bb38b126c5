use std::collections::BTreeSet;

use super::capabilities::free;
use super::prelude::*;

pub const RULE: Definition = Definition {
    guards: "Manifests only. NET_RAW lets a container forge packets. Some engines give it by \
             default, and a pod may not add it. The other default capabilities may be added, \
             written in capitals.",
    instead: "ping needs no NET_RAW where the safe sysctl net.ipv4.ping_group_range is set. A \
              grant of NET_ADMIN covers NET_RAW too.",
    grant: "capabilities = [\"NET_RAW\"]",
    reach: Reach::up_to(Profile::Baseline, &[Manifests]).unless(Privileged),
    check: Check::Grantable(check),
};

fn check(container: &Container, allowance: &Allowance) -> Finding {
    let (mut asked, mut capabilities) = (BTreeSet::new(), BTreeSet::new());
    for spelled in &container.manifest()?.added_capabilities {
        let name = spelled.to_ascii_uppercase();
        // What is not free is for the rule `capabilities` to judge.
        if !free(container, allowance).contains(&name.as_str())
            || allowance.covers_capability(&name)
        {
            continue;
        }
        match name.as_str() {
            "NET_RAW" if allowance.covers_capability("NET_ADMIN") => continue,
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
