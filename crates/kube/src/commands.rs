//! The command line.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use mountwarden_node::paths::{AGENT, CLI};

use crate::container::stopped;
use crate::{admission, follow, install, node};

/// The containers of mountwarden's Helm chart. The chart and the image change together
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Install or upgrade mountwarden on the node
    Install(install::Install),
    /// Take mountwarden and the chart's files off the node
    Uninstall(install::Engine),
    /// Keep the node in step with the cluster, and report on it
    Follow(follow::Args),
    /// Run the node's agent
    Agent,
    /// Run the node's NRI plugin
    Nri,
    /// Fail unless the node has its daemons, and is open to tenants
    Ready,
    /// Keep the API server's admission policy in step with the ConfigMaps
    Admission(admission::Args),
    /// Fail unless the API server has the policy
    AdmissionReady,
    /// Do nothing, since a DaemonSet's pod may not end
    Idle,
}

pub async fn run() -> Result<ExitCode> {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| Path::new(&name).ends_with(CLI)) {
        return as_mountwarden(words.collect()).await;
    }
    match Command::parse() {
        Command::Agent => return node::supervise(node::installed(AGENT), Vec::new()).await,
        Command::Nri => return node::supervise(node::installed(CLI), vec!["nri".into()]).await,
        Command::Install(args) => args.run().await?,
        Command::Uninstall(args) => install::uninstall(args).await?,
        Command::Follow(args) => args.run().await?,
        Command::Ready => follow::check_ready().await?,
        Command::Admission(args) => {
            tokio::select! { done = args.run() => done?, _ = stopped() => {} }
        }
        Command::AdmissionReady => ensure!(admission::is_written(), "the log says what is wrong"),
        Command::Idle => stopped().await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The node's own `mountwarden`, for `kubectl exec`.
async fn as_mountwarden(words: Vec<OsString>) -> Result<ExitCode> {
    // These report on the node even when its copy is missing or damaged.
    let reports = words.first().is_some_and(|first| first == "doctor" || first == "metrics");
    node::supervise(if reports { node::own_copy(CLI)? } else { node::installed(CLI) }, words).await
}
