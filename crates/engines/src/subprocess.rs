//! Runs other programs, never for longer than a limit.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus};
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

/// Its status and all that it printed. Not through a pipe,
/// which a process that it leaves would hold open.
pub fn capture(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
) -> Result<(ExitStatus, String)> {
    let memfd = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
    let (stdin, mut output) = (memfd("input")?, memfd("output")?);
    stdin.write_all_at(input, 0)?;
    command.stdin(stdin);
    let status = status(command.stdout(output.try_clone()?).stderr(output.try_clone()?), limit)?;
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
    Ok((status, String::from_utf8_lossy(&bytes).trim().to_owned()))
}

/// Like [`capture`], but it must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let (status, printed) = capture(command, &[], TIMEOUT)?;
    ensure!(status.success(), "{command:?} failed: {printed}");
    Ok(printed)
}

/// Runs a program that must succeed. The error is all that the program printed, and no more.
pub fn run(command: &mut Command, input: &[u8]) -> Result<()> {
    let (status, printed) = capture(command, input, TIMEOUT)?;
    ensure!(status.success(), "{printed}");
    Ok(())
}
