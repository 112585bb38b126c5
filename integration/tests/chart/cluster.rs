//! The chart on a control plane with no controllers and no kubelet. The tests do their part.

pub use mountwarden_integration::cluster::api::{CERTIFICATE, HOST, PORT, items, text};
pub use mountwarden_integration::cluster::helm::{Helm, NAMESPACE};
use mountwarden_integration::cluster::{Api, ControlPlane};
use mountwarden_integration::*;
use serde_json::{Value, json};

pub struct Cluster {
    pub helm: Helm,
    _control_plane: ControlPlane,
}

impl std::ops::Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &Api
    }
}

impl Cluster {
    pub fn start(node: &Node) -> Option<Self> {
        let cluster = Self { helm: Helm::find(node)?, _control_plane: ControlPlane::start(node)? };
        cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}}));
        // The controller manager's job.
        cluster.create(&in_namespace("serviceaccounts"), &json!({"metadata": {"name": "default"}}));
        Some(cluster)
    }

    /// Installs or upgrades the release, and returns the DaemonSet's pod template.
    #[track_caller]
    pub fn deploy(&self, values: &Value) -> Value {
        self.helm.on_chart(&["upgrade", "--install", "mountwarden"], values).unwrap();
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/mountwarden");
        self.get(&path)["spec"]["template"].take()
    }

    pub fn remove_release(&self) {
        self.helm.run(&["uninstall", "mountwarden"]).unwrap();
    }

    /// Makes the pod that the DaemonSet controller would put on `node`.
    #[track_caller]
    pub fn schedule(&self, template: &Value, node: &str) -> Value {
        let mut pod = template.clone();
        pod["metadata"]["generateName"] = json!("mountwarden-");
        pod["spec"]["nodeName"] = json!(node);
        self.create(&in_namespace("pods"), &pod)
    }

    /// The token that a kubelet would project into `pod`.
    pub fn token_of(&self, pod: &Value) -> String {
        let account = pod["spec"]["serviceAccountName"].as_str().unwrap();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]});
        let path = in_namespace(&format!("serviceaccounts/{account}/token"));
        let issued = self.create(&path, &json!({"spec": {"boundObjectRef": bound}}));
        issued["status"]["token"].as_str().unwrap().to_owned()
    }

    pub fn add_node(&self, name: &str, taint_keys: &[&str]) {
        let node = json!({"metadata": {"name": name}, "spec": {"taints": taints(taint_keys)}});
        self.create("/api/v1/nodes", &node);
        // Admission has added the not-ready taint, which a controller would remove.
        self.as_admin("PATCH", &format!("/api/v1/nodes/{name}"), Some(&node));
    }

    pub fn taint_keys(&self, node: &str) -> Vec<String> {
        let node = self.get(&format!("/api/v1/nodes/{node}"));
        items(&node["spec"]["taints"]).map(|taint| text(&taint["key"]).to_owned()).collect()
    }
}

pub fn taints(keys: &[&str]) -> Value {
    keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect()
}

pub fn in_namespace(resource: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{resource}")
}
