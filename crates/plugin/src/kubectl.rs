//! Lists objects through kubectl, so that each way to log in that works there works here.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const PAGE_SIZE: usize = 500;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Kubectl {
    /// The namespace of the Helm chart
    #[arg(long, global = true, value_name = "NS", default_value = "mountwarden")]
    pub chart_namespace: String,
    /// As for kubectl
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// As for kubectl
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// As for kubectl
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// As for kubectl
    #[arg(long, global = true, value_name = "TIME")]
    request_timeout: Option<String>,
}

/// A part of a list.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(skip_serializing)]
    metadata: Rest,
    #[serde(borrow)]
    pub items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Rest {
    #[serde(default, rename = "continue")]
    token: String,
}

impl Kubectl {
    /// Lists a `resource` such as `jobs.batch`, a page at a time. `filter` is empty, or a
    /// parameter of the request with its `&`.
    pub fn list(
        &self,
        resource: &str,
        namespace: Option<&str>,
        filter: &str,
        mut found: impl FnMut(Page) -> Result<()>,
    ) -> Result<()> {
        let (name, root) = match resource.split_once('.') {
            Some((name, group)) => (name, format!("/apis/{group}/v1")),
            None => (resource, "/api/v1".into()),
        };
        let within = namespace.map(|it| format!("/namespaces/{}", escaped(it))).unwrap_or_default();
        let list = format!("{root}{within}/{name}?limit={PAGE_SIZE}{filter}");
        let failure = || {
            let place =
                namespace.map_or("the whole cluster".into(), |it| format!("namespace {it}"));
            format!("cannot list {resource} in {place}")
        };
        let mut token = String::new();
        loop {
            let json = self.get(&format!("{list}&continue={token}")).with_context(failure)?;
            let page: Page = serde_json::from_slice(&json).with_context(failure)?;
            token = escaped(&page.metadata.token);
            found(page)?;
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// kubectl keeps the terminal: it may have a login to ask for, and it names a missing right.
    fn get(&self, path: &str) -> Result<Vec<u8>> {
        let mut kubectl =
            Command::new(std::env::var_os("KUBECTL_PATH").unwrap_or("kubectl".into()));
        for (option, value) in [
            ("kubeconfig", &self.kubeconfig),
            ("context", &self.context),
            ("as", &self.user),
            ("request-timeout", &self.request_timeout),
        ] {
            kubectl.args(value.iter().map(|value| format!("--{option}={value}")));
        }
        kubectl.args(["get", "--raw", path]).stdin(Stdio::inherit()).stderr(Stdio::inherit());
        let output = kubectl.output().context("running kubectl")?;
        ensure!(output.status.success(), "kubectl has failed");
        Ok(output.stdout)
    }
}

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
