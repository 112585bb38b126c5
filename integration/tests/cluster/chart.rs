//! The chart's image on the worker, and its release in the cluster.

use std::path::Path;

use mountwarden_integration::cluster::helm::{Helm, NAMESPACE, REPOSITORY};
use mountwarden_integration::cluster::*;
use mountwarden_integration::shell::Outcome;
use mountwarden_integration::{Podman, sh};
use serde_json::{Value, json};

/// The chart and the image of one source tree. Dropping it deletes the release.
pub struct Chart<'a> {
    helm: Helm,
    tree: &'a Path,
    tag: &'a str,
}

impl<'a> Chart<'a> {
    pub fn build(worker: &Worker, tree: &'a Path, programs: &Path, tag: &'a str) -> Self {
        Podman::plain(worker.node());
        sh(&format!(
            "MOUNTWARDEN_BIN='{}' '{}/scripts/image' {REPOSITORY}:{tag}
             podman save {REPOSITORY}:{tag} >/var/tmp/chart.tar",
            programs.display(),
            tree.display()
        ));
        worker.import("/var/tmp/chart.tar");
        Self { helm: Helm::find(worker.node()).unwrap(), tree, tag }
    }

    #[track_caller]
    pub fn apply(&self, mut values: Value) {
        values["image"] = json!({"tag": self.tag});
        let command = ["upgrade", "--install", "--create-namespace", "mountwarden"];
        self.helm.on_chart_of(self.tree, &command, &values).unwrap();
    }

    /// Keeps the release's values, and so its chart's defaults.
    #[track_caller]
    pub fn upgrade(&self) {
        let (command, values) =
            (["upgrade", "--reuse-values", "mountwarden"], json!({"image": {"tag": self.tag}}));
        self.helm.on_chart_of(self.tree, &command, &values).unwrap();
        kubectl(&["rollout", "status", "daemonset/mountwarden"]).unwrap();
    }

    #[track_caller]
    pub fn roll_out(&self, values: Value) {
        self.apply(values);
        kubectl(&["rollout", "status", "daemonset/mountwarden"]).unwrap();
    }
}

impl Drop for Chart<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                kubectl(&["logs", "daemonset/mountwarden", "--all-containers", "--ignore-errors"]);
            eprintln!("-- the chart's pod\n{}", logs.unwrap_or_else(|error| error));
        }
        let _ = self.helm.run(&["uninstall", "mountwarden"]);
        let _ = kubectl(&["delete", "configmaps", "--selector=mountwarden/policy"]);
        let _ = kubectl(&["delete", "pods", "--all"]);
    }
}

/// In the chart's namespace.
pub fn kubectl(args: &[&str]) -> Outcome {
    Api.kubectl(&[&["--namespace", NAMESPACE], args].concat())
}
