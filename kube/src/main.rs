//! `mountwarden-kube`: each container of the Helm chart, and the only program that speaks to the API
//! server. What it learns goes into root-owned files, and a container's start reads only those.

#![forbid(unsafe_code)]

mod admission;
mod api;
mod claims;
mod config_maps;
mod events;
mod follow;
mod install;
mod link;
mod metrics;
mod namespaces;
mod node;
mod policy;
mod reports;
mod status;
mod taint;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use mountwarden_node::paths::{AGENT, CLI};
use mountwarden_policy::text::printable;
use tokio::signal::unix::{SignalKind, signal};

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

/// A container's log is its standard error. A line may hold a tenant's text.
pub fn log(line: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", printable(&format!("{line:#}")));
}

fn main() -> ExitCode {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    mountwarden_linux::sys::share_one_heap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run());
        // A thread that is stuck on the node's disk must not keep the container from ending.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        log(error);
        ExitCode::FAILURE
    })
}

async fn run() -> Result<ExitCode> {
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

/// The first process of a container gets no signal that it has not asked for.
pub async fn stopped() -> Result<()> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
    Ok(())
}
