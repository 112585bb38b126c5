//! The one step that the shim and the hook take for each start: read, decide and report.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{Bundle, Event, Facts, Stage, Store, Subject, refusals};
use mountwarden_policy::plan::Step;
use mountwarden_policy::spec::{Process, Spec};
use mountwarden_policy::{
    Allowance, Container, Decision, Engine, Identity, Mode, Policy, Request, Rule, Verdict,
    annotations, decide, decide_change, decide_exec, printable,
};

/// A container that is about to start.
pub struct Candidate<'a> {
    pub id: &'a str,
    pub bundle: &'a Path,
    /// Relative to `bundle`.
    pub config: &'a Path,
    /// The engine that the registration names, if any.
    pub engine: Option<Engine>,
    pub stage: Stage,
    pub restoring: bool,
    /// The shim has logged all but a refusal already.
    pub behind_shim: bool,
}

/// A container with its verdict, and all that went into that.
pub struct Judged<'a> {
    pub bundle: &'a Bundle,
    pub container: &'a Container<'a>,
    pub facts: &'a Facts,
    pub decision: &'a Decision,
    pub behind_shim: bool,
    /// Whether the journal has been told anything of it.
    pub was_logged: bool,
}

impl Judged<'_> {
    pub fn subject(&self) -> Subject<'_> {
        Subject::new(self.container.identity, self.container.id)
    }
}

/// Judges the container, and then runs `act` whatever the verdict. Fails if the verdict denies it
/// or `act` fails.
pub fn admit(
    node: &Loaded,
    candidate: &Candidate,
    act: impl FnOnce(&Judged) -> Result<()>,
) -> Result<(), Refused> {
    let &Candidate { id, bundle, config, engine, stage, restoring, behind_shim } = candidate;
    let bundle = match Bundle::read(bundle, config, engine, &node.settings) {
        Ok(bundle) => bundle,
        Err(error) => return Refused::unless_observing(error, id),
    };
    let facts = Facts::new(stage);
    let request = Request { restoring, ..bundle.request(Some(id)) };
    let container = Container::new(request, &node.settings, &facts);

    let mut report = Report::on(&bundle.identity, id, behind_shim);
    let decision = decide(&container, &report.policy(node));
    let verdict =
        report.decision(&decision).inspect_err(|_| refusals::remember(&bundle, &container, None));
    let (bundle, container, facts, decision) = (&bundle, &container, &facts, &decision);
    let judged =
        Judged { bundle, container, facts, decision, behind_shim, was_logged: report.is_made };
    let acted = act(&judged);
    verdict?;
    acted.map_err(|error| Refused::because(error, judged.subject()))
}

/// What the NRI plugin is to add to a container, besides the hook.
pub struct Additions {
    /// Whether it may leave something to undo.
    pub needs_poststop: bool,
    /// Character devices, each with its major and minor number.
    pub devices: Vec<(PathBuf, i64, i64)>,
}

/// Judges what an engine has announced to the NRI plugin. Only a refusal is logged: a container
/// that gets past this comes before the hook.
pub fn admit_announced(
    node: &Loaded,
    bundle: &Bundle,
    id: &str,
    engine: Option<Engine>,
) -> Result<Additions, Refused> {
    let facts = Facts::new(Stage::Starting).without_waiting();
    let container = Container::new(bundle.request(Some(id)), &node.settings, &facts);
    let mut report = Report::on(&bundle.identity, id, true);
    let decision = decide(&container, &report.policy(node));
    let devices = decision.plan.devices().map(|(path, it)| (path.into(), it.major, it.minor));
    // The engine drops a plugin that is slow. The hook can wait for the record.
    if facts.lacks_record() {
        return Ok(Additions { needs_poststop: true, devices: devices.collect() });
    }
    report.decision(&decision).inspect_err(|_| refusals::remember(bundle, &container, engine))?;
    // Its plan here rests on a part of its spec, and on an image that is not mounted yet.
    let asks = bundle.spec.annotations.keys().any(|key| key.starts_with(annotations::PREFIX));
    let needs_poststop = asks || decision.plan.steps.iter().any(Step::needs_poststop);
    Ok(Additions { needs_poststop, devices: devices.collect() })
}

