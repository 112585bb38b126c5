//! Whether `apparmor = true` suits the node. It holds for every engine at once, and a wrong one
//! refuses every container, so any doubt keeps it from being set.

use anyhow::Result;
use mountwarden_engines::apparmor::{self, Profiles};
use mountwarden_engines::{self as engines, Wiring};
use mountwarden_policy::{Engine, Policy, Rule, Settings, listed};
use mountwarden_scan::containers::{Scan, Scanned, State};

use super::Node;

fn profiles(node: &Node, engine: Engine, wiring: &Wiring) -> Profiles {
    match apparmor::is_enabled() {
        true => (engines::definition(engine).apparmor)(node.root, wiring),
        false => Profiles::NotAlways("AppArmor is not enabled in the kernel".into()),
    }
}

/// Why the setting must go. An engine that is down changes nothing, unless it is new. Nor does any
/// container: a tenant must not be able to turn the setting off.
pub fn reason_to_unset(node: &Node, added: Option<Engine>) -> Option<String> {
    node.engines.iter().find_map(|(&engine, wiring)| match profiles(node, engine, wiring) {
        Profiles::Always => None,
        Profiles::NotAlways(why) => Some(why),
        Profiles::Unknown(why) => (added == Some(engine)).then_some(why),
    })
}

pub fn reason_not_to_set(
    node: &Node,
    settings: &Settings,
    policy: &Policy,
) -> Result<Option<String>> {
    for (&engine, wiring) in &node.engines {
        if let Profiles::NotAlways(why) | Profiles::Unknown(why) = profiles(node, engine, wiring) {
            return Ok(Some(why));
        }
    }
    let strict = Settings { apparmor: true, ..settings.clone() };
    for (&engine, wiring) in &node.engines {
        let socket = wiring.socket.as_deref().map(|socket| (engine, socket));
        let Scan { mut all, has_failed, .. } = Scan::of_node(policy, &strict, socket)?;
        if has_failed {
            return Ok(Some("a running container could not be read".into()));
        }
        all.retain(|one| one.engine == Some(engine));
        let violates = |one: &&Scanned| {
            !one.has_apparmor_profile
                && one.decision.violations.iter().any(|it| it.rule == Rule::SecurityModule)
        };
        let without = Vec::from_iter(all.iter().filter(violates));
        if !without.is_empty() && !all.iter().any(|one| one.has_apparmor_profile) {
            return Ok(Some(format!("no container of {engine} has a profile")));
        }
        // One that was refused already must not hold the setting back.
        let working = without.iter().filter(|one| one.state != State::Refused);
        let refused = working.filter(|one| one.is_denied());
        let names = Vec::from_iter(refused.map(|one| one.names().join("/")));
        if !names.is_empty() {
            return Ok(Some(format!(
                "these have no profile and would be refused: {}. Give them one, or grant them \
                 waive = [\"{}\"], and run mountwarden install --upgrade",
                listed(names),
                Rule::SecurityModule
            )));
        }
    }
    Ok(None)
}
