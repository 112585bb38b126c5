//! Kubernetes objects for the tests to check.

use serde_json::{Value, json};

use crate::desk::Desk;

/// A pod's spec with the container `app`, which has these fields too.
pub fn with_container(mut fields: Value) -> Value {
    fields["name"] = json!("app");
    fields["image"] = json!("nginx");
    json!({"containers": [fields]})
}

pub fn with_context(context: Value) -> Value {
    with_container(json!({"securityContext": context}))
}

pub fn ordinary() -> Value {
    with_context(json!({}))
}

pub fn privileged() -> Value {
    with_context(json!({"privileged": true}))
}

pub fn with_volume(mut volume: Value, mut mount: Value) -> Value {
    (volume["name"], mount["name"]) = (json!("data"), json!("data"));
    with(with_container(json!({"volumeMounts": [mount]})), "volumes", json!([volume]))
}

pub fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// In the namespace `shop`.
pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let template = json!({"template": {"spec": pod}});
    match kind {
        "Pod" => object("v1", kind, name, pod),
        "ReplicationController" => object("v1", kind, name, template),
        "Job" => object("batch/v1", kind, name, template),
        "CronJob" => object("batch/v1", kind, name, json!({"jobTemplate": {"spec": template}})),
        "Service" => object("serving.knative.dev/v1", kind, name, template),
        _ => object("apps/v1", kind, name, template),
    }
}

pub fn pod(spec: Value) -> Value {
    workload("Pod", "web", spec)
}

pub fn list(items: &[Value]) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

impl Desk {
    /// The result for one workload under this policy.
    #[track_caller]
    pub fn result(&self, policy: &str, object: &Value, status: i32) -> Value {
        self.write("etc/policy.toml", policy);
        self.write("in.json", format!("{object:#}"));
        self.check("--json in.json", status).json().remove(0)
    }
}

/// One field of each entry.
pub fn each<'a>(entries: &'a Value, field: &str) -> Vec<&'a str> {
    entries.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap_or("-")).collect()
}