/// Judges only what `process` adds to its container.
pub fn admit_exec(
    node: &Loaded,
    bundle: &Bundle,
    id: &str,
    process: &Process,
) -> Result<(), Refused> {
    // Probes end here, without the policy being read.
    if Rule::for_exec(&bundle.spec.process, process).is_empty() {
        return Ok(());
    }
    let facts = Facts::new(Stage::Offline);
    let container = Container::new(bundle.request(Some(id)), &node.settings, &facts);
    let mut report = Report::on(&bundle.identity, id, false);
    let decision = decide_exec(container, process, &report.policy(node));
    report.decision(&decision)
}

/// Judges only what differs between a running container's spec and `changed`.
pub fn admit_change(
    node: &Loaded,
    bundle: &Bundle,
    id: &str,
    changed: &Spec,
) -> Result<(), Refused> {
    let facts = Facts::new(Stage::Starting);
    let [before, after] = [&bundle.spec, changed].map(|spec| {
        Container::new(Request { spec, ..bundle.request(Some(id)) }, &node.settings, &facts)
    });
    let mut report = Report::on(&bundle.identity, id, false);
    let decision = decide_change(&before, &after, &report.policy(node));
    report.decision(&decision)
}

/// What the policy in force allows a running container now.
pub(crate) fn allowance(identity: &Identity) -> Allowance {
    Store::of_node().load(identity).policy.allowance_on(&Facts::new(Stage::Offline), identity)
}

/// What the journal is told of one container.
struct Report<'a> {
    identity: &'a Identity,
    subject: Subject<'a>,
    only_refusals: bool,
    is_made: bool,
}

impl<'a> Report<'a> {
    fn on(identity: &'a Identity, id: &'a str, only_refusals: bool) -> Self {
        Self { identity, subject: Subject::new(identity, id), only_refusals, is_made: false }
    }

    /// The policy in force.
    fn policy(&mut self, node: &Loaded) -> Policy {
        node.remember();
        let in_force = Store::of_node().load(self.identity);
        for complaint in [&node.stale, &in_force.stale].into_iter().flatten() {
            self.is_made = true;
            if !self.only_refusals {
                self.subject.write(Event::CONFIG_WRONG, complaint, &[], None);
            }
        }
        in_force.policy
    }

    /// Logs a decision, and fails if it denies.
    fn decision(&mut self, decision: &Decision) -> Result<(), Refused> {
        self.is_made |= decision.verdict != Verdict::Allow || !decision.warnings.is_empty();
        for warning in decision.warnings.iter().filter(|_| !self.only_refusals) {
            self.subject.log_for(warning.rule, Event::WARNED, &warning.message);
        }
        let event = match decision.verdict {
            Verdict::Deny => Event::DENIED,
            Verdict::Audit if !self.only_refusals => Event::AUDITED,
            _ => return Ok(()),
        };
        let reason = printable(&decision.reason(self.identity));
        let rules: Vec<_> = decision.violations.iter().map(|violation| violation.rule).collect();
        self.subject.write(event, &reason, &rules, Some(&decision.needs()));
        if decision.verdict == Verdict::Deny { Err(Refused(reason)) } else { Ok(()) }
    }
}

/// A refusal that is in the journal already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Refused {
    /// Whatever went wrong, the container does not start.
    pub fn because(error: anyhow::Error, subject: Subject) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let whom = subject.identity.map_or("the container".to_owned(), Identity::to_string);
            let reason = printable(&format!("mountwarden refused {whom}: {error:#}"));
            subject.write(Event::FAILED, &reason, &[], None);
            Self(reason)
        })
    }

    /// Refuses a container that could not be judged, unless the node is in observe mode.
    pub fn unless_observing(error: anyhow::Error, id: &str) -> Result<(), Self> {
        let subject = Subject { identity: None, id: Some(id) };
        let mode = || Store::of_node().load(&Identity::Disputed).policy.mode.value;
        if error.is::<Self>() || mode() != Mode::Observe {
            return Err(Self::because(error, subject));
        }
        subject.log(Event::WARNED, error.context("mountwarden would refuse the container"));
        Ok(())
    }
}
