//! The way to the API server, and watches that outlast its absence.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::header::{HeaderValue, USER_AGENT};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::api::{GetParams, Patch, PatchParams};
use kube::client::ConfigExt;
use kube::core::Request;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use crate::container::log;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// With the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server ends even a quiet watch sooner.
const READ_TIMEOUT: Duration = Duration::from_secs(320);
/// Between two tries at a request.
pub const PAUSE: Duration = Duration::from_secs(5);

/// Makes a client with the pod's own token.
pub fn connect() -> Result<Client> {
    let mut config = Config::incluster().context("reading the pod's token")?;
    let agent = concat!("mountwarden-kube/", env!("CARGO_PKG_VERSION"));
    config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(Duration::from_secs(3)));
    // Without these, a watch on a server that has lost its power would be silent for minutes.
    tcp.set_keepalive(Some(Duration::from_secs(5)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(2)));
    tcp.set_keepalive_retries(Some(3));
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tls.set_read_timeout(Some(READ_TIMEOUT));
    let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    // Requests are rare, and each open connection costs the server memory.
    http.pool_idle_timeout(PAUSE).pool_timer(hyper_util::rt::TokioTimer::new());
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(http.build(tls));
    Ok(Client::new(service, config.default_namespace))
}

pub async fn send<T: DeserializeOwned>(
    client: &Client,
    request: hyper::Request<Vec<u8>>,
) -> Result<T> {
    Ok(timeout(REQUEST_TIMEOUT, client.request(request))
        .await
        .context("the API server is slow")??)
}

/// The code with which the API server has turned a request down, if it has.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// Gets an object. `collection` is a path, such as `/api/v1/namespaces`.
pub async fn find(client: &Client, collection: &str, name: &str) -> Result<Option<Value>> {
    match send(client, Request::new(collection).get(name, &GetParams::default())?).await {
        Err(error) if refusal(&error) == Some(404) => Ok(None),
        found => found.map(Some).with_context(|| format!("getting {collection}/{name}")),
    }
}

/// Makes the object, or makes it so.
pub async fn apply(client: &Client, collection: &str, object: &Value) -> Result<()> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let how = PatchParams::apply("mountwarden").force();
    let request = Request::new(collection).patch(name, &how, &Patch::Apply(object))?;
    let written = send::<serde::de::IgnoredAny>(client, request).await;
    written.map(drop).with_context(|| format!("writing {collection}/{name}"))
}

pub struct Watch<K> {
    start: Box<dyn Fn() -> BoxStream<'static, watcher::Result<Event<K>>> + Send>,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    longest_pause: Duration,
    pause: Duration,
    /// When the next try is due, after a failure.
    retry_at: Option<Instant>,
}

impl<K> Watch<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub fn new(api: Api<K>, config: watcher::Config, longest_pause: Duration) -> Self {
        let start = Box::new(move || watcher::watcher(api.clone(), config.clone()).boxed());
        Self { events: start(), start, longest_pause, pause: Duration::ZERO, retry_at: None }
    }

    /// Whether it fails. A watch that has been resumed says nothing until something changes. So it
    /// is taken to work once the last try has had the time to fail.
    pub fn is_failing(&self) -> bool {
        self.retry_at
            .is_some_and(|at| Instant::now() < at + CONNECT_TIMEOUT + Duration::from_secs(1))
    }

    /// The next event. Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Event<K> {
        loop {
            if let Some(at) = self.retry_at {
                sleep_until(at).await;
            }
            match self.events.next().await {
                // This one comes before any request.
                Some(Ok(Event::Init)) => return Event::Init,
                Some(Ok(event)) => {
                    self.retry_at = None;
                    return event;
                }
                Some(Err(error)) => self.fail(error),
                None => self.events = (self.start)(),
            }
        }
    }

    fn fail(&mut self, error: watcher::Error) {
        if !self.is_failing() {
            log(format!("Cannot watch {}, so the last known holds: {error}", K::plural(&())));
            self.pause = Duration::from_millis(250);
        }
        // The server has no use for our place in its history, as after a restore from a backup.
        if matches!(error, watcher::Error::WatchError(_)) {
            self.events = (self.start)();
        }
        self.pause = (self.pause * 2).min(self.longest_pause);
        // Every node lost the server at the same moment.
        self.retry_at = Some(Instant::now() + self.pause.mul_f32(0.5 + fastrand::f32() / 2.0));
    }
}

/// What every container that reaches the cluster is told.
#[derive(clap::Args)]
pub struct Cluster {
    #[arg(long)]
    pub node: String,
    /// Take the policy from the kubelet's copy, and learn nothing else
    #[arg(long)]
    no_api: bool,
}

impl Cluster {
    pub fn client(&self) -> Result<Option<Client>> {
        (!self.no_api).then(connect).transpose()
    }
}
