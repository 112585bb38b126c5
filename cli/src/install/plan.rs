//! All that an install will do, worked out before any of it is done.

use anyhow::Result;
use mountwarden_node::paths::AGENT;
use mountwarden_policy::{Engine, Settings};

use super::node_files::{self, ValidPolicy};
use super::switch::{Switch, apply_and_report};
use super::uninstall::Removal;
use super::{Args, agent};
use crate::detect::Node;
use crate::edit::{Change, Kind, Root, Step, View};
use crate::engines::shims::Shims;
use crate::engines::{self, Request, Wiring};
use crate::ledger::{Ledger, Registration, either};
use crate::{output, programs};

pub struct Plan {
    pub policy: ValidPolicy,
    pub settings: Settings,
    /// On the settings.
    pub remarks: Vec<String>,
    pub wiring: Wiring,
    shared: Vec<Change>,
    /// What must be in place before an engine calls us.
    preparation: Vec<Step>,
    pub switch: Switch,
}

impl Plan {
    pub fn new(root: &Root, ledger: &Ledger, engine: Engine, args: &Args) -> Result<Self> {
        let policy = ValidPolicy::read(root, !ledger.engines.is_empty(), args.observe)?;
        let settings = node_files::settings(root)?;
        let previous = ledger.engines.get(&engine).cloned().unwrap_or_default();
        let config = args.engine_config.as_ref().map(std::path::absolute).transpose()?;
        let request =
            Request { hook_only: args.hook_only, config: config.or(previous.request.config) };

        let view = View::without(root, &previous.wiring.changes)?;
        let mut shims = Shims::new(root, &settings, &previous.wiring.handlers);
        let mut wiring = engines::wire(engine, &view, &request, &mut shims)?;
        for change in &mut wiring.changes {
            // Where the admin has edited the file and left our part, their text stands.
            if let Some(now) = root.read(&change.path)?.filter(|now| change.is_met_by(now)) {
                change.after = now;
            }
        }

        let shared_view = View::without(root, &ledger.shared)?;
        let default_files = ledger.shared.iter().filter(|change| change.kind == Kind::DefaultFile);
        let is_intact = |change: &&Change| {
            root.read(&change.path).ok().flatten().as_ref() == Some(&change.after)
        };
        let mut shared =
            Vec::from_iter(policy.first.clone().or(default_files.rev().find(is_intact).cloned()));
        let mut node = Node { root, engines: ledger.wirings(root, &settings) };
        let added = node.engines.insert(engine, wiring.clone()).is_none().then_some(engine);
        let admins = node_files::admins_settings(&shared_view)?;
        let updates = node.updates(&settings, &admins, added, &policy.policy)?;
        let change = node_files::settings_change(&shared_view, &shims.into_runtimes(), &updates)?;
        let settings = node_files::settings_after(&shared_view, change.as_ref())?;
        let remarks = super::remarks(&node, &settings, updates);
        shared.extend(change);
        if !args.no_agent && (!root.is_live || agent::systemd_runs()) {
            shared.extend(agent::unit_change(root, &ledger.shared));
        }
        let mut preparation = shared_view.steps_to(&shared);
        preparation.extend(programs::copies(root, ledger)?);
        preparation.extend(programs::shim_links(root, &wiring));
        if args.hook_only {
            preparation.extend(programs::hook_files(engine));
        }
        match (agent::is_in(&ledger.shared), agent::is_in(&shared)) {
            (_, true) => preparation.push(agent::enabling()),
            (true, false) => preparation.insert(0, agent::disabling()),
            (false, false) => {}
        }

        let options = &args.target.restart;
        let restart_command = options.restart_command.clone().or(previous.restart_command);
        let next =
            Registration { request, wiring: wiring.clone(), restart_command, ..Default::default() };
        let switch = Switch::plan(engine, &view, ledger, Some(next), options)?;
        Ok(Self { policy, settings, remarks, wiring, shared, preparation, switch })
    }

    pub fn show(&self, root: &Root) -> Result<()> {
        if !self.preparation.iter().chain(&self.switch.steps).any(|step| step.is_needed(root)) {
            output::line("No file would change.")?;
        }
        self.preparation.iter().try_for_each(|step| step.show(root))?;
        self.switch.show(root)
    }

    pub fn run(&self, root: &Root, ledger: &mut Ledger) -> Result<()> {
        let is_the_agents =
            |step: &&Step| [AGENT, agent::UNIT].iter().any(|it| step.path().ends_with(it));
        let is_agent_new =
            self.preparation.iter().filter(is_the_agents).any(|step| step.is_needed(root));
        // What someone registered by hand is not ours to take away if we fail.
        let is_first = ledger.engines.is_empty()
            && !root.holds_any_program(&programs::path_of(mountwarden_node::paths::SHIM));

        let outcome = self.prepare(root, ledger).and_then(|()| self.switch.run(root, ledger));
        if outcome.is_err() && is_first && ledger.engines.is_empty() {
            let removed = Removal::plan(root, ledger, ledger.awaits_restart()).run(root, ledger);
            removed.unwrap_or_else(|error| output::error(&error));
        }
        outcome?;
        if agent::is_in(&self.shared) {
            agent::systemctl(root, if is_agent_new { "restart" } else { "start" });
        }
        Ok(())
    }

    fn prepare(&self, root: &Root, ledger: &mut Ledger) -> Result<()> {
        if agent::is_in(&ledger.shared) && !agent::is_in(&self.shared) {
            agent::systemctl(root, "stop");
        }
        ledger.note_dirs(root, &self.preparation);
        ledger.shared = either(&ledger.shared, &self.shared);
        ledger.save(root)?;
        self.policy.store(root)?;
        self.preparation.iter().try_for_each(|step| apply_and_report(step, root))?;
        ledger.shared.clone_from(&self.shared);
        ledger.checksums = programs::checksums(&self.preparation);
        Ok(())
    }
}
