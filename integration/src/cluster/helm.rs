//! helm, and the checkout's chart.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::api::{Api, KUBECONFIG};
use crate::node::{Node, checkout, tool};
use crate::shell::{Outcome, run_within, write};

pub const NAMESPACE: &str = "mountwarden";
pub const REPOSITORY: &str = "localhost/mountwarden";

pub struct Helm(PathBuf);

impl Helm {
    pub fn find(_: &Node) -> Option<Self> {
        tool("helm").map(Self)
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        let kubeconfig = format!("KUBECONFIG={KUBECONFIG}");
        let helm = ["env", "HOME=/run/node/home", &kubeconfig, self.0.to_str().unwrap()];
        let words = helm.iter().chain(&["--namespace", NAMESPACE]).chain(args);
        run_within(super::TIMEOUT, words).outcome()
    }

    /// `helm COMMAND... CHART`, with these values.
    pub fn on_chart(&self, command: &[&str], values: &Value) -> Outcome {
        self.on_chart_of(&checkout(), command, values)
    }

    /// The same for the chart of another source tree.
    pub fn on_chart_of(&self, tree: &Path, command: &[&str], values: &Value) -> Outcome {
        let (chart, file) = (tree.join("config/chart"), "/run/node/values.json");
        write(file, values.to_string());
        let image = "/run/node/image.json";
        write(image, json!({"image": {"repository": REPOSITORY}}).to_string());
        self.run(&[command, &[chart.to_str().unwrap(), "-f", image, "-f", file]].concat())
    }
}

/// Makes a team's ConfigMap of one policy file, in place of any of that name.
#[track_caller]
pub fn set_teams_policy(name: &str, text: &str) {
    let (maps, labels) = (
        format!("/api/v1/namespaces/{NAMESPACE}/configmaps"),
        json!({"mountwarden/policy": "true"}),
    );
    let map = json!({"metadata": {"name": name, "labels": labels}, "data": {"grants.toml": text}});
    match Api.find(&format!("{maps}/{name}")).is_null() {
        true => Api.create(&maps, &map),
        false => Api.as_admin("PUT", &format!("{maps}/{name}"), Some(&map)),
    };
}

/// Waits until the `status` of a node's NodeGuard is as `wanted`, and returns it.
#[track_caller]
pub fn wait_for_status(node: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/apis/mountwarden.internal/v1/namespaces/{NAMESPACE}/nodeguards/{node}");
    let mut last = Value::Null;
    super::wait_for(what, || {
        let status = Api.find(&path)["status"].take();
        if std::mem::replace(&mut last, status.clone()) != status {
            println!("{node}: {status}");
        }
        wanted(&status).then_some(status)
    })
}
