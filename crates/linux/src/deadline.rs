//! Gives up on work that waits on a hung volume.
//!
//! A thread that waits for a FUSE daemon cannot be killed, and would keep the hook from exiting
//! and the runtime from going on. A child process can be left behind.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rustix::process::{
    Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};

use crate::sys;

/// Runs `work` in a child, which keeps none of the runtime's pipes.
pub fn within(timeout: Duration, work: impl FnOnce() -> Result<()>) -> Result<()> {
    const DONE: &str = "done";
    let (mut ours, mut theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(timeout))?;
    let child = sys::fork(move || {
        let outcome = leave_the_runtime().map_err(Into::into).and_then(|()| work());
        let report = outcome.map_or_else(|error| format!("{error:#}"), |()| DONE.into());
        let _ = theirs.write_all(report.as_bytes());
    })?;

    let mut report = String::new();
    if ours.read_to_string(&mut report).is_err() {
        let _ = kill_process(child, Signal::KILL);
        bail!("the volume did not answer within {} seconds", timeout.as_secs());
    }
    waitpid(Some(child), WaitOptions::empty())?;
    match report.as_str() {
        DONE => Ok(()),
        "" => bail!("its process was killed"),
        _ => Err(anyhow!(report)),
    }
}

/// A child that outlived a killed hook would keep its pod locked.
fn leave_the_runtime() -> std::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}
