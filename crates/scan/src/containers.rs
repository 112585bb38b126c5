//! The node's containers, each judged as if it started now.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_engines as engines;
use mountwarden_engines::edit::Root;
use mountwarden_engines::ledger::Ledger;
use mountwarden_policy::text::listed;
use mountwarden_policy::{Decision, Engine, Identity, Keyword, Policy, Settings};

use crate::running::{self, Running};
use crate::stopped::{Search, Slot, slot_of};

pub enum State {
    Running(Running),
    Finished,
    /// At its last start, by the policy of that time.
    Refused,
}

impl State {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Running(_) => "running",
            Self::Finished => "finished",
            Self::Refused => "refused",
        }
    }
}

pub struct Judged {
    pub id: String,
    pub engine: Option<Engine>,
    pub state: State,
    pub identity: Identity,
    pub decision: Decision,
    pub has_apparmor_profile: bool,
}

#[derive(Default)]
pub struct Scan {
    /// By name.
    pub all: Vec<Judged>,
    /// Whether a running container could not be read. Standard error names it.
    pub has_failed: bool,
    /// What else is missing from `all`, and why.
    pub unseen: Vec<String>,
}

impl Scan {
    pub fn of_running(policy: &Policy, settings: &Settings) -> Result<Self> {
        let mut scan = Self::default();
        for container in running::containers()? {
            match running::judge(&container, policy, settings) {
                Ok((bundle, decision)) => scan.all.push(Judged {
                    id: container.id.clone(),
                    engine: engines::owning(&container.bundle, &bundle.identity),
                    state: State::Running(container),
                    has_apparmor_profile: bundle.spec.process.has_apparmor_profile(),
                    identity: bundle.identity,
                    decision,
                }),
                // It has ended meanwhile.
                Err(_) if !container.bundle.exists() => {}
                Err(error) => {
                    output::error(&error);
                    scan.has_failed = true;
                }
            }
        }
        scan.all.sort_by_cached_key(Judged::names);
        Ok(scan)
    }

    /// Also the pods' finished and refused containers. `socket` is one that is not registered yet.
    pub fn of_node(
        policy: &Policy,
        settings: &Settings,
        socket: Option<(Engine, &Path)>,
    ) -> Result<Self> {
        let mut scan = Self::of_running(policy, settings)?;
        let ledger = Ledger::read(&Root::live()?).unwrap_or_default();
        let registered = ledger.registrations();
        let known =
            registered.filter_map(|(it, known)| Some((it, known.wiring.socket.as_deref()?)));
        let known = Vec::from_iter(known.chain(socket));
        let usual = Engine::ALL
            .iter()
            .filter(|&&engine| known.iter().all(|&(other, _)| other != engine))
            .flat_map(|&engine| engines::usual_sockets(engine).map(move |socket| (engine, socket)));
        let sockets = usual.map(|(engine, socket)| (engine, socket.to_owned()));
        let sockets =
            sockets.chain(known.iter().map(|&(engine, it)| (engine, it.to_owned()))).collect();

        let pods = scan.all.iter().filter(|one| one.identity.pod().is_some());
        let expected = pods.filter_map(|one| one.engine).chain(known.iter().map(|it| it.0));
        let running = BTreeSet::from_iter(scan.all.iter().filter_map(|it| slot_of(&it.identity)));
        let search = Search::run(&sockets, expected.collect(), running, settings);
        scan.unseen = search.unseen;
        for stopped in search.latest.into_values() {
            let (decision, blind_spots) = stopped.judge(policy, settings);
            let has_apparmor_profile = stopped.bundle.spec.process.has_apparmor_profile();
            let identity = stopped.bundle.identity;
            scan.unseen.extend(blind_spots.iter().map(|it| format!("not seen: {identity}: {it}")));
            let state = if stopped.was_refused { State::Refused } else { State::Finished };
            let (id, engine) = (stopped.id, Some(stopped.engine));
            scan.all.push(Judged { id, engine, state, identity, decision, has_apparmor_profile });
        }
        scan.all.sort_by_cached_key(Judged::names);
        Ok(scan)
    }
}

impl Judged {
    pub fn was_refused(&self) -> bool {
        matches!(self.state, State::Refused)
    }

    /// The same for the next attempt, which has another id.
    pub fn key(&self) -> Slot {
        slot_of(&self.identity).unwrap_or_else(|| (self.id.clone(), None))
    }

    /// Namespace, pod and container, as a table shows them.
    pub fn names(&self) -> [String; 3] {
        let short_id = || self.id.chars().take(12).collect();
        match &self.identity {
            Identity::Pod(pod) => [
                pod.namespace.clone(),
                pod.name.clone().unwrap_or_default(),
                if pod.is_sandbox {
                    "(sandbox)".into()
                } else {
                    pod.container.clone().unwrap_or_else(short_id)
                },
            ],
            Identity::Standalone => ["-".into(), "(standalone)".into(), short_id()],
            Identity::Disputed => ["-".into(), "(disputed)".into(), short_id()],
        }
    }
}

pub fn print_table<'a>(containers: impl IntoIterator<Item = &'a Judged>) -> Result<()> {
    let row = |judged: &Judged| {
        let ([namespace, pod, container], verdict) = (judged.names(), judged.decision.verdict);
        let rules = listed(judged.decision.violations.iter().map(|violation| violation.rule));
        (
            verdict.into(),
            [verdict.to_string(), namespace, pod, container, judged.state.word().into(), rules],
        )
    };
    output::table(
        ["VERDICT", "NAMESPACE", "POD", "CONTAINER", "STATE", "RULES"],
        containers.into_iter().map(row).collect(),
    )
}
