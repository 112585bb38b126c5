//! What `install` tells the admin at its end.

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::{Ledger, Sysroot};
use mountwarden_node::paths::{AGENT, CLI};
use mountwarden_nri::control;
use mountwarden_policy::{Engine, listed};

use super::plan::Plan;
use super::switch::Switch;
use super::{Args, modes, units};
use crate::coverage;

impl Args {
    /// Says what is guarded now, or what that waits for.
    fn report_state(&self, root: &Sysroot, engine: Engine, plan: &Plan) -> Result<Outcome> {
        let (mode, guarded) = (plan.policy.policy.mode.value, listed(plan.wiring.guarded()));
        let is_down =
            root.is_live && plan.wiring.socket.is_some() && plan.wiring.daemon().is_none();
        if self.nri && !(root.is_live && control::connected_to().is_ok()) {
            let command = format!("{} nri", root.home.program(CLI).display());
            let has_no_starter = root.is_live && !units::systemd_runs() && !control::is_running();
            output::line(if has_no_starter {
                format!("{engine} is not guarded yet. No systemd runs here, so run {command}.")
            } else {
                format!("The NRI plugin will guard {engine} ({guarded}) once that serves NRI.")
            })?;
            // With --no-agent, the caller runs the daemons.
            let is_left_undone = has_no_starter && !self.no_agent;
            return Ok(if is_left_undone { Outcome::Findings } else { Outcome::Fine });
        }
        let way = match (self.nri, self.hook_only) {
            (true, _) => "NRI plugin",
            (_, true) => "hook",
            _ => "shim",
        };
        output::line(format!("The {way} guards {engine} ({guarded}), in {mode} mode."))?;
        if plan.switch().is_some_and(Switch::leaves_restart) {
            output::line(format!("That applies once you restart {engine}."))?;
        } else if is_down {
            output::line(format!("{engine} is not running. That applies once it starts."))?;
        }
        Ok(Outcome::Fine)
    }

    pub(super) fn report(
        &self,
        root: &Sysroot,
        ledger: &Ledger,
        engine: Engine,
        plan: &Plan,
    ) -> Result<Outcome> {
        let is_done = !self.target.dry_run;
        let outcome = if is_done { self.report_state(root, engine, plan)? } else { Outcome::Fine };
        // Beside the shim, the gaps are the shim's, which doctor names.
        let mut gaps = Vec::new();
        if !(self.nri && ledger.engines.contains_key(&engine)) {
            gaps = coverage::of_config(root, engine, &plan.wiring, &plan.settings);
            if is_done && root.is_live {
                gaps.extend(coverage::of_running(engine, &plan.wiring, &plan.settings)?);
            }
        }
        for gap in gaps {
            output::line(output::paint(output::Tone::Caution, format!("Unguarded: {}", gap.what)))?;
        }
        if root.is_live && !self.no_agent && !units::systemd_runs() {
            let agent = root.home.program(AGENT);
            output::line(format!(
                "No systemd runs here. For FUSE and healing, run {}.",
                agent.display()
            ))?;
        }
        if !cfg!(target_feature = "crt-static") {
            output::note("warning: this build is not static, so FUSE will fail in most images");
        }
        modes::explain(&plan.policy.policy.mode).map(|()| outcome)
    }
}
