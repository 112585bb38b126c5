//! A dry-run create with the exported policy in force, beside one with Pod Security admission alone.

use mountwarden_integration::cluster::admission::{self, Request, send_all};
use mountwarden_integration::cluster::{Api, ControlPlane};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::measure::{Target, beside};

const ROUNDS: usize = 7;
const REQUESTS: usize = 200;

/// Each is different. A tenth match by pattern, and a tenth expire.
fn grants(count: usize) -> String {
    let grant = |number: usize| {
        let star = if number % 10 == 1 { "-*" } else { "" };
        let expires = if number.is_multiple_of(10) { "expires = 2999-01-01" } else { "" };
        format!(
            "[[grant]]\nname = 'team-{number}'\n{expires}\ncapabilities = 'NET_ADMIN'\n\
             match = {{ namespace = 'team-{number}{star}', container = 'app' }}\n\
             host_paths = '/srv/team-{number}'\n"
        )
    };
    (0..count).map(grant).collect()
}

fn ordinary_pod() -> Value {
    let app = json!({
        "name": "app",
        "image": "nginx:1.27",
        "ports": [{"containerPort": 80}],
        "env": [{"name": "MODE", "value": "live"}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        "readinessProbe": {"httpGet": {"port": 80}},
        "securityContext": {"allowPrivilegeEscalation": false},
        "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": true}],
    });
    let spec = json!({"containers": [app], "volumes": [{"name": "data", "emptyDir": {}}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
}

fn granted_pod() -> Value {
    let mut pod = ordinary_pod();
    pod["spec"]["containers"][0]["securityContext"]["capabilities"] = json!({"add": ["NET_ADMIN"]});
    pod["spec"]["volumes"][0] = json!({"name": "data", "hostPath": {"path": "/srv/team-500"}});
    pod
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn time(request: &Request) -> f64 {
    let answers = send_all(&vec![request.clone(); REQUESTS]);
    assert!(answers.iter().all(|answer| answer.code == 201), "{:?}", answers[0]);
    median(Vec::from_iter(answers.iter().map(|answer| answer.milliseconds)))
}

pub fn run(node: &Node) {
    let Some(_control_plane) = ControlPlane::start(node) else { return };
    for (namespace, level) in [("team-400", "baseline"), ("team-500", "privileged")] {
        admission::add_namespace(namespace, json!({"pod-security.kubernetes.io/enforce": level}));
    }
    let requests = [
        Request::dry_run("team-400", &ordinary_pod()),
        Request::dry_run("team-500", &granted_pod()),
    ];
    // One grant that audits puts pods through the policy that warns too.
    let audit = "[[grant]]\nname = 'trial'\nmatch.namespace = 'trial'\nmode = 'audit'\n";
    admission::apply(node, &(grants(999) + audit), &["--server-side"]);
    admission::add_namespace("other", json!({}));
    let forbidden = Request::dry_run("other", &granted_pod());

    // A policy with no binding is passed over.
    let bindings = format!("{}/validatingadmissionpolicybindings", admission::GROUP);
    let ours = Api.get(&bindings)["items"].take();
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        assert_contains(&forbidden.clone().send().message, &["mountwarden refused"]);
        let with = requests.each_ref().map(time);
        Api.as_admin("DELETE", &bindings, None);
        admission::settle();
        assert_eq!(forbidden.clone().send().code, 201);
        let without = requests.each_ref().map(time);
        for binding in ours.as_array().unwrap() {
            let metadata = json!({"name": binding["metadata"]["name"]});
            Api.create(&bindings, &json!({"metadata": metadata, "spec": binding["spec"]}));
        }
        admission::settle();
        [with, without]
    }));
    for (pod, what) in ["an ordinary pod", "a pod that uses one"].into_iter().enumerate() {
        let sides =
            [0, 1].map(|side| median(rounds.iter().map(|round| round[side][pod]).collect()));
        beside(&format!("dry-run create, 1,000 grants, {what}"), sides, "ms", Target::AtMost(1.5));
    }
}
