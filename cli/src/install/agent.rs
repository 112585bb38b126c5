//! The agent's systemd unit. Enforcement does not need it, so its failures are only warnings.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::edit::{Change, Kind, Root, Step};
use crate::{output, subprocess};

pub const UNIT: &str = "mountwarden-agent.service";
pub const UNIT_FILE: &str = "/etc/systemd/system/mountwarden-agent.service";
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/mountwarden-agent.service";
const TEXT: &str = include_str!("../../../config/systemd/mountwarden-agent.service");

pub fn systemd_runs() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// `None` if the admin has put a unit of their own there, or masked it.
pub fn unit_change(root: &Root, changes: &[Change]) -> Option<Change> {
    let is_free = root.entry(UNIT_FILE.as_ref()).symlink_metadata().is_err();
    let change =
        Change { path: UNIT_FILE.into(), kind: Kind::DropIn, before: None, after: TEXT.into() };
    (is_free || is_in(changes)).then_some(change)
}

pub fn is_in(changes: &[Change]) -> bool {
    changes.iter().any(|change| change.path == Path::new(UNIT_FILE))
}

pub fn enabling() -> Step {
    Step::Link { path: ENABLED.into(), target: UNIT_FILE.into() }
}

pub fn disabling() -> Step {
    Step::Remove { path: ENABLED.into() }
}

/// Tells systemd to start, restart or stop it.
pub fn systemctl(root: &Root, verb: &str) {
    let call = |args: &[&str]| subprocess::output(Command::new("systemctl").args(args));
    let run = || -> Result<_> { call(&["daemon-reload"]).and(call(&[verb, UNIT])) };
    if root.is_live
        && systemd_runs()
        && let Err(error) = run()
    {
        output::note(format!("warning: could not {verb} the agent: {error:#}"));
    }
}
