//! The container `kube`: keeps the node in step with the cluster, and the cluster told of the node.

use std::cell::Cell;
use std::future::pending;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use mountwarden_node::cluster::chart::{Offer, Status};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::api::{self, Cluster};
use crate::container::{retry, stopped};
use crate::metrics::{self, Metrics};
use crate::reports::Reports;
use crate::{claims, events, link, namespaces, node, nri, policy, status, taint};

/// Tells the readiness probe, which runs in another container, that the node is open to tenants.
const OPEN: &str = "/progress/open";
const LOOK_EVERY: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    owner: status::Owner,
    /// Remove the taints with this key once the node is guarded
    #[arg(long)]
    taint: Option<String>,
    /// The NRI plugin is wanted, and not only for older pods
    #[arg(long)]
    nri: bool,
    #[arg(long)]
    metrics_port: Option<u16>,
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    metrics_address: IpAddr,
    #[arg(long)]
    textfile_directory: Option<PathBuf>,
    #[arg(long, default_value_t = 30)]
    textfile_seconds: u64,
}

/// Runs a part that is wanted, and never ends.
async fn if_wanted(part: Option<impl Future<Output = ()>>) {
    if let Some(part) = part {
        part.await;
    }
    pending().await
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let outcome = tokio::select! { failed = self.follow() => failed, stop = stopped() => stop };
        if let Some(dir) = &self.textfile_directory {
            metrics::remove_from(dir).await?;
        }
        outcome
    }

    async fn follow(&self) -> Result<()> {
        let (name, client) = (&self.cluster.node, self.cluster.client()?);
        let (client, (outbox, waiting)) = (client.as_ref(), events::outbox(name));
        let link = match client {
            Some(client) => Some(link::open(client, outbox.clone()).await?),
            None => link::forget_records().await.map(|()| None)?,
        };
        let source = policy::Source::new(client, name).await;
        let reports = Arc::new(Reports::default());
        let is_api_reachable = client.map(|_| source.is_reachable.subscribe());
        let metrics = Arc::new(Metrics { reports: reports.clone(), is_api_reachable });
        let address = self.metrics_port.map(|port| SocketAddr::new(self.metrics_address, port));
        let every = Duration::from_secs(self.textfile_seconds);
        let (status, changes) = watch::channel(Status::default());
        let status_client = client.filter(|_| self.owner.pod_name.is_some());
        let (look_again, is_trial) = (Notify::new(), Cell::new(false));
        let answered = |offer: &Offer| {
            is_trial.set(offer.is_trial);
            look_again.notify_one();
        };
        let open = async {
            self.open_node().await;
            look_again.notify_one();
        };
        let serve_link = OptionFuture::from(link.map(link::Link::serve));
        tokio::select! {
            Some(failed) = serve_link => return failed.context("listening to the node"),
            () = policy::follow(source, &outbox, answered) => {}
            () = observe(&reports, &look_again, &is_trial, status) => {}
            () = if_wanted((!self.nri).then(nri::retire)) => {}
            () = if_wanted(Some(open)) => {}
            () = if_wanted(client.map(|client| namespaces::follow(client, || ()))) => {}
            () = if_wanted(client.map(|_| claims::prune())) => {}
            () = if_wanted(client.map(|client| events::send_all(client, waiting))) => {}
            () = if_wanted(status_client.map(|it| status::publish(it, name, &self.owner, changes))) => {}
            () = if_wanted(address.map(|address| metrics.clone().serve(address))) => {}
            () = if_wanted(self.textfile_directory.as_ref().map(|dir| metrics.keep_in(dir, every))) => {}
        }
        bail!("a part that should never end has")
    }

    /// Lets tenants onto the node once it has its daemons.
    async fn open_node(&self) {
        while node::chart("ready", &()).await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }

        let open = async || {
            if let Some(key) = &self.taint {
                taint::remove(&api::connect()?, &self.cluster.node, key).await?;
            }
            std::fs::write(OPEN, "").context(OPEN)
        };
        retry(api::PAUSE, open).await
    }
}

/// Looks at the node from time to time, which costs the API server nothing.
async fn observe(
    reports: &Reports,
    look_again: &Notify,
    is_trial: &Cell<bool>,
    status: watch::Sender<Status>,
) {
    loop {
        let _ = timeout(LOOK_EVERY, look_again.notified()).await;
        let now = status::of(&*reports.no_older_than(Duration::ZERO).await);
        let now = Status { trial: is_trial.get(), ..now };
        status.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    }
}

/// The readiness probe. A policy that is held back leaves the pod ready. A DaemonSet replaces all of
/// its unready pods at once, whatever `maxUnavailable` says.
pub async fn check_ready() -> Result<()> {
    node::chart("ready", &()).await?;
    ensure!(
        Path::new(OPEN).exists(),
        "the node is not open to tenants yet: see the log of the container kube"
    );
    Ok(())
}
