//! The exported policy on an API server, and its answers to many requests over one connection.

use serde_json::{Value, json};

use super::api::{ADMIN_TOKEN, Api, CERTIFICATE, HOST, KUBELET_TOKEN, PORT};
use crate::node::Node;
use crate::shell::{Finished, eventually, read, run_within, write};

pub const GROUP: &str = "/apis/admissionregistration.k8s.io/v1";
/// The last policy that was exported.
pub const POLICY_FILE: &str = "/run/node/exported.toml";
const DIR: &str = "/run/node/requests";

pub fn export(node: &Node, policy: &str, options: &[&str]) -> Finished {
    write(POLICY_FILE, policy);
    node.mountwarden(
        &[&["policy", "export", "admission", "--policy", POLICY_FILE], options].concat(),
    )
}

/// Exports `policy`, gives it to `kubectl apply`, and waits until it is in force.
#[track_caller]
pub fn apply(node: &Node, policy: &str, kubectl_options: &[&str]) {
    let file = "/run/node/exported.yaml";
    write(file, export(node, policy, &[]).outcome().unwrap());
    Api.kubectl(&[&["apply", "--filename", file], kubectl_options].concat()).unwrap();
    settle();
}

/// Waits until the API server acts on all policies and bindings so far. It takes them in order.
pub fn settle() {
    let name = format!("marker-{:x}", fastrand::u64(..));
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": ["configmaps"], "resourceNames": [name],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let parts =
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)];
    for (resource, spec) in &parts {
        Api.create(
            &format!("{GROUP}/{resource}"),
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
    let marker = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    eventually("the API server has its policies", || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        Request::dry_run("kube-system", &marker).send().message.contains("denied request")
    });
    for (resource, _) in parts {
        Api.as_admin("DELETE", &format!("{GROUP}/{resource}/{name}"), None);
    }
}

/// With the service account that the controller manager would give it.
pub fn add_namespace(name: &str, labels: Value) {
    let account = json!({"metadata": {"name": "default"}});
    let answers = send_all(&[
        Request::new(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": name, "labels": labels}}),
        ),
        Request::new("POST", &format!("/api/v1/namespaces/{name}/serviceaccounts"), &account),
    ]);
    assert!(answers.iter().all(|answer| [201, 409].contains(&answer.code)), "{answers:?}");
}

#[derive(Clone)]
pub struct Request {
    token: &'static str,
    method: &'static str,
    path: String,
    body: String,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    /// Why it failed.
    pub message: String,
    pub warnings: Vec<String>,
    pub milliseconds: f64,
}

impl Request {
    /// A patch is a strategic merge patch.
    pub fn new(method: &'static str, path: &str, body: &Value) -> Self {
        Self { token: ADMIN_TOKEN, method, path: path.into(), body: body.to_string() }
    }

    pub fn create(namespace: &str, object: &Value) -> Self {
        let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
        let root = if version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{version}/namespaces/{namespace}/{}s", kind.to_lowercase());
        Self::new("POST", &path, object)
    }

    pub fn dry_run(namespace: &str, object: &Value) -> Self {
        let request = Self::create(namespace, object);
        Self { path: request.path + "?dryRun=All", ..request }
    }

    pub fn by_kubelet(self) -> Self {
        Self { token: KUBELET_TOKEN, ..self }
    }

    pub fn send(self) -> Answer {
        send_all(&[self]).remove(0)
    }
}

pub fn send_all(requests: &[Request]) -> Vec<Answer> {
    let options = requests.iter().enumerate().map(|(number, request)| {
        let Request { token, method, path, body } = request;
        let kind = if *method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
        write(format!("{DIR}/{number}.request"), body);
        format!(
            "url https://{HOST}:{PORT}{path}\nrequest {method}\nsilent\nshow-error\nnoproxy *\n\
             cacert {CERTIFICATE}\ncapath /run/node/api\nheader \"Authorization: Bearer {token}\"\n\
             header \"Content-Type: application/{kind}\"\ndata-binary @{DIR}/{number}.request\n\
             output {DIR}/{number}.body\ndump-header {DIR}/{number}.head\n\
             write-out \"%{{http_code}} %{{time_total}}\\n\"\n"
        )
    });
    let config = format!("{DIR}/config");
    write(&config, Vec::from_iter(options).join("next\n"));
    let lines = run_within(super::TIMEOUT, ["curl", "--config", &config]).outcome().unwrap();
    let answer = |(number, line): (usize, &str)| {
        let (code, seconds) = line.split_once(' ').unwrap();
        let body: Value = serde_json::from_str(&read(format!("{DIR}/{number}.body"))).unwrap();
        let head = read(format!("{DIR}/{number}.head"));
        let warnings = head.lines().filter_map(|line| line.strip_prefix("warning: 299 - "));
        let warnings = warnings.map(|quoted| serde_json::from_str::<String>(quoted).unwrap());
        Answer {
            code: code.parse().unwrap(),
            message: body["message"].as_str().unwrap_or_default().into(),
            warnings: warnings.filter(|warning| warning.contains("mountwarden")).collect(),
            milliseconds: seconds.parse::<f64>().unwrap() * 1000.0,
        }
    };
    lines.lines().enumerate().map(answer).collect()
}
