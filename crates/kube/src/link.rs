//! Listens to the node's programs, on a socket that only root can reach.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use kube::Client;
use mountwarden_linux::files::{if_present, make_dirs};
use mountwarden_node::cluster::link::{Message, TIMEOUT};
use mountwarden_node::cluster::records::{Cached, Claims, Namespace, is_object_name};
use mountwarden_node::paths::{CLUSTER_DIR, CLUSTER_SOCKET, LIB_DIR, RUN_DIR};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::container::log;
use crate::events::Outbox;
use crate::{api, claims, namespaces, node};

const MAX_MESSAGE_BYTES: u64 = 256 << 10;
const MAX_AT_ONCE: usize = 64;

pub struct Link {
    listener: UnixListener,
    shared: Arc<Shared>,
}

struct Shared {
    client: Client,
    outbox: Outbox,
    /// When a request last had no answer in time.
    timed_out: Mutex<Option<Instant>>,
}

/// Opens the socket. From now on, the node expects to be told of labels and claims.
pub async fn open(client: &Client, outbox: Outbox) -> Result<Link> {
    let listener = node::enter(|| {
        make_dirs(RUN_DIR, 0o700)?;
        if_present(std::fs::remove_file(CLUSTER_SOCKET))?;
        let listener = UnixListener::bind(CLUSTER_SOCKET).context(CLUSTER_SOCKET)?;
        make_dirs(LIB_DIR, 0o755)?;
        [Namespace::dir(), Claims::dir()].iter().try_for_each(|dir| make_dirs(dir, 0o700))?;
        Ok(listener)
    });
    let shared = Shared { client: client.clone(), outbox, timed_out: Mutex::default() };
    Ok(Link { listener: listener.await?, shared: shared.into() })
}

/// Removes the records, for a pod with no token: a removed label would otherwise count for ever.
pub async fn forget_records() -> Result<()> {
    node::enter(|| Ok(if_present(std::fs::remove_dir_all(CLUSTER_DIR)).map(drop)?)).await
}

impl Link {
    pub async fn serve(self) -> Result<()> {
        let places = Arc::new(Semaphore::new(MAX_AT_ONCE));
        loop {
            let place = places.clone().acquire_owned().await?;
            let (stream, shared) = (self.listener.accept().await?.0, self.shared.clone());
            tokio::spawn(async move {
                shared.answer(stream).await.unwrap_or_else(log);
                drop(place);
            });
        }
    }
}

impl Shared {
    /// Handles one message. The answer is the stream's end.
    async fn answer(&self, mut stream: UnixStream) -> Result<()> {
        let mut json = Vec::new();
        timeout(TIMEOUT, (&mut stream).take(MAX_MESSAGE_BYTES).read_to_end(&mut json)).await??;
        match serde_json::from_slice(&json).context("a message from the node")? {
            Message::Happened(event) => self.outbox.tell_of_pod(event),
            Message::LacksNamespace(name) if !is_object_name(&name) => {}
            Message::LacksNamespace(name) => {
                self.fetch(stream, namespaces::fetch(&self.client, name)).await?
            }
            Message::LacksClaims(pod) => {
                self.fetch(stream, claims::fetch(&self.client, pod)).await?
            }
        }
        Ok(())
    }

    /// Fetches a record. While the API server is slow, nobody is kept waiting for it.
    async fn fetch(
        &self,
        waiting: UnixStream,
        fetch: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let timed_out = || self.timed_out.lock().unwrap_or_else(|it| it.into_inner());
        let is_slow = timed_out().is_some_and(|at| at.elapsed() < api::PAUSE);
        let (started, _waiting) = (Instant::now(), (!is_slow).then_some(waiting));
        let fetched = fetch.await;
        *timed_out() = (fetched.is_err() && started.elapsed() > TIMEOUT / 2).then(Instant::now);
        fetched
    }
}
