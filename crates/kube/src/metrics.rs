//! The node's metrics, over HTTP and in node-exporter's directory.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use mountwarden_linux::files::{self, Lifetime};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::container::repeat;
use crate::reports::Reports;
use crate::{api, events, node};

/// Anyone who can reach the port may ask, and must not keep the node busy.
const MAX_AGE: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Metrics {
    pub reports: Arc<Reports>,
    /// `None` for a pod that has no token.
    pub is_api_reachable: Option<watch::Receiver<bool>>,
}

impl Metrics {
    async fn page(&self, max_age: Duration) -> Result<String> {
        let mut page = match &*self.reports.no_older_than(max_age).await {
            Ok(report) => report.metrics.clone(),
            Err(error) => return Err(anyhow!("The node gives no metrics: {error:#}")),
        };
        let Some(is_reachable) = &self.is_api_reachable else { return Ok(page) };
        let (is_up, dropped) = (u64::from(*is_reachable.borrow()), events::DROPPED.load(Relaxed));
        for (name, kind, help, value) in [
            ("api_up", "gauge", "1 if the node's watch on the policy works.", is_up),
            ("events_dropped_total", "counter", "Events that were not made.", dropped),
        ] {
            let name = format!("mountwarden_{name}");
            page += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n");
        }
        Ok(page)
    }

    /// Serves HTTP. A port that is taken must not stop the policy from arriving.
    pub async fn serve(self: Arc<Self>, address: SocketAddr) {
        let failure = || format!("Cannot serve metrics on {address}");
        repeat(api::PAUSE, async || self.clone().listen(address).await.with_context(failure)).await
    }

    async fn listen(self: Arc<Self>, address: SocketAddr) -> Result<Infallible> {
        let (listener, places) =
            (TcpListener::bind(address).await?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        loop {
            let place = places.clone().acquire_owned().await?;
            let (stream, metrics) = (listener.accept().await?.0, self.clone());
            let answer = hyper::service::service_fn(move |request: hyper::Request<_>| {
                // A task of its own, so that hanging up cannot cut a report short and ask anew.
                tokio::spawn(metrics.clone().answer(request.uri().path() == "/metrics"))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), answer);
            tokio::spawn(async move {
                let _ = timeout(CONNECTION_TIMEOUT, connection).await;
                drop(place);
            });
        }
    }

    async fn answer(self: Arc<Self>, is_known: bool) -> Response<String> {
        let (status, text) = match is_known {
            false => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
            true => match self.page(MAX_AGE).await {
                Ok(page) => (StatusCode::OK, page),
                Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "The node gives no report.\n".into()),
            },
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }

    pub async fn keep_in(&self, dir: &Path, every: Duration) {
        let write = async || {
            let (page, dir) = (self.page(MAX_AGE.min(every / 2)).await?, dir.to_owned());
            node::enter(move || {
                files::make_dirs(&dir, 0o755)?;
                files::replace(&textfile(&dir), page.as_bytes(), 0o644, Lifetime::UntilReboot)
            })
            .await
        };
        repeat(every, write).await
    }
}

fn textfile(dir: &Path) -> PathBuf {
    dir.join("mountwarden.prom")
}

/// Removes the file, whose last figures node-exporter would serve for ever.
pub async fn remove_from(dir: &Path) -> Result<()> {
    let path = textfile(dir);
    node::enter(|| Ok(files::if_present(std::fs::remove_file(path)).map(drop)?)).await
}
