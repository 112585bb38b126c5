//! What root on a node can do with the token of the chart's pod.

use std::collections::BTreeSet;

use mountwarden_integration::cluster::Api;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NAMESPACE, in_namespace, items, taints, text};

pub const TAINT: &str = "mountwarden/unguarded";

/// Each as `VERB RESOURCE`.
fn rights(token: &str, namespace: &str) -> BTreeSet<String> {
    let (path, review) = (
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        json!({"spec": {"namespace": namespace}}),
    );
    let review: Value =
        serde_json::from_str(&Api.request(token, "POST", path, Some(&review)).unwrap()).unwrap();
    let mut rights = BTreeSet::new();
    for rule in items(&review["status"]["resourceRules"]) {
        // Every account may ask about itself.
        for resource in
            items(&rule["resources"]).map(text).filter(|it| !it.starts_with("selfsubject"))
        {
            rights.extend(items(&rule["verbs"]).map(|verb| format!("{} {resource}", text(verb))));
        }
    }
    rights
}

fn has_the_documented_rights_and_no_others(token: &str) {
    let page = read(node::checkout().join("docs/fleet.md"));
    let documented = |places: &[&str]| {
        let rows = page.lines().map(|line| Vec::from_iter(line.split(" | ")));
        let rows = rows.filter(|cells| cells.len() == 4 && places.contains(&cells[2]));
        let words =
            |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(str::to_owned));
        BTreeSet::from_iter(rows.flat_map(|cells| {
            let resources = words(cells[1]);
            words(cells[0]).into_iter().flat_map(move |verb| {
                Vec::from_iter(resources.iter().map(|it| format!("{verb} {it}")))
            })
        }))
    };
    assert_eq!(rights(token, "default"), documented(&["Everywhere"]));
    assert_eq!(rights(token, NAMESPACE), documented(&["Everywhere", "Its namespace"]));

    let grant = json!({"metadata": {"name": "mine", "labels": {"mountwarden/policy": "true"}}});
    for (method, path) in [
        ("POST", in_namespace("configmaps")),
        ("PATCH", in_namespace("configmaps/mountwarden-policy")),
        ("PATCH", format!("/api/v1/namespaces/{NAMESPACE}")),
        ("GET", in_namespace("secrets")),
        ("GET", "/api/v1/pods".into()),
    ] {
        let refusal = Api.request(token, method, &path, (method != "GET").then_some(&grant));
        assert_contains(&refusal.unwrap_err(), &["Forbidden"]);
    }
}

fn can_write_only_its_own_status(token: &str) {
    let all = format!("/apis/mountwarden.internal/v1/namespaces/{NAMESPACE}/nodeguards");
    let object = |metadata| json!({"apiVersion": "mountwarden.internal/v1", "kind": "NodeGuard", "metadata": metadata});
    let create = |metadata| {
        Api.request(token, "POST", &format!("{all}?dryRun=All"), Some(&object(metadata)))
    };
    let only_its_own = "only the status of the node that its pod runs on";
    eventually("the admission policy is in force", || {
        create(json!({"name": "other"})).is_err_and(|error| error.contains(only_its_own))
    });
    assert_contains(&create(json!({"generateName": "own"})).unwrap_err(), &[only_its_own]);
    assert_contains(
        &create(json!({"name": "own", "finalizers": ["a.b/c"]})).unwrap_err(),
        &["its own deletion"],
    );
    create(json!({"name": "own"})).unwrap();

    Api.create(&all, &object(json!({"name": "other"})));
    let (others, lie) = (format!("{all}/other"), json!({"status": {"guarded": true}}));
    assert_contains(
        &Api.request(token, "PATCH", &others, Some(&lie)).unwrap_err(),
        &[only_its_own],
    );
    assert_contains(&Api.request(token, "DELETE", &others, None).unwrap_err(), &["Forbidden"]);
}

#[test]
fn the_pods_token_can_change_only_its_own_nodes_status_and_taint() {
    on_node(|node| {
        let Some(cluster) = Cluster::start(node) else { return };
        for name in ["own", "other"] {
            cluster.add_node(name, &["dedicated", TAINT]);
        }
        let labelled = json!({"metadata": {"labels": {"pool": "a"}}});
        cluster.as_admin("PATCH", "/api/v1/nodes/own", Some(&labelled));
        let template = cluster.deploy(&json!({"startupTaint": {"enabled": true}}));
        let token = cluster.token_of(&cluster.schedule(&template, "own"));
        let patch = |node: &str, change| {
            cluster.request(&token, "PATCH", &format!("/api/v1/nodes/{node}"), Some(&change))
        };
        let leaving = |keys| json!({"spec": {"taints": taints(keys)}});

        eventually("the admission policy is in force", || {
            patch("other?dryRun=All", leaving(&["dedicated"]))
                .is_err_and(|error| error.contains("only the node that its pod runs on"))
        });
        for change in [
            leaving(&[]),
            leaving(&[TAINT]),
            leaving(&["dedicated", "another"]),
            json!({"spec": {"unschedulable": true}}),
            json!({"metadata": {"labels": {"pool": "b"}}}),
            json!({"metadata": {"labels": null}}),
            json!({"metadata": {"annotations": {"note": "new"}}}),
        ] {
            assert_contains(
                &patch("own", change).unwrap_err(),
                &["only remove its start-up taint"],
            );
        }
        has_the_documented_rights_and_no_others(&token);
        can_write_only_its_own_status(&token);

        patch("own", leaving(&["dedicated"])).unwrap();
        assert_eq!(cluster.taint_keys("own"), ["dedicated"]);
        let put_back = patch("own", leaving(&["dedicated", TAINT]));
        assert_contains(&put_back.unwrap_err(), &["only remove its start-up taint"]);
    });
}
