//! All that an install will do, worked out before any of it is done.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use mountwarden_console::output;
use mountwarden_engines::{
    self as engines, Change, Guard, Kind, Ledger, NriRegistration, Registration, Request, Shims,
    Step, Sysroot, View, Wiring, either, nri,
};
use mountwarden_node::paths::{LEDGER, SHIM};
use mountwarden_policy::{Engine, Settings};

use super::node_files::{self, Updated, ValidPolicy};
use super::switch::{Switch, apply_and_report};
use super::uninstall::Removal;
use super::units::{self, AGENT, PLUGIN};
use super::{Args, plugin};
use crate::detect::Node;
use crate::{installed, places, programs, selinux};

pub struct Plan {
    pub policy: ValidPolicy,
    pub settings: Settings,
    /// On the settings.
    pub remarks: Vec<String>,
    pub wiring: Wiring,
    shared: Vec<Change>,
    /// What must be in place before an engine calls us.
    preparation: Vec<Step>,
    way: Way,
}

enum Way {
    /// The engine's config is to name the shim or the hook.
    Config(Box<Switch>),
    /// With how long it may take to connect.
    Nri(Box<NriRegistration>, Duration),
}

impl Plan {
    pub fn new(root: &Sysroot, ledger: &Ledger, engine: Engine, args: &Args) -> Result<Self> {
        let policy = ValidPolicy::read(root, ledger.is_installed(), args.observe)?;
        let settings = node_files::settings(root)?;
        let previous = ledger.engines.get(&engine).cloned().unwrap_or_default();
        let known = ledger.registrations().filter(|(other, _)| *other == engine);
        let known_config = known.filter_map(|(_, known)| known.request.config.clone()).last();
        let config = args.engine_config.as_ref().map(std::path::absolute).transpose()?;
        let (hook_only, config) = (args.hook_only, config.or(known_config));
        let request = Request { hook_only, config, nri: args.nri };

        let view = View::without(root, &previous.wiring.changes)?;
        let mut shims = Shims::new(root, &settings, &previous.wiring.handlers);
        let mut wiring = engines::wire(engine, &view, &request, &mut shims)?;
        if args.nri {
            let other = ledger.plugin.as_ref().map(|it| it.engine).filter(|other| *other != engine);
            if let Some(other) = other {
                bail!("the plugin serves {other}; run mountwarden uninstall --nri first");
            }
            nri::of(root, engine, &wiring)?.check(root, &wiring)?;
        }
        // An install that is there already must still be able to upgrade and repair itself.
        let is_known =
            ledger.registrations().any(|it| it.0 == engine && it.1.request.nri == args.nri);
        if !args.accept_gaps && !is_known {
            ensure_no_gap(root, engine, &wiring)?;
        }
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
        let mut node = Node::of(root, &installed::all(root, ledger, &settings));
        let added = node.engines.insert(engine, wiring.clone()).is_none().then_some(engine);
        let updates = node.updates(&settings, &shared_view, added, &policy.policy)?;
        let Updated { change, settings, mut remarks } =
            node_files::update(&node, &shared_view, &shims.into_runtimes(), updates)?;
        remarks.extend(wiring.warning.map(|text| format!("warning: {text}")));
        if args.prefix.is_some() && places::is_volatile(root, &root.home.prefix) {
            remarks
                .push("warning: a reboot empties the prefix, so install again at each boot".into());
        }
        shared.extend(change);
        if !root.is_live || units::systemd_runs() {
            let has_plugin = args.nri || ledger.plugin.is_some();
            let wanted = [(!args.no_agent).then_some(&AGENT), has_plugin.then_some(&PLUGIN)];
            shared.extend(wanted.iter().flatten().filter_map(|it| it.change(root, &ledger.shared)));
            shared.extend(units::metrics_drop_in(root));
        }
        let mut preparation = shared_view.steps_to(&shared);
        preparation.extend(programs::copies(root, ledger)?);
        preparation.extend(programs::links(root, &wiring));
        if args.hook_only {
            preparation.extend(programs::hook_files(&root.home, engine));
        }
        for unit in units::ALL {
            match (unit.is_in(&ledger.shared), unit.is_in(&shared)) {
                (_, true) => preparation.push(unit.enabling()),
                (true, false) => preparation.insert(0, unit.disabling()),
                (false, false) => {}
            }
        }

        let options = &args.target.restart;
        let restart_command = options.restart_command.clone().or(previous.restart_command);
        let next =
            Registration { request, wiring: wiring.clone(), restart_command, ..Default::default() };
        let way = match args.nri {
            true => {
                let timeout = Duration::from_secs(options.restart_timeout);
                Way::Nri(NriRegistration { engine, registration: next }.into(), timeout)
            }
            false => Way::Config(Switch::plan(engine, &view, ledger, Some(next), options)?.into()),
        };
        let plan = Self { policy, settings, remarks, wiring, shared, preparation, way };
        plan.ensure_writable(root).map(|()| plan)
    }

