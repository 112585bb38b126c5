//! How the node stands, looked up once for the metrics and for the cluster's view of it.

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_install::coverage::{self, Gap};
use mountwarden_install::detect::{self, Mismatch};
use mountwarden_install::held::Held;
use mountwarden_install::installed;
use mountwarden_install::integrity::{self, Program, Runtime};
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::{InForce, Store, settings_file};
use mountwarden_policy::{Engine, Identity, Policy, Source};

pub struct Health {
    /// The one in force, with all of its grants.
    pub policy: Policy,
    /// Equal on two nodes that have the same files in force.
    pub policy_hash: String,
    /// What is wrong with the policy's files or with `node.toml`.
    pub stale: Option<String>,
    pub held: Option<Held>,
    pub daemons: Daemons,
    pub programs: Vec<Program>,
    pub runtimes: Vec<Runtime>,
    pub mismatches: Vec<Mismatch>,
    pub registered_engines: usize,
    /// For each registration.
    pub gaps: Vec<(Engine, Vec<Gap>)>,
}

pub struct Daemons {
    pub is_agent_up: bool,
    /// `None` where it is not installed.
    pub is_plugin_connected: Option<bool>,
}

impl Daemons {
    pub fn ask(is_plugin_connected: Option<bool>) -> Self {
        Self { is_agent_up: agent_link::notify_and_wait(&Notice::Ping), is_plugin_connected }
    }

    pub fn fault(&self) -> Option<&'static str> {
        match (self.is_plugin_connected, self.is_agent_up) {
            (Some(false), _) => Some("the NRI plugin is not connected"),
            (_, false) => Some("the agent does not answer"),
            _ => None,
        }
    }
}

impl Health {
    pub fn of_node() -> Result<Self> {
        let (root, node, store) = (Sysroot::live()?, settings_file::load(), Store::of_node());
        let settings = &node.settings;
        let ledger = Ledger::read(&root).inspect_err(output::error).unwrap_or_default();
        // This also stores a policy that has changed, and logs what has.
        let InForce { stale, .. } = store.load(&Identity::Standalone);
        let (sources, policy) = store.in_force();
        let installed = installed::all(&root, &ledger, settings);
        let gaps = installed.iter().map(|it| Ok((it.engine, coverage::of(it)?)));
        let connection = installed.iter().find_map(|it| it.connection());
        Ok(Self {
            policy,
            policy_hash: hash(&sources),
            held: Held::read(),
            daemons: Daemons::ask(connection.map(Result::is_ok)),
            programs: integrity::programs(&root, &ledger),
            runtimes: integrity::runtimes(&root, &ledger, settings),
            mismatches: detect::Node::of(&root, &installed).mismatches(settings),
            registered_engines: ledger.registered().len(),
            gaps: gaps.collect::<Result<_>>()?,
            stale: stale.or(node.stale),
        })
    }
}

/// A CRC-32 of a policy's files. It proves nothing: root on a node can report what it likes.
fn hash(sources: &[Source]) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for Source { name, bytes } in sources {
        [name.as_bytes(), &[0], bytes, &[0]].into_iter().for_each(|part| hasher.update(part));
    }
    format!("{:08x}", hasher.finalize())
}
