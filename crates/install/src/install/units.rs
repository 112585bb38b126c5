//! The systemd units that `install` sets up.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_engines::{Change, DEFAULT_PREFIX, Ledger, Step, Sysroot, subprocess};
use mountwarden_node::paths;

pub const DIR: &str = "/etc/systemd/system";

pub struct Unit {
    name: &'static str,
    program: &'static str,
    text: &'static str,
}

pub const AGENT: Unit = Unit {
    name: "mountwarden-agent.service",
    program: paths::AGENT,
    text: include_str!("../../../../config/systemd/mountwarden-agent.service"),
};

pub const PLUGIN: Unit = Unit {
    name: "mountwarden-nri.service",
    program: paths::CLI,
    text: include_str!("../../../../config/systemd/mountwarden-nri.service"),
};

pub const ALL: [&Unit; 2] = [&PLUGIN, &AGENT];

pub fn systemd_runs() -> bool {
    std::path::Path::new("/run/systemd/system").is_dir()
}

/// A drop-in for the metrics' packaged unit, which names the default prefix.
pub fn metrics_drop_in(root: &Sysroot) -> Option<Change> {
    let unit = include_str!("../../../../config/systemd/mountwarden-metrics.service");
    let command = unit.lines().find(|line| line.starts_with("ExecStart="))?;
    let path = format!("{DIR}/mountwarden-metrics.service.d/10-prefix.conf");
    let text = format!("[Service]\nExecStart=\n{}\n", root.home.relocate(command));
    (root.home.prefix.as_os_str() != DEFAULT_PREFIX).then(|| Change::drop_in(path, text))
}

impl Unit {
    pub fn file(&self) -> PathBuf {
        format!("{DIR}/{}", self.name).into()
    }

    fn link(&self) -> PathBuf {
        format!("{DIR}/multi-user.target.wants/{}", self.name).into()
    }

    /// The unit's file. `None` if the admin has put a unit of their own there, or masked it.
    pub fn change(&self, root: &Sysroot, changes: &[Change]) -> Option<Change> {
        let is_free = root.symlink_metadata(&self.file()).is_err();
        let change = Change::drop_in(self.file(), root.home.relocate(self.text));
        (is_free || self.is_in(changes)).then_some(change)
    }

    /// This release's file in place of an earlier one's, unless the admin has changed that.
    pub fn renewal(&self, root: &Sysroot, ledger: &Ledger) -> Option<Change> {
        let (new, now) = (self.change(root, &ledger.shared)?, root.read(self.file()).ok()??);
        let mut written = ledger.shared.iter().filter(|it| it.path == new.path);
        if written.clone().any(|it| it.after == now) {
            return Some(new);
        }
        if written.all(|it| it.after != new.after) {
            let file = new.path.display();
            output::note(format!(
                "warning: {file} has changed in this release, and was left as you edited it. \
                 Move your edits to a drop-in, and run mountwarden install"
            ));
        }
        None
    }

    pub fn is_in(&self, changes: &[Change]) -> bool {
        changes.iter().any(|change| change.path == self.file())
    }

    /// Whether it must restart after these steps.
    pub fn is_outdated_by(&self, root: &Sysroot, steps: &[Step]) -> bool {
        let own = [self.file(), root.home.program(self.program)];
        steps.iter().any(|step| own.iter().any(|it| it == step.path()) && step.is_needed(root))
    }

    pub fn enabling(&self) -> Step {
        Step::Link { path: self.link(), target: self.file() }
    }

    pub fn disabling(&self) -> Step {
        Step::Remove { path: self.link() }
    }

    /// Tells systemd to start, restart or stop it. Whoever needs it running asks it afterwards.
    pub fn systemctl(&self, root: &Sysroot, verb: &str) {
        let call = |args: &[&str]| subprocess::output(Command::new("systemctl").args(args));
        let run = || -> Result<_> { call(&["daemon-reload"]).and(call(&[verb, self.name])) };
        if root.is_live
            && systemd_runs()
            && let Err(error) = run()
        {
            output::note(format!("warning: could not {verb} {}: {error:#}", self.name));
        }
    }
}
