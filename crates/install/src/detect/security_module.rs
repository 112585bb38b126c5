//! Whether `apparmor = true` or `selinux = true` suits the node. Each holds for every engine at once,
//! and a wrong one refuses every container, so any doubt keeps it from being set.

use anyhow::Result;
use mountwarden_engines::{self as engines, Confinement, Definition, Sysroot, Wiring, apparmor};
use mountwarden_linux::selinux;
use mountwarden_policy::{Engine, Policy, Rule, Settings, listed};
use mountwarden_scan::containers::{Scan, Scanned, State};

use super::Node;

pub struct Module {
    pub key: &'static str,
    pub name: &'static str,
    /// Its word for what confines a container.
    pub mark: &'static str,
    pub is_enabled: fn() -> bool,
    setting: fn(&mut Settings) -> &mut bool,
    of_engine: fn(&Definition, &Sysroot, &Wiring) -> Confinement,
    confines: fn(&Scanned) -> bool,
}

pub const MODULES: [Module; 2] = [
    Module {
        key: "apparmor",
        name: "AppArmor",
        mark: "profile",
        is_enabled: apparmor::is_enabled,
        setting: |settings| &mut settings.apparmor,
        of_engine: |engine, root, wiring| (engine.apparmor)(root, wiring),
        confines: |container| container.has_apparmor_profile,
    },
    Module {
        key: "selinux",
        name: "SELinux",
        mark: "label",
        is_enabled: selinux::is_enabled,
        setting: |settings| &mut settings.selinux,
        of_engine: |engine, root, wiring| (engine.selinux)(root, wiring),
        confines: |container| container.has_selinux_label,
    },
];

impl Module {
    pub fn is_set(&self, settings: &Settings) -> bool {
        *(self.setting)(&mut settings.clone())
    }

    fn confinement(&self, node: &Node, engine: Engine, wiring: &Wiring) -> Confinement {
        match (self.is_enabled)() {
            true => (self.of_engine)(engines::definition(engine), node.root, wiring),
            false => Confinement::NotAlways(format!("{} is not enabled in the kernel", self.name)),
        }
    }

    /// Why the setting must go. An engine that is down changes nothing, unless it is new. Nor does
    /// any container: a tenant must not be able to turn the setting off.
    pub fn reason_to_unset(&self, node: &Node, added: Option<Engine>) -> Option<String> {
        let of_engine = |(&engine, wiring)| match self.confinement(node, engine, wiring) {
            Confinement::Always => None,
            Confinement::NotAlways(why) => Some(why),
            Confinement::Unknown(why) => (added == Some(engine)).then_some(why),
        };
        node.engines.iter().find_map(of_engine)
    }

    pub fn reason_not_to_set(
        &self,
        node: &Node,
        settings: &Settings,
        added: Option<Engine>,
        policy: &Policy,
    ) -> Result<Option<String>> {
        let Self { key, mark, confines, .. } = self;
        for (&engine, wiring) in &node.engines {
            match self.confinement(node, engine, wiring) {
                Confinement::NotAlways(why) | Confinement::Unknown(why) => return Ok(Some(why)),
                // Only a pod's stopped containers can be seen.
                _ if !engines::definition(engine).runs_pods() && added != Some(engine) => {
                    return Ok(Some(format!(
                        "{engine} may have stopped containers with no {mark}, which would be \
                         refused. If it has none, set {key} = true yourself"
                    )));
                }
                Confinement::Always => {}
            }
        }
        let mut strict = settings.clone();
        *(self.setting)(&mut strict) = true;
        for (&engine, wiring) in &node.engines {
            let socket = wiring.socket.as_deref().map(|socket| (engine, socket));
            let Scan { mut all, has_failed, .. } = Scan::of_node(policy, &strict, socket)?;
            if has_failed {
                return Ok(Some("a running container could not be read".into()));
            }
            all.retain(|one| one.engine == Some(engine));
            let violates = |one: &&Scanned| {
                !confines(one)
                    && one.decision.violations.iter().any(|it| it.rule == Rule::SecurityModule)
            };
            let without = Vec::from_iter(all.iter().filter(violates));
            if !without.is_empty() && !all.iter().any(confines) {
                return Ok(Some(format!("no container of {engine} has a {mark}")));
            }
            // One that was refused already must not hold the setting back.
            let working = without.iter().filter(|one| one.state != State::Refused);
            let refused = working.filter(|one| one.is_denied());
            let names = Vec::from_iter(refused.map(|one| one.names().join("/")));
            if !names.is_empty() {
                return Ok(Some(format!(
                    "these have no {mark} and would be refused: {}. Give them one, or grant them \
                     waive = [\"{}\"], and run mountwarden install --upgrade",
                    listed(names),
                    Rule::SecurityModule
                )));
            }
        }
        Ok(None)
    }
}
