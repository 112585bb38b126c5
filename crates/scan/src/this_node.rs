//! This node, as the commands that read policies see it.

use std::path::PathBuf;

use anyhow::Result;
use mountwarden_engines::{Daemon, Ledger, Sysroot};
use mountwarden_linux::files::Trust;
use mountwarden_node::paths::{CONFIG_DIR, NODE_SETTINGS};
use mountwarden_node::policy_files::{self, Invalid};
use mountwarden_node::{Facts, Stage, Store, settings_file};
use mountwarden_policy::{Compiled, Engine, NodeFacts, Policy, Problem, Settings, language};
use mountwarden_review::machine::{Machine, Need, Seen};

use crate::containers::Scan;
use crate::journal;

pub struct ThisNode;

impl Machine for ThisNode {
    fn policy(&self) -> Result<Compiled, Vec<Problem>> {
        Store::of_node().compile().map(|(_, compiled)| compiled)
    }

    fn policy_as_it_stands(&self) -> Result<Policy> {
        let files = policy_files::list(CONFIG_DIR.as_ref(), Trust::RootOnly)?;
        let compiled = language::compile(&policy_files::read(&files, Trust::RootOnly)?);
        Ok(compiled.map_err(Invalid)?.policy)
    }

    fn settings(&self) -> Result<Settings, Problem> {
        settings_file::parse(NODE_SETTINGS.as_ref())
    }

    fn settings_in_force(&self) -> (Settings, Option<String>) {
        let loaded = settings_file::load();
        (loaded.settings, loaded.stale)
    }

    fn facts(&self) -> Box<dyn NodeFacts> {
        Box::new(Facts::new(Stage::Offline))
    }

    fn prefix(&self) -> PathBuf {
        Sysroot::live().map(|root| root.home).unwrap_or_default().prefix
    }

    fn engines(&self) -> Vec<Engine> {
        let ledger = Sysroot::live().and_then(|root| Ledger::read(&root));
        Vec::from_iter(ledger.unwrap_or_default().registered())
    }

    fn names(&self) -> Vec<String> {
        let given =
            Daemon::named("kubelet").into_iter().filter_map(|it| it.value(&["hostname-override"]));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let short = host.split('.').next().unwrap_or_default().to_owned();
        given.chain([host, short]).map(|name| name.trim().to_lowercase()).collect()
    }

    fn containers(&self, policy: &Policy, settings: &Settings) -> Result<Seen> {
        let Scan { all, unseen, .. } = Scan::of_node(policy, settings, None)?;
        let containers = all.into_iter().map(|it| (it.identity, it.decision.violations)).collect();
        Ok(Seen { containers, unseen })
    }

    fn audited(&self, since: Option<&str>) -> Result<Vec<Need>> {
        journal::needs(since)
    }
}
