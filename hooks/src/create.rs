//! The `createRuntime` stage: decide, then carry out the plan.

use anyhow::{Context, Result};
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::bundle::Bundle;
use mountwarden_node::facts::{Facts, Stage};
use mountwarden_node::gate::{Gate, Refused};
use mountwarden_node::journal::{Event, Subject};
use mountwarden_node::settings_file::{self, Loaded};
use mountwarden_node::{cleanup, fuse_share, refusals, sys};
use mountwarden_policy::model::{Mode, Propagation};
use mountwarden_policy::plan::Action;
use mountwarden_policy::text::quoted;
use mountwarden_policy::{Container, Decision, annotations, decide};

use crate::invocation::{Options, State};
use crate::start::Start;
use crate::{fuse, host_log, union, verify};

pub fn run(options: &Options, state: &State) -> Result<(), Refused> {
    let node = settings_file::load();
    let bundle = match Bundle::read(&state.bundle, &options.config, options.engine, &node.settings)
    {
        Ok(bundle) => bundle,
        Err(error) => return Refused::unless_observing(error, &state.id),
    };
    let gate = Gate { identity: &bundle.identity, id: &state.id, quiet: options.behind_shim };
    admit(&gate, &node, &bundle, state).map_err(|error| Refused::because(error, gate.subject()))
}

fn admit(gate: &Gate, node: &Loaded, bundle: &Bundle, state: &State) -> Result<()> {
    let pid = state.pid.filter(|&pid| pid > 0).context("the state on standard input has no pid")?;
    let facts = Facts::new(&node.settings, Stage::Running(pid));
    let container = Container::new(bundle.request(Some(&state.id)), &node.settings, &facts);
    let decision = decide(&container, &gate.policy(node).0);
    let begin = || Start::begin(&container, &facts, state, pid, gate.quiet);

    if let Err(refused) = gate.admit(&decision) {
        refusals::remember(bundle, &container);
        // The runtime has mounted already, so a refusal alone would leave its leaks on the host.
        let may_leak =
            container.binds.iter().any(|bind| bind.propagation == Propagation::Bidirectional);
        if may_leak && let Ok(Some(start)) = begin() {
            cleanup::forget(&start.pod, &start.record.key)?;
        }
        return Err(refused.into());
    }
    if !decision.needs_hook() {
        return Ok(());
    }

    sys::share_one_heap();
    let mut start = match begin() {
        Ok(Some(start)) => start,
        Ok(None) => return Ok(()),
        Err(error) => return tolerate(!decision.requires_hook(), gate.subject(), Err(error)),
    };
    if let Err(error) = carry_out(&mut start, &decision, gate.subject()) {
        cleanup::forget(&start.pod, &start.record.key)?;
        return Err(error);
    }

    let Start { record, pod, .. } = start;
    drop(pod);
    let notice = Notice::Changed(record.key.clone());
    if record.fuse.is_some() {
        // So that the socket is there for the container's first command.
        agent_link::notify_and_wait(&notice);
    } else if record.has_csi() || record.all_overlays().next().is_some() {
        agent_link::notify(&notice);
    }
    Ok(())
}

fn carry_out(start: &mut Start, decision: &Decision, subject: Subject) -> Result<()> {
    let auditing = decision.mode == Mode::Audit;
    tolerate(auditing, subject, verify::binds(start, &decision.verify))?;
    tolerate(auditing, subject, union::hand_over_to(start))?;
    tolerate(true, subject, union::share::with_newcomer(start))?;
    for (index, action) in decision.plan.iter().enumerate() {
        if index > 0 {
            tolerate(auditing, subject, start.refresh())?;
        }
        let done = match action {
            Action::Union { path, strategy, bind, asked } => {
                union::apply(start, *strategy, bind, *asked).with_context(|| {
                    format!("no union on {} (mountwarden/union: off opts out)", quoted(path))
                })
            }
            Action::Collect { path, directory } => union::collect(start, path, directory)
                .with_context(|| format!("cannot collect {}", quoted(path))),
            Action::MakeWritable { bind } => host_log::make_writable(start, bind)
                .with_context(|| format!("cannot make {} writable", quoted(&bind.source))),
            Action::Fuse => fuse::provide(start).context("cannot give it FUSE"),
        };
        tolerate(auditing || !action.is_required(), subject, done)?;
    }
    tolerate(true, subject, union::whiteouts::remove_abandoned(start))?;
    // Last, so that nothing above can wait on one of these mounts' daemons.
    if start.container.annotation(annotations::FUSE).is_some() {
        let shared = fuse_share::update_newcomer(&start.pod, &mut start.record);
        tolerate(auditing, subject, shared.context("cannot show it its pod's FUSE mounts"))?;
    }
    start.record.ready = true;
    tolerate(true, subject, start.save())
}

/// Where a failure must not stop the container, it becomes a warning.
fn tolerate(tolerated: bool, subject: Subject, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if tolerated => {
            subject.log(Event::WARNED, error);
            Ok(())
        }
        other => other,
    }
}
