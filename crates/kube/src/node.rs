//! The way from the pod to its node.
//!
//! Only threads and their children go there. The main thread keeps the pod's files, and a runtime
//! starts probes in its namespaces.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::mounts;
use mountwarden_node::paths::{self, CLI};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::move_into_link_name_space;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::container::stopped;

/// Past every wait that `mountwarden chart` bounds by itself.
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn prefix() -> PathBuf {
    std::env::var_os("PREFIX").map_or_else(|| "/opt/mountwarden".into(), PathBuf::from)
}

pub fn installed(program: &str) -> PathBuf {
    prefix().join("bin").join(program)
}

/// A program of the image, as the node sees it.
pub fn own_copy(program: &str) -> Result<PathBuf> {
    let own_root = PathBuf::from(format!("/proc/{}/root", std::process::id()));
    Ok(own_root.join(paths::sibling(program)?.strip_prefix("/")?))
}

/// Runs `work` where paths are the node's.
pub async fn enter<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let inside = move || {
        let open = |kind| {
            File::open(format!("/proc/1/ns/{kind}"))
                .context("the pod must be privileged, with hostPID")
        };
        let others = [open("uts")?, open("ipc")?, open("net")?];
        mounts::enter(Some(&open("mnt")?.into()), |_| {
            for namespace in &others {
                move_into_link_name_space(namespace.as_fd(), None).context("entering the node")?;
            }
            let _runtime = runtime.enter();
            work()
        })
    };
    tokio::task::spawn_blocking(inside).await?
}

pub async fn spawn(mut command: Command) -> Result<Child> {
    enter(move || {
        let program = Path::new(command.as_std().get_program()).display().to_string();
        command.spawn().with_context(|| format!("running {program} on the node"))
    })
    .await
}

/// Runs a program on the node, and passes a request to stop on to it.
pub async fn supervise(program: PathBuf, words: Vec<OsString>) -> Result<ExitCode> {
    let mut command = Command::new(program);
    command.args(words);
    let mut child = spawn(command).await?;
    tokio::select! {
        status = child.wait() => {
            let status = status?;
            Ok((status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8).into())
        }
        _ = stopped() => {
            if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
                kill_process(pid, Signal::TERM)?;
            }
            child.wait().await?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Runs `mountwarden chart STEP`, and returns what it prints. What that step takes in memory is
/// free again when it ends.
pub async fn chart(step: &str, input: &impl Serialize) -> Result<Vec<u8>> {
    let mut command = Command::new(own_copy(CLI)?);
    command.args(["chart", step]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, json) = (spawn(command).await?, serde_json::to_vec(input)?);
    let mut stdin = child.stdin.take().context("it has no standard input")?;
    // A step that needs no input may have ended already.
    let feed = async move { drop(stdin.write_all(&json).await) };
    let ran = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = tokio::time::timeout(TIMEOUT, ran).await.context("the node does not answer")??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
