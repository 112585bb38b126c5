//! The init containers: they put mountwarden on the node, and take it off.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use mountwarden_linux::files::{self, children, if_present};
use mountwarden_node::cluster::chart;
use mountwarden_node::paths::CLI;
use serde_json::{Map, Value};
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::api::Cluster;
use crate::{events, link, namespaces, node, policy};

/// After that, a node goes on without the labels, and asks for each that it lacks.
const LABELS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Engine {
    #[arg(long)]
    engine: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    restart_command: Option<String>,
}

#[derive(clap::Args)]
pub struct Install {
    #[command(flatten)]
    engine: Engine,
    #[command(flatten)]
    cluster: Cluster,
    /// Keys of node.toml, as JSON
    #[arg(long, default_value = "{}", value_parser = |json: &str| serde_json::from_str::<Map<_, _>>(json))]
    settings: Map<String, Value>,
    #[arg(long)]
    nri: bool,
    #[arg(long)]
    accept_gaps: bool,
}

impl Install {
    pub async fn run(self) -> Result<()> {
        let prefix = node::prefix().to_string_lossy().into_owned();
        run(node::own_copy(CLI)?, &["doctor", "--kernel", "--prefix", &prefix]).await?;
        node::chart("prepare", &self.settings).await?;
        if !node::enter(|| Ok(chart::is_on_node())).await? {
            self.give_first_policy().await?;
        }
        // The node has been asked whether its containers stand in the policy's way. Asking again
        // would let one that slipped in while the node was unguarded keep it so.
        let mut install = vec!["install", "--no-agent", "--force", "--prefix", &prefix];
        install.extend(self.nri.then_some("--nri"));
        install.extend(self.accept_gaps.then_some("--accept-gaps"));
        self.engine.change(&install).await
    }

    /// A later one waits for the container `kube`, and so for programs that can read it.
    async fn give_first_policy(&self) -> Result<()> {
        let client = self.cluster.client()?;
        let offer = async {
            let mut source = policy::Source::new(client.as_ref(), &self.cluster.node).await;
            let offer = loop {
                if let Some(offer) = source.next().await {
                    break offer;
                }
            };
            match policy::put(&offer).await?.get(&None) {
                None => Ok(()),
                Some(reason) => bail!(
                    "Nothing was installed. The node does not take the policy, because {reason}. \
                     Correct the policy, or to have containers refused, set force=true"
                ),
            }
        };
        match &client {
            Some(client) => knowing_the_cluster(client, &self.cluster.node, offer).await,
            None => offer.await,
        }
    }
}

/// Does `work` while the node learns of labels and claims, which may allow a container.
async fn knowing_the_cluster(
    client: &Client,
    node: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (link, listed) = (link::open(client, events::outbox(node).0).await?, Notify::new());
    let work = async {
        let _ = timeout(LABELS_TIMEOUT, listed.notified()).await;
        work.await
    };
    tokio::select! {
        done = work => done,
        failed = link.serve() => failed,
        () = namespaces::follow(client, || listed.notify_one()) => bail!("the watch on namespaces has ended"),
    }
}

pub async fn uninstall(engine: Engine) -> Result<()> {
    engine.change(&["uninstall"]).await?;
    node::chart("leave", &()).await.map(drop)
}

impl Engine {
    /// The programs find each other by their own path, which must be the node's. So they are copied
    /// to the prefix first: `/run` is often noexec.
    async fn change(&self, command: &[&str]) -> Result<()> {
        let (own, staged) = (node::own_copy("")?, node::prefix().join("mountwarden-staged"));
        let clear =
            |dir: PathBuf| node::enter(|| Ok(if_present(fs::remove_dir_all(dir)).map(drop)?));
        clear(staged.clone()).await?;
        let dir = staged.clone();
        let stage = node::enter(move || {
            files::make_dirs(&dir, 0o755)?;
            for program in children(&own) {
                let copy = dir.join(program.file_name().unwrap_or_default());
                fs::copy(program, &copy).with_context(|| format!("writing {}", copy.display()))?;
            }
            Ok(())
        });
        let change = async {
            stage.await?;
            let mut words = command.to_vec();
            words.extend(self.engine.iter().flat_map(|it| ["--engine", it]));
            words.extend(self.restart_command.iter().flat_map(|it| ["--restart-command", it]));
            run(staged.join(CLI), &words).await
        };
        change.await.and(clear(staged).await)
    }
}

/// What it prints goes to the container's log.
pub async fn run(program: PathBuf, words: &[&str]) -> Result<()> {
    let mut command = Command::new(program);
    command.args(words);
    let status = node::spawn(command).await?.wait().await?;
    ensure!(status.success(), "mountwarden {} failed ({status})", words[0]);
    Ok(())
}
