//! What helm and the API server make of the chart.

use mountwarden_integration::node::checkout;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Helm, in_namespace, items, text};

fn variants() -> [Value; 4] {
    let everything = json!({
        "image": {"tag": "1", "pullSecrets": [{"name": "pull"}]},
        "mode": "enforce",
        "policy": {"calico": read(checkout().join("config/examples/calico.toml"))},
        "force": true,
        "engine": "cri-o",
        "restartCommand": "rc-service crio restart",
        "startupTaint": {"enabled": true, "key": "example.com/new"},
        "metrics": {"textfileDirectory": "/var/lib/node-exporter", "intervalSeconds": 5, "port": 9753},
        "node": {"kubelet_root": ["/data/kubelet"], "handlers": {"kata": "/bin/kata"}},
        "trial": {"nodes": ["a*"], "mode": "audit", "policy": {"calico": ""}},
        "maxUnavailable": "10%",
        "tolerations": [],
        "podLabels": {"team": "nodes"},
        "podAnnotations": {"example.com/owner": "nodes"},
    });
    let bare = json!({"apiAccess": false, "mode": "", "tolerations": [], "nodeSelector": null, "resources": null});
    [json!({}), everything, bare, json!({"uninstall": true, "startupTaint": {"enabled": true}})]
}

#[test]
fn helm_lints_the_chart_and_its_version_is_the_programs() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        for values in variants() {
            helm.on_chart(&["lint", "--strict"], &values).unwrap();
        }
        let image = format!("mountwarden:{}\"", env!("CARGO_PKG_VERSION"));
        assert_contains(&helm.on_chart(&["template"], &json!({})).unwrap(), &[&image]);
    });
}

#[test]
fn the_notes_say_what_each_mode_changes() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        for (mode, parts) in [
            ("observe", ["The mode is observe.", "set mode: audit, and later mode: enforce"]),
            ("audit", ["The mode is audit.", "set mode: enforce"]),
            ("", ["files set the mode", "enforce  refuses violations"]),
        ] {
            let install = ["install", "mountwarden", "--dry-run=client"];
            let notes = helm.on_chart(&install, &json!({"mode": mode})).unwrap();
            assert_contains(&notes, &parts);
            assert_contains(&notes, &["changes nothing in any container", "adds unions"]);
        }
    });
}

#[test]
fn helm_refuses_mistaken_values_and_the_default_namespace() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        for (values, reason) in [
            (json!({"image": {"repository": ""}}), "set image.repository"),
            (json!({"mode": "enforcing"}), "mode"),
            (json!({"polcy": {}}), "polcy"),
            (json!({"policy": {"../node": "version = 1"}}), "../node"),
            (json!({"policy": {"apps": {"version": 1}}}), "apps"),
            (json!({"metrics": {"textfileDirectory": "relative"}}), "textfileDirectory"),
            (json!({"node": {"kubeletRoot": "/a"}}), "kubeletRoot"),
            (json!({"node": {"seed_max_size": "big"}}), "seed_max_size"),
        ] {
            assert_contains(&helm.on_chart(&["template"], &values).unwrap_err(), &[reason]);
        }
        let in_default = helm.on_chart(&["template", "--namespace=default"], &json!({}));
        assert_contains(&in_default.unwrap_err(), &["give it one of its own"]);
    });
}

#[test]
fn the_api_server_accepts_each_variant_its_pod_and_each_change() {
    on_node(|node| {
        let Some(cluster) = Cluster::start(node) else { return };
        for values in variants() {
            let pod = cluster.schedule(&cluster.deploy(&values), "node");
            assert!(items(&pod["spec"]["volumes"]).all(|volume| volume["hostPath"].is_null()));

            let roles = cluster.get("/apis/rbac.authorization.k8s.io/v1/clusterroles");
            let has_role =
                items(&roles["items"]).any(|role| role["metadata"]["name"] == "mountwarden");
            let has_token = pod.to_string().contains("serviceAccountToken");
            let is_wanted = values["apiAccess"] != false && values["uninstall"] != true;
            assert_eq!([has_role, has_token], [is_wanted; 2], "{values}");
        }
        a_policy_arrives_byte_for_byte_and_only_a_change_of_settings_rolls_the_pods(&cluster);
        only_a_new_trial_node_must_exist(&cluster);
        cluster.remove_release();
        assert_eq!(cluster.get("/apis/apps/v1/daemonsets")["items"], json!([]));
    });
}

