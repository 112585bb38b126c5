//! The node's containers, each judged as if it started now.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_engines::{self as engines, Ledger, Sysroot};
use mountwarden_node::Bundle;
use mountwarden_policy::{
    Decision, Engine, Identity, Keyword, Policy, Settings, Verdict, keywords, listed,
};

use crate::running::{self, Live};
use crate::stopped::{Search, Slot, Stopped, slot_of};

keywords! {
    /// How a container stands. One that was refused was so by the policy of that time.
    State { Running = "running", Finished = "finished", Refused = "refused" }
}

/// A container, with its verdict if it started now.
pub struct Scanned {
    pub id: String,
    pub engine: Option<Engine>,
    pub state: State,
    pub identity: Identity,
    pub decision: Decision,
    pub has_apparmor_profile: bool,
    pub has_selinux_label: bool,
}

#[derive(Default)]
pub struct Scan {
    /// By name.
    pub all: Vec<Scanned>,
    /// Whether a running container could not be read. Standard error names it.
    pub has_failed: bool,
    /// What else is missing from `all`, and why.
    pub unseen: Vec<String>,
}

impl Scan {
    /// The running containers, and the pods' finished and refused ones. `socket` is one that is
    /// not registered yet.
    pub fn of_node(
        policy: &Policy,
        settings: &Settings,
        socket: Option<(Engine, &Path)>,
    ) -> Result<Self> {
        let (live, has_failed) = running::with_specs(settings)?;
        let judge = |it: Live| {
            let decision = it.judge(policy, settings);
            Scanned::new(it.running.id, it.engine, State::Running, it.bundle, decision)
        };
        let mut scan =
            Self { all: live.into_iter().map(judge).collect(), has_failed, unseen: Vec::new() };

        let ledger = Ledger::read(&Sysroot::live()?).unwrap_or_default();
        let known = Vec::from_iter(ledger.sockets().chain(socket));
        let usual = Engine::ALL
            .iter()
            .filter(|&&engine| known.iter().all(|&(other, _)| other != engine))
            .flat_map(|&engine| engines::usual_sockets(engine).map(move |socket| (engine, socket)));
        let sockets = usual.chain(known.iter().copied()).collect();

        let pods = scan.all.iter().filter(|one| one.identity.pod().is_some());
        let expected = pods.filter_map(|one| one.engine).chain(known.iter().map(|it| it.0));
        let running = BTreeSet::from_iter(scan.all.iter().filter_map(|it| slot_of(&it.identity)));
        let search = Search::run(&sockets, expected.collect(), running, settings);
        scan.unseen = search.unseen;
        for stopped in search.latest.into_values() {
            let (decision, blind_spots) = stopped.judge(policy, settings);
            let identity = &stopped.bundle.identity;
            scan.unseen.extend(blind_spots.iter().map(|it| format!("not seen: {identity}: {it}")));
            let state = if stopped.was_refused { State::Refused } else { State::Finished };
            let Stopped { id, engine, bundle, .. } = stopped;
            scan.all.push(Scanned::new(id, Some(engine), state, bundle, decision));
        }
        scan.all.sort_by_cached_key(Scanned::names);
        Ok(scan)
    }
}

impl Scanned {
    fn new(
        id: String,
        engine: Option<Engine>,
        state: State,
        bundle: Bundle,
        decision: Decision,
    ) -> Self {
        let has_apparmor_profile = bundle.spec.process.has_apparmor_profile();
        let (has_selinux_label, identity) =
            (!bundle.spec.process.selinux_label.is_empty(), bundle.identity);
        Self { id, engine, state, identity, decision, has_apparmor_profile, has_selinux_label }
    }

    pub fn is_denied(&self) -> bool {
        self.decision.verdict == Verdict::Deny
    }

    /// Whether it is denied, and not among those that the policy in force denies `already`.
    pub fn is_newly_refused(&self, already: &BTreeSet<Slot>) -> bool {
        self.is_denied() && !already.contains(&self.key())
    }

    /// What it shares with its next attempt, which has another id.
    pub fn key(&self) -> Slot {
        slot_of(&self.identity).unwrap_or_else(|| (self.id.clone(), None))
    }

    /// Namespace, pod and container, as a table shows them.
    pub fn names(&self) -> [String; 3] {
        names(&self.identity, &self.id)
    }
}

pub fn names(identity: &Identity, id: &str) -> [String; 3] {
    let short_id = id.chars().take(12).collect();
    match identity {
        Identity::Pod(pod) => {
            let container = pod.is_sandbox.then(|| "(sandbox)".into()).or(pod.container.clone());
            [
                pod.namespace.clone(),
                pod.name.clone().unwrap_or_default(),
                container.unwrap_or(short_id),
            ]
        }
        Identity::Standalone => ["-".into(), "(standalone)".into(), short_id],
        Identity::Disputed => ["-".into(), "(disputed)".into(), short_id],
    }
}

pub fn print_table<'a>(containers: impl IntoIterator<Item = &'a Scanned>) -> Result<()> {
    let row = |judged: &Scanned| {
        let ([namespace, pod, container], verdict) = (judged.names(), judged.decision.verdict);
        let rules = listed(judged.decision.violations.iter().map(|violation| violation.rule));
        let state = judged.state.word().into();
        (verdict.into(), [verdict.to_string(), namespace, pod, container, state, rules])
    };
    let header = ["VERDICT", "NAMESPACE", "POD", "CONTAINER", "STATE", "RULES"];
    output::table(header, containers.into_iter().map(row).collect())
}
