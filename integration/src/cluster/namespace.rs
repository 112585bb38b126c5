//! A test's own namespace, which goes with all that is in it when the test ends.

use serde_json::{Value, json};

use super::api::{Api, items, text};
use super::{Guest, Pod, WORKER_NAME, Worker, wait_for, wait_until};
use crate::node::checkout;
use crate::shell::{Outcome, Shell};

pub struct Namespace {
    pub name: String,
}

impl Namespace {
    /// Its name is `stem` and a random end, so that no journal entry or volume of another run fits.
    pub fn new(_: &Worker, stem: &str) -> Self {
        let name = format!("{stem}-{:04x}", fastrand::u16(..));
        Api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        let namespace = Self { name };
        wait_until("the namespace has its service account", || {
            !Api.find(&namespace.path("serviceaccounts/default")).is_null()
        });
        namespace
    }

    pub fn path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.name)
    }

    pub fn kubectl(&self, args: &[&str]) -> Outcome {
        Api.kubectl(&[&["--namespace", &self.name], args].concat())
    }

    /// Creates what a file in `tests/cluster/manifests` holds.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.kubectl(&["create", "--filename", &manifest_path(manifest)]).unwrap();
    }

    /// The one object in such a file, after a strategic merge patch.
    #[track_caller]
    pub fn patched(&self, manifest: &str, patch: &Value) -> Value {
        let (file, patch) = (manifest_path(manifest), patch.to_string());
        let object = self.kubectl(&["patch", "--local", "-ojson", "-f", &file, "-p", &patch]);
        serde_json::from_str(&object.unwrap()).unwrap()
    }

    #[track_caller]
    pub fn create_pod(&self, pod: &Value) -> Pod<'_> {
        self.pod(text(&Api.create(&self.path("pods"), pod)["metadata"]["name"]))
    }

    /// A namespace has one at most. Returns its mirror in the API.
    #[track_caller]
    pub fn create_static_pod(&self, mut pod: Value) -> Pod<'_> {
        pod["metadata"]["namespace"] = json!(self.name);
        Guest.write(&self.static_pod_file(), &pod.to_string());
        self.pod(&format!("{}-{WORKER_NAME}", text(&pod["metadata"]["name"])))
    }

    pub fn pod(&self, name: &str) -> Pod<'_> {
        Pod { namespace: self, name: name.into() }
    }

    /// Waits for a pod that a controller or the kubelet makes.
    #[track_caller]
    pub fn pod_labelled(&self, label: &str) -> Pod<'_> {
        wait_for(&format!("a pod with {label}"), || {
            let pods = Api.get(&self.path(&format!("pods?labelSelector={label}")));
            items(&pods["items"]).next().map(|pod| self.pod(text(&pod["metadata"]["name"])))
        })
    }

    /// Makes a claim, and a PersistentVolume for it with `spec` as the rest of its own.
    #[track_caller]
    pub fn claim(&self, name: &str, mut spec: Value) {
        let (volume, size) = (format!("{}-{name}", self.name), json!({"storage": "1Gi"}));
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        spec["capacity"] = size.clone();
        spec["claimRef"] = json!({"namespace": self.name, "name": name});
        let claim = json!({
            "accessModes": spec["accessModes"],
            "resources": {"requests": size},
            "volumeName": volume,
        });
        Api.create(
            "/api/v1/persistentvolumes",
            &json!({"metadata": {"name": volume}, "spec": spec}),
        );
        let claim = json!({"metadata": {"name": name}, "spec": claim});
        Api.create(&self.path("persistentvolumeclaims"), &claim);
        // The scheduler can miss the binding, and then leaves a pod pending for five minutes.
        wait_until("the claim is bound", || {
            Api.get(&self.path(&format!("persistentvolumeclaims/{name}")))["status"]["phase"]
                == "Bound"
        });
    }

    /// The same for a local volume at `path` on the worker.
    #[track_caller]
    pub fn claim_local(&self, name: &str, path: &str) {
        let here =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [WORKER_NAME]});
        let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}});
        self.claim(name, json!({"local": {"path": path}, "nodeAffinity": affinity}));
    }

    /// Gives the namespace one grant, in place of the last.
    #[track_caller]
    pub fn grant(&self, allows: &str) {
        let name = &self.name;
        let grant = format!("[[grant]]\nname = '{name}'\nmatch.namespace = '{name}'\n{allows}\n");
        self.set_policy(&grant);
    }

    /// Sets its own file in `policy.d`.
    #[track_caller]
    pub fn set_policy(&self, text: &str) {
        Guest.write(&self.policy_file(), text);
    }

    fn static_pod_file(&self) -> String {
        format!("/etc/kubernetes/manifests/{}.json", self.name)
    }

    fn policy_file(&self) -> String {
        format!("/etc/mountwarden/policy.d/{}.toml", self.name)
    }

    fn describe(&self) {
        let show = |args: &[&str]| {
            let output = self.kubectl(&[&["--request-timeout=20s"], args].concat());
            eprintln!("-- kubectl {}\n{}", args.join(" "), output.unwrap_or_else(|error| error));
        };
        show(&["get", "pods"]);
        show(&["events", "--types=Warning"]);
        for pod in self.kubectl(&["get", "pods", "--output=name"]).unwrap_or_default().lines() {
            show(&["logs", pod, "--all-containers", "--prefix", "--ignore-errors", "--tail=5"]);
        }
    }
}

impl Drop for Namespace {
    /// A pod that cannot be deleted fails the test.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.describe();
        }
        let _ = Guest.try_sh(&format!("rm -f {} {}", self.static_pod_file(), self.policy_file()));
        let deleted =
            Api.kubectl(&["delete", "namespace", &self.name, "--wait=false"]).and_then(|_| {
                // The namespace's controller would take seconds to begin.
                self.kubectl(&["delete", "jobs,daemonsets,pods", "--all"])
            });
        if let (Err(error), false) = (deleted, std::thread::panicking()) {
            self.describe();
            panic!("deleting the pods of {}: {error}", self.name);
        }
    }
}

pub fn manifest_path(name: &str) -> String {
    format!("{}/integration/tests/cluster/manifests/{name}.yaml", checkout().display())
}