fn a_policy_arrives_byte_for_byte_and_only_a_change_of_settings_rolls_the_pods(cluster: &Cluster) {
    let policy = "  # {{ .Values }} <é> \"$(x)\" \\n\r\n\tversion = 1\n\n\n";
    let values = json!({"policy": {"odd": policy}});
    let first = cluster.deploy(&values);
    let files = cluster.get(&in_namespace("configmaps/mountwarden-policy"));
    assert_eq!(text(&files["data"]["chart-odd.toml"]), policy);

    assert_eq!(cluster.deploy(&json!({"mode": "enforce", "force": true})), first);
    assert_ne!(cluster.deploy(&json!({"node": {"apparmor": true}})), first);
}

fn only_a_new_trial_node_must_exist(cluster: &Cluster) {
    ["a.one", "b-two"].into_iter().for_each(|name| cluster.add_node(name, &[]));
    let try_nodes = |nodes| {
        cluster.helm.on_chart(&["upgrade", "mountwarden"], &json!({"trial": {"nodes": nodes}}))
    };
    for wrong in ["b.two", "one", "c*"] {
        let refusal = try_nodes(["a.one", wrong]).unwrap_err();
        assert_contains(&refusal, &[&format!("\"{wrong}\" in trial.nodes fits no node")]);
    }
    assert!(!try_nodes(["a.one", "b*"]).unwrap().contains("WARNING"));
    cluster.as_admin("DELETE", "/api/v1/nodes/a.one", None);
    assert_contains(&try_nodes(["a.one", "b*"]).unwrap(), &["no node fits: a.one"]);
}

/// A null that `--reuse-values` has stored meets a chart that has no default in its place.
#[test]
fn a_stored_null_is_the_same_as_no_value() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        let config = checkout().join("config");
        sh(&format!("cp -r '{}' /srv; rm /srv/config/chart/values.yaml", config.display()));
        let schema: Value =
            serde_json::from_str(&read(config.join("chart/values.schema.json"))).unwrap();
        let needed = json!({
            "mode": "audit", "image": {"repository": "a"}, "startupTaint": {"key": "a"},
            "metrics": {"intervalSeconds": 1}, "nodeSelector": {}, "podLabels": {}, "podAnnotations": {},
        });
        let (mut outer, mut inner) = (needed.clone(), needed.clone());
        for (key, of_key) in schema["properties"].as_object().unwrap() {
            outer[key] = needed[key].clone();
            for name in of_key["properties"].as_object().into_iter().flat_map(|it| it.keys()) {
                inner[key][name] = needed[key][name].clone();
            }
        }
        for map in ["nodeSelector", "podLabels", "podAnnotations", "policy"] {
            inner[map]["gone"] = Value::Null;
        }
        inner["node"].take();
        let render = |values| helm.on_chart_of("/srv".as_ref(), &["template"], values).unwrap();
        assert_eq!([render(&outer), render(&inner)], [render(&needed), render(&needed)]);
    });
}

/// `--reuse-values` brings the defaults of the older chart, and none of this one's.
#[test]
fn values_that_a_released_chart_lacked_have_their_defaults_without_it() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        let render = |values| helm.on_chart(&["template"], &values).unwrap();
        let lacking = json!({
            "apiAccess": null, "node": null, "trial": null, "metrics": {"port": null}, "prefix": null,
            "nri": {"enabled": true, "resources": null},
        });
        assert_eq!(render(lacking), render(json!({"nri": {"enabled": true}})));
        let old = helm.on_chart(&["template", "--kube-version=1.29.0"], &json!({})).unwrap();
        assert!(
            old.contains("configmaps") && !old.contains("nodeguards") && !old.contains("--pod-")
        );
    });
}

#[test]
fn the_chart_takes_every_key_of_node_toml() {
    let schema: Value =
        serde_json::from_str(&read(checkout().join("config/chart/values.schema.json"))).unwrap();
    let taken = schema["properties"]["node"]["properties"].as_object().unwrap().keys();
    let mut keys = mountwarden_policy::settings::KEYS[1..].to_vec();
    keys.sort();
    assert_eq!(Vec::from_iter(taken), keys);
}
