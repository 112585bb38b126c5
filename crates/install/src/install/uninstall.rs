//! `mountwarden uninstall`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{Ledger, Step, Sysroot, View};
use mountwarden_node::paths::{CLI, LAST_VALID_POLICY, LAST_VALID_SETTINGS, LEDGER, LIB_DIR};
use mountwarden_node::settings_file;
use mountwarden_nri::control;
use mountwarden_policy::{Engine, listed};

use super::switch::{Switch, apply_and_report};
use super::units::AGENT;
use super::{Target, callers, leftovers, node_files, plugin};
use crate::{coverage, programs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Remove only the NRI plugin
    #[arg(long)]
    nri: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let Self { target, nri } = self;
        let (root, _lock) = target.open()?;
        let mut ledger = Ledger::read(&root)?;
        let is_meant = |engine: &Engine| target.engine.is_none_or(|named| named == *engine);
        let (leaving, mut staying): (BTreeSet<Engine>, BTreeSet<Engine>) =
            ledger.engines.keys().partition(|engine| !nri && is_meant(engine));
        let of_plugin = ledger.plugin.as_ref().map(|plugin| plugin.engine);
        let leaving_plugin = of_plugin.filter(is_meant);
        if let Some(plugin) = ledger.plugin.as_ref().filter(|it| is_meant(&it.engine)) {
            plugin::ensure_not_required(&root, plugin)?;
        }
        staying.extend(of_plugin.filter(|engine| !is_meant(engine)));
        let plan = |&engine| {
            let view = View::without(&root, ledger.changes_of(engine))?;
            Switch::plan(engine, &view, &ledger, None, &target.restart)
        };
        let switches = leaving.iter().map(plan).collect::<Result<Vec<_>>>()?;

        // Under --root, a socket is all that shows of an engine that runs.
        let has_socket =
            |engine| ledger.engines[engine].wiring.socket.iter().any(|it| root.exists(it));
        let awaits_restart = switches.iter().any(Switch::leaves_restart)
            || !root.is_live && leaving.iter().any(has_socket)
            || ledger.awaits_restart();
        let mut removal = Removal::plan(&root, &ledger, awaits_restart);

        match leaving_plugin {
            Some(_) if target.dry_run => {
                plugin::removal(&ledger).iter().try_for_each(|step| step.show(&root))?;
            }
            Some(engine) => {
                plugin::unregister(&root, &mut ledger)?;
                output::line(format!("The NRI plugin no longer serves {engine}."))?;
                if root.is_live && staying.contains(&engine) {
                    warn_of_older_pods(engine)?;
                }
            }
            None => {}
        }
        for (switch, engine) in switches.iter().zip(&leaving) {
            if target.dry_run {
                switch.show(&root)?;
                continue;
            }
            switch.run(&root, &mut ledger)?;
            output::line(match switch.leaves_restart() {
                true => format!("Restart {engine}, so that it reads its config."),
                false => format!("{engine} no longer calls mountwarden."),
            })?;
        }
        if !staying.is_empty() {
            output::line(format!("mountwarden stays for {}.", listed(staying)))?;
        } else if target.dry_run {
            removal.steps(&root, &ledger)?.iter().try_for_each(|step| step.show(&root))?;
        } else if leaving.is_empty() && !root.exists(root.home.bin()) && !root.exists(LEDGER) {
            output::line("mountwarden is not installed.")?;
        } else {
            removal.run(&root, &ledger)?;
        }
        Ok(Outcome::Fine)
    }
}

fn warn_of_older_pods(engine: Engine) -> Result<()> {
    let older = coverage::older_than_the_shim(engine, &settings_file::load().settings)?;
    if !older.is_empty() {
        output::note(format!(
            "warning: pods that are older than the shim are now unguarded, and get no unions or \
             FUSE: {}. Replace them, or run mountwarden install --nri",
            listed(older)
        ));
    }
    Ok(())
}

/// Takes away what the engines shared, once the last of them has gone.
pub struct Removal {
    /// Why a pass-through has to stay.
    in_use: Option<String>,
    sockets: Vec<PathBuf>,
}

impl Removal {
    pub fn plan(root: &Sysroot, ledger: &Ledger, awaits_restart: bool) -> Self {
        let configs = callers::configs(root, ledger);
        let in_use = match configs.first() {
            Some(path) => {
                Some(format!("{} names it, in a line that install did not write", path.display()))
            }
            None => awaits_restart.then(|| "the engine has yet to restart".into()),
        };
        Self { in_use, sockets: callers::sockets(ledger) }
    }

    fn steps(&mut self, root: &Sysroot, ledger: &Ledger) -> Result<Vec<Step>> {
        if self.in_use.is_none() && callers::has_containers(root, &self.sockets) {
            self.in_use = Some("containers that started under it still call it".into());
        }
        if self.in_use.is_none() && root.is_live && ledger.plugin.is_none() && control::is_running()
        {
            self.in_use = Some("a `mountwarden nri` has yet to end".into());
        }
        let mut steps = Vec::from_iter(AGENT.is_in(&ledger.shared).then(|| AGENT.disabling()));
        steps.extend(match self.in_use {
            // As the shim would, go on with the last valid settings.
            Some(_) if root.is_live => {
                programs::pass_through(root, &settings_file::load().settings)
            }
            Some(_) => programs::pass_through(root, &node_files::settings(root)?),
            None => Vec::new(),
        });
        match View::without(root, &ledger.shared) {
            Ok(view) => steps.extend(view.steps_to(&[])),
            Err(error) => output::note(format!("warning: left as it is: {error:#}")),
        }
        steps.extend(
            [LAST_VALID_POLICY, LAST_VALID_SETTINGS].map(|it| Step::Remove { path: it.into() }),
        );
        if self.in_use.is_none() {
            steps.extend(programs::removal(root));
        }
        Ok(steps)
    }

    pub fn run(&mut self, root: &Sysroot, ledger: &Ledger) -> Result<()> {
        let steps = self.steps(root, ledger)?;
        if AGENT.is_in(&ledger.shared) && root.exists(AGENT.file()) {
            AGENT.systemctl(root, "stop");
        }
        steps.iter().try_for_each(|step| apply_and_report(step, root))?;
        if root.is_live {
            leftovers::unmount_logs()?;
        }
        if self.in_use.is_none() {
            root.remove(LEDGER)?;
        } else {
            ledger.without_shared().save(root)?;
        }
        let mut dirs =
            BTreeSet::from_iter(programs::dirs(&root.home).into_iter().chain([LIB_DIR.into()]));
        dirs.extend(ledger.made_dirs.iter().cloned());
        dirs.iter().rev().for_each(|dir| root.remove_if_empty(dir));
        let prefix = root.home.prefix.display();
        output::line(match &self.in_use {
            None => format!("Removed the programs in {prefix}."),
            Some(why) => format!(
                "A pass-through that allows everything stays in {prefix}, because {why}. \
                 To remove it later: {} uninstall",
                root.home.program(CLI).display()
            ),
        })
    }
}