    pub fn switch(&self) -> Option<&Switch> {
        match &self.way {
            Way::Config(switch) => Some(switch),
            Way::Nri(..) => None,
        }
    }

    fn engine_steps(&self) -> &[Step] {
        self.switch().map_or(&[], |switch| &switch.steps)
    }

    fn ensure_writable(&self, root: &Sysroot) -> Result<()> {
        let needed = |steps: &[Step]| -> Vec<_> {
            steps.iter().filter(|it| it.is_needed(root)).map(|it| it.path().to_owned()).collect()
        };
        let own = [needed(&self.preparation), vec![LEDGER.into()]].concat();
        let to_nri = ". mountwarden install --nri needs no change to the engine's config";
        for (paths, advice) in [(own, ""), (needed(self.engine_steps()), to_nri)] {
            if let Some(path) = paths.iter().find(|path| places::is_read_only(root, path)) {
                let path = path.display();
                bail!("{path} is on a read-only file system, so nothing was changed{advice}");
            }
        }
        Ok(())
    }

    pub fn show(&self, root: &Sysroot) -> Result<()> {
        if !self.preparation.iter().chain(self.engine_steps()).any(|step| step.is_needed(root)) {
            output::line("No file would change.")?;
        }
        self.preparation.iter().try_for_each(|step| step.show(root))?;
        self.switch().map_or(Ok(()), |switch| switch.show(root))
    }

    pub fn run(&self, root: &Sysroot, ledger: &mut Ledger) -> Result<()> {
        let verb = |unit: &units::Unit| match unit.is_outdated_by(root, &self.preparation) {
            true => "restart",
            false => "start",
        };
        let (for_agent, for_plugin) = (verb(&AGENT), verb(&PLUGIN));
        // What someone registered by hand is not ours to take away if we fail.
        let is_first = !ledger.is_installed() && !root.holds_any_program(&root.home.program(SHIM));

        let prepared = self.prepare(root, ledger);
        let prepared = prepared.and_then(|()| selinux::check(root, self.wiring.daemon()));
        let outcome = prepared.and_then(|()| match &self.way {
            Way::Config(switch) => switch.run(root, ledger),
            Way::Nri(next, timeout) => plugin::register(root, ledger, next, for_plugin, *timeout),
        });
        if outcome.is_err() && is_first && !ledger.is_installed() {
            let removed = Removal::plan(root, ledger, ledger.awaits_restart()).run(root, ledger);
            removed.unwrap_or_else(|error| output::error(&error));
        }
        outcome?;
        if self.switch().is_some() && PLUGIN.is_in(&self.shared) {
            PLUGIN.systemctl(root, for_plugin);
        }
        if AGENT.is_in(&self.shared) {
            AGENT.systemctl(root, for_agent);
        }
        Ok(())
    }

    fn prepare(&self, root: &Sysroot, ledger: &mut Ledger) -> Result<()> {
        if AGENT.is_in(&ledger.shared) && !AGENT.is_in(&self.shared) {
            AGENT.systemctl(root, "stop");
        }
        ledger.note_dirs(root, &self.preparation);
        // A plugin that runs names the hook by the ledger, so a new prefix counts once it is filled.
        if !ledger.is_installed() {
            ledger.home.clone_from(&root.home);
        } else if root.home.prefix != ledger.home.prefix {
            ledger.home.former.insert(root.home.prefix.clone());
        }
        ledger.shared = either(&ledger.shared, &self.shared);
        ledger.save(root)?;
        self.policy.store(root)?;
        self.preparation.iter().try_for_each(|step| apply_and_report(step, root))?;
        ledger.shared.clone_from(&self.shared);
        ledger.checksums = programs::checksums(&self.preparation);
        ledger.home.clone_from(&root.home);
        ledger.save(root)
    }
}

/// Fails where most pods would go unguarded, now or after the next boot.
fn ensure_no_gap(root: &Sysroot, engine: Engine, wiring: &Wiring) -> Result<()> {
    const ACCEPT: &str = "pass --accept-gaps, or set the chart's acceptGaps=true";
    if let Some(default) = wiring.handlers.first()
        && let Guard::Missing(why) = &default.guard
    {
        bail!(
            "{engine}'s default handler, {}, cannot be guarded: {why}. Nothing was changed. Make \
             runc or crun the default. To guard only the other handlers, {ACCEPT}",
            default.name
        );
    }
    let regenerated = (engines::definition(engine).regenerated_by)(root, wiring);
    ensure!(
        regenerated.is_none(),
        "{} writes {engine}'s config anew at each boot, which would drop mountwarden. Nothing was \
         changed. Use mountwarden install --nri, or the chart's nri.enabled=true. To edit the file \
         all the same, {ACCEPT}",
        regenerated.unwrap_or_default()
    );
    Ok(())
}
