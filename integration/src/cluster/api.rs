//! The API server's client.

use serde_json::{Value, json};

use crate::node::tool;
use crate::shell::{Outcome, run, run_within};

/// An address of the node's own, which the guest reaches too.
pub const HOST: &str = "10.77.0.1";
pub const PORT: &str = "6443";
/// Self-signed, so also its own authority.
pub const CERTIFICATE: &str = "/run/node/api/apiserver.crt";
pub const KUBECONFIG: &str = "/run/node/api/kubeconfig";

pub(super) const ADMIN_TOKEN: &str = "admin";
pub(super) const KUBELET_TOKEN: &str = "kubelet";

pub struct Api;

impl Api {
    /// A patch is a JSON merge patch.
    pub fn request(&self, token: &str, method: &str, path: &str, body: Option<&Value>) -> Outcome {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut words = vec![
            format!("-HAuthorization: Bearer {token}"),
            format!("-HContent-Type: application/{kind}"),
            format!("-X{method}"),
            format!("https://{HOST}:{PORT}{path}"),
        ];
        words.extend(body.map(|body| format!("-d{body}")));
        // curl would also read the machine's authorities, which takes longer than the request.
        let trust = ["--cacert", CERTIFICATE, "--capath", "/run/node/api"];
        let curl = ["curl", "-sS", "--fail-with-body", "--noproxy", "*"].into_iter().chain(trust);
        run(curl.chain(words.iter().map(String::as_str))).outcome()
    }

    #[track_caller]
    pub fn as_admin(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        serde_json::from_str(&self.request(ADMIN_TOKEN, method, path, body).unwrap()).unwrap()
    }

    pub fn try_get(&self, path: &str) -> Outcome {
        self.request(ADMIN_TOKEN, "GET", path, None)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.as_admin("GET", path, None)
    }

    /// The object, or `null` while there is none.
    #[track_caller]
    pub fn find(&self, path: &str) -> Value {
        match self.try_get(path) {
            Err(error) if error.contains("NotFound") => Value::Null,
            found => serde_json::from_str(&found.unwrap()).unwrap(),
        }
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.as_admin("POST", path, Some(object))
    }

    pub fn kubectl(&self, args: &[&str]) -> Outcome {
        let kubectl = tool("kubectl").unwrap();
        let words = [kubectl.to_str().unwrap(), "--cache-dir=/run/node/kubectl", "--kubeconfig"];
        run_within(super::TIMEOUT, words.iter().chain(&[KUBECONFIG]).chain(args)).outcome()
    }
}

pub(super) fn kubeconfig(token: &str, authority: &str) -> String {
    let server = format!("https://{HOST}:{PORT}");
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "user", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "user"}}],
        "current-context": "test",
    });
    config.to_string()
}

/// The API leaves an empty list out.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The API leaves an empty string out.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
