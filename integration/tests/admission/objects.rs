//! Pods and workloads to send, and what to expect of the answers.

use mountwarden_integration::assert_contains;
use mountwarden_integration::cluster::admission::{Answer, Request, add_namespace};
use serde_json::{Value, json};

pub const WORKLOADS: [&str; 8] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "PodTemplate",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

pub fn namespaces(names: &[&str]) {
    names.iter().for_each(|name| add_namespace(name, json!({})));
}

pub fn container(name: &str, security_context: Value) -> Value {
    json!({"name": name, "image": "nginx", "securityContext": security_context})
}

pub fn pod(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

pub fn privileged(name: &str) -> Value {
    pod(name, json!({"containers": [container("app", json!({"privileged": true}))]}))
}

pub fn mounting(path: &str, read_only: bool) -> Value {
    let mut app = container("app", json!({}));
    app["volumeMounts"] = json!([{"name": "host", "mountPath": "/host", "readOnly": read_only}]);
    pod(
        "web",
        json!({"containers": [app], "volumes": [{"name": "host", "hostPath": {"path": path}}]}),
    )
}

/// A workload of that kind, with the pod's name, whose template is the pod.
pub fn workload(kind: &str, pod: &Value) -> Value {
    let labels = json!({"app": "it"});
    let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
    let mut template = json!({"metadata": metadata, "spec": pod["spec"]});
    if kind.ends_with("Job") {
        template["spec"]["restartPolicy"] = json!("Never");
    }
    let job = json!({"spec": {"template": template}});
    let (version, key, content) = match kind {
        "PodTemplate" => ("v1", "template", template),
        "ReplicationController" => ("v1", "spec", json!({"template": template})),
        "Job" => ("batch/v1", "spec", json!({"template": template})),
        "CronJob" => ("batch/v1", "spec", json!({"schedule": "@daily", "jobTemplate": job})),
        _ => {
            ("apps/v1", "spec", json!({"selector": {"matchLabels": labels}, "template": template}))
        }
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": pod["metadata"]["name"]}, key: content})
}

pub fn try_create(namespace: &str, object: &Value) -> Answer {
    Request::dry_run(namespace, object).send()
}

#[track_caller]
pub fn assert_passes(answer: Answer) {
    assert!(answer.code < 300 && answer.warnings.is_empty(), "{answer:?}");
}

#[track_caller]
pub fn assert_warns(answer: Answer, parts: &[&str]) {
    assert!(answer.code < 300 && answer.warnings.len() == 1, "{answer:?}");
    assert_contains(&answer.warnings[0], &["mountwarden would refuse"]);
    assert_contains(&answer.warnings[0], parts);
}

#[track_caller]
pub fn assert_refused(answer: Answer, parts: &[&str]) {
    assert!(answer.code == 403 && answer.warnings.is_empty(), "{answer:?}");
    assert_contains(&answer.message, &["mountwarden refused"]);
    assert_contains(&answer.message, parts);
}
