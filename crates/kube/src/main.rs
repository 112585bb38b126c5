//! `mountwarden-kube`: each container of the Helm chart, and the only program that speaks to the API
//! server. What it learns goes into root-owned files, and a container's start reads only those.

mod admission;
mod api;
mod claims;
mod commands;
mod config_maps;
mod container;
mod events;
mod follow;
mod install;
mod link;
mod metrics;
mod namespaces;
mod node;
mod nri;
mod policy;
mod reports;
mod status;
mod taint;

use std::process::ExitCode;

fn main() -> ExitCode {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    mountwarden_linux::sys::share_one_heap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run());
        // A thread that is stuck on the node's disk must not keep the container from ending.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        container::log(error);
        ExitCode::FAILURE
    })
}
