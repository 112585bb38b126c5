//! Runs other programs, never for longer than a limit.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use wait_timeout::ChildExt;

pub const TIMEOUT: Duration = Duration::from_secs(30);

fn status(command: &mut Command, limit: Duration) -> Result<ExitStatus> {
    let name = command.get_program().to_string_lossy().into_owned();
    let mut child = command.spawn().with_context(|| format!("running {name}"))?;
    if let Some(status) = child.wait_timeout(limit)? {
        return Ok(status);
    }
    child.kill()?;
    // One that waits on a hung volume may outlive even that.
    std::thread::spawn(move || child.wait());
    bail!("{name} did not finish in {} seconds", limit.as_secs())
}

/// All that it printed. Not through a pipe, which a process that it leaves would hold open.
pub fn capture(
    command: &mut Command,
    input: Option<File>,
    limit: Duration,
) -> Result<(ExitStatus, String)> {
    let mut output = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
    command.stdin(input.map_or_else(Stdio::null, Stdio::from));
    let status = status(command.stdout(output.try_clone()?).stderr(output.try_clone()?), limit)?;
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
    Ok((status, String::from_utf8_lossy(&bytes).trim().to_owned()))
}

/// Like [`capture`], but it must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let (status, printed) = capture(command, None, TIMEOUT)?;
    ensure!(status.success(), "{command:?} failed: {printed}");
    Ok(printed)
}

/// Its error is all that the program printed, and no more.
pub fn run(command: &mut Command, input: Option<File>) -> Result<()> {
    let (status, printed) = capture(command, input, TIMEOUT)?;
    ensure!(status.success(), "{printed}");
    Ok(())
}
