//! `mountwarden install`: read and check everything, then change the node one atomic step at a
//! time, in an order that leaves the engine working after each.

mod callers;
pub mod leftovers;
mod modes;
mod node_files;
mod plan;
mod plugin;
mod report;
mod restart;
mod switch;
pub mod uninstall;
mod units;
mod upgrade;

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use mountwarden_console::options::keyword;
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{self as engines, Ledger, Sysroot, parse_prefix};
use mountwarden_node::paths::{CLI, LEDGER};
use mountwarden_policy::{Engine, listed};
use mountwarden_scan::containers::{self, Scan};
use plan::Plan;

use crate::{integrity, kernel, places};

/// What `install` and `uninstall` work on.
#[derive(clap::Args)]
pub struct Target {
    /// Left out, install finds the node's engine, and uninstall takes all
    #[arg(long, value_parser = keyword::<Engine>())]
    engine: Option<Engine>,
    /// Work on the files under this directory, and restart nothing
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    restart: restart::Options,
}

impl Target {
    /// Opens and locks the tree. No other run starts until the lock is dropped.
    fn open(&self) -> Result<(Sysroot, Option<File>)> {
        let root = self.root.as_deref().map_or_else(Sysroot::live, Sysroot::at)?;
        let lock = (!self.dry_run).then(|| root.lock()).transpose()?;
        Ok((root, lock))
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The engine's main config file, where it is not found by itself
    #[arg(long, value_name = "FILE")]
    engine_config: Option<PathBuf>,
    /// Start in observe mode, which logs violations and changes nothing in any container
    #[arg(long)]
    observe: bool,
    /// Register the hook alone, not the shim
    #[arg(long)]
    hook_only: bool,
    /// Register an NRI plugin, with no change to the engine's config and no restart
    #[arg(long, conflicts_with = "hook_only")]
    nri: bool,
    /// Put the programs here, in place of /opt/mountwarden. It is remembered
    #[arg(long, value_name = "DIR", value_parser = parse_prefix)]
    prefix: Option<PathBuf>,
    /// Go on even if the default handler cannot be guarded, or each boot rewrites the engine's config
    #[arg(long)]
    accept_gaps: bool,
    /// Set up no systemd unit for the agent
    #[arg(long)]
    no_agent: bool,
    /// Go on even if the node's containers would be refused at their next start
    #[arg(long)]
    force: bool,
    /// Only replace the programs of an earlier install, if there is one, and update node.toml
    #[arg(long, conflicts_with_all = ["engine", "engine_config", "observe", "hook_only", "nri", "prefix", "no_agent"])]
    upgrade: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let (mut root, _lock) = self.target.open()?;
        let mut ledger = Ledger::read(&root)?;
        if self.upgrade {
            return upgrade::run(&root, &mut ledger, self.target.dry_run);
        }
        if root.is_live {
            kernel::check()
                .map_err(|lack| anyhow!("{lack:#}. Nothing was changed: {}", kernel::FIX))?;
        }
        if let Some(prefix) = &self.prefix {
            let is_another = !root.is_same(&root.home.prefix, prefix);
            let is_in_use =
                (root.exists(root.home.program(CLI)) || root.exists(LEDGER)) && is_another;
            root.home.move_to(prefix, is_in_use);
        }
        places::check_prefix(&root, &root.home.prefix)?;
        let engine = self.target.engine.map_or_else(|| choose_engine(&root, &ledger), Ok)?;
        let plan = Plan::new(&root, &ledger, engine, &self)?;
        if self.target.dry_run {
            plan.show(&root)?;
        }
        plan.remarks.iter().for_each(output::note);
        if root.is_live && !self.force && would_refuse_any(engine, &plan)? {
            return Ok(Outcome::Findings);
        }
        if self.target.dry_run {
            return self.report(&root, &ledger, engine, &plan);
        }
        plan.run(&root, &mut ledger)?;
        let outcome = self.report(&root, &ledger, engine, &plan)?;
        Ok(report_missing_runtimes(&root, &ledger)?.max(outcome))
    }
}

/// Names the runtimes that stay missing. Another handler's may be yet to come, as a GPU operator's
/// is, and a machine image may get any of them later.
fn report_missing_runtimes(root: &Sysroot, ledger: &Ledger) -> Result<Outcome> {
    let settings = node_files::settings(root).unwrap_or_default();
    let mut missing = integrity::runtimes(root, ledger, &settings);
    missing.retain(|runtime| !runtime.is_there);
    for runtime in &missing {
        let text = format!("Broken: {}; {}", runtime.fault(), runtime.fix(root));
        output::line(output::paint(output::Tone::Bad, text))?;
    }
    let stops_pods = root.is_live && missing.iter().any(|runtime| runtime.is_default);
    Ok(if stops_pods { Outcome::Findings } else { Outcome::Fine })
}

fn choose_engine(root: &Sysroot, ledger: &Ledger) -> Result<Engine> {
    let found = match ledger.is_installed() {
        true => Vec::from_iter(ledger.registered()),
        false => engines::detect(root),
    };
    ensure!(!found.is_empty(), "{}; name one with --engine", engines::none_found());
    let [engine] = found[..] else { bail!("found {}; choose one with --engine", listed(found)) };
    Ok(engine)
}

/// Lists them, with the ways forward.
fn would_refuse_any(engine: Engine, plan: &Plan) -> Result<bool> {
    let socket = plan.wiring.socket.as_deref().map(|socket| (engine, socket));
    let Scan { mut all, unseen, .. } = Scan::of_node(&plan.policy.policy, &plan.settings, socket)?;
    unseen.iter().for_each(output::note);
    all.retain(|one| one.is_denied() && one.engine == Some(engine));
    if all.is_empty() {
        return Ok(false);
    }
    containers::print_table(&all)?;
    output::line(format!(
        "\nThese would be refused at their next start, so nothing was changed. Choose one:\n  \
         try it first:      set mode = \"observe\" or \"audit\" under [defaults] in {}\n  \
         grant their needs: mountwarden policy suggest, into a file in /etc/mountwarden/policy.d/\n  \
         enforce over them: run this again with --force",
        node_files::POLICY
    ))?;
    Ok(true)
}
