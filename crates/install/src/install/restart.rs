//! Restarts an engine, and waits until it serves again.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mountwarden_engines::{self as engines, Daemon, Wiring, subprocess};
use mountwarden_policy::Engine;

use super::units::systemd_runs;

#[derive(clap::Args)]
pub struct Options {
    /// A shell command that restarts the engine, in place of systemctl. It is remembered
    #[arg(long, value_name = "COMMAND", conflicts_with = "no_restart")]
    pub restart_command: Option<String>,
    /// Change the files, and leave the engine's restart to you
    #[arg(long)]
    pub no_restart: bool,
    /// How long the engine may take to come back, before its old config is restored
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub restart_timeout: u64,
}

pub struct Restart {
    engine: Engine,
    pub command: String,
    timeout: Duration,
}

impl Restart {
    pub fn new(
        engine: Engine,
        daemon: Option<Daemon>,
        command: Option<&str>,
        options: &Options,
    ) -> Result<Self> {
        let command = command.map_or_else(|| by_systemd(engine, daemon), |it| Ok(it.into()))?;
        Ok(Self { engine, command, timeout: Duration::from_secs(options.restart_timeout) })
    }

    /// Succeeds once the engine answers with the guards of `wiring`. `replaces` may not be the one
    /// that answers: a command can return before the old process has gone.
    pub fn run(&self, wiring: &Wiring, replaces: Option<Daemon>) -> Result<()> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &self.command]);
        let (status, printed) = subprocess::capture(&mut shell, &[], self.timeout)?;
        ensure!(status.success(), "`{}` failed ({status}): {printed}", self.command);

        let is_back = || {
            let is_new = replaces.is_none() || wiring.daemon() != replaces;
            ensure!(is_new, "`{}` did not restart it", self.command);
            engines::confirm(self.engine, wiring)
        };
        let started = Instant::now();
        while is_back().is_err() && started.elapsed() < self.timeout {
            std::thread::sleep(Duration::from_millis(100));
        }
        is_back()
    }
}

fn by_systemd(engine: Engine, daemon: Option<Daemon>) -> Result<String> {
    const ADVICE: &str = "pass --restart-command, or --no-restart and restart it yourself";
    let names = Vec::from_iter(engines::definitions().flat_map(|it| it.unit_names).copied());
    let unit =
        (daemon.and_then(|it| it.unit(&names)).filter(|_| systemd_runs())).with_context(|| {
            format!("{engine} must restart, and is not a systemd service; {ADVICE}")
        })?;
    if engines::definition(engine).needs_kill_mode {
        let show = ["show", "--property=KillMode", "--value", &unit];
        let mode = subprocess::output(Command::new("systemctl").args(show))?;
        ensure!(
            matches!(mode.as_str(), "process" | "none"),
            "{unit} has KillMode={mode}, so a restart would stop its containers; \
             set KillMode=process, or {ADVICE}"
        );
    }
    // After an engine has failed a few times, systemd would refuse to start it with the old config.
    let unit = format!("'{}'", unit.replace('\'', r"'\''"));
    Ok(format!("systemctl reset-failed {unit}; systemctl restart {unit}"))
}
