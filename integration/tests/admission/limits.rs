//! Policies and pods that are large for CEL.

use mountwarden_integration::cluster::Api;
use mountwarden_integration::cluster::admission::{GROUP, Request, apply, export};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::objects::*;

#[test]
fn size_neither_locks_a_pod_out_nor_lets_one_past() {
    crate::on_api_server(&[
        a_large_policy_is_split_and_a_smaller_one_replaces_all_of_it,
        a_large_pod_is_judged_to_its_end,
        a_policy_too_large_to_split_is_refused,
    ]);
}

fn grants(count: usize) -> String {
    let grant = |n| {
        format!(
            "[[grant]]\nname = 'g{n}'\nmatch.namespace = 'team-{n}'\nhost_paths = '/srv/{n:0>90}'\n"
        )
    };
    (0..count).map(grant).collect()
}

fn a_large_policy_is_split_and_a_smaller_one_replaces_all_of_it(node: &Node) {
    namespaces(&["team-0", "team-999"]);
    let own = |number: usize| mounting(&format!("/srv/{number:0>90}"), true);
    let stored = || Api.get(&format!("{GROUP}/validatingadmissionpolicies")).to_string();
    apply(node, &grants(1000), &[]);
    assert_contains(&stored(), &["records1"]);
    assert_passes(try_create("team-0", &own(0)));
    assert_passes(try_create("team-999", &own(999)));
    assert_refused(try_create("team-999", &own(0)), &[]);

    let policy = "
        [[grant]]\nname = 'a'\nmatch.namespace = 'team-0'\nhost_paths = '/srv/*'\nfuse = true
        capabilities = 'NET_ADMIN'
        [[grant]]\nname = 'b'\nmatch.namespace = 'trial'\nmode = 'audit'";
    apply(node, policy, &[]);
    assert!(!stored().contains("records1"));
    assert_refused(try_create("team-999", &own(999)), &[]);
}

/// It passes in `team-0`, and then again with one forbidden thing at its very end.
fn assert_judged(mut pod: Value) {
    assert_passes(try_create("team-0", &pod));
    let containers = pod["spec"]["containers"].as_array_mut().unwrap();
    containers.push(container("last", json!({"privileged": true})));
    assert_refused(try_create("team-0", &pod), &["container \"last\": [privileged]"]);
}

fn with_volumes(count: usize, source: Value) -> Value {
    let name = |n| format!("volume-number-{n}");
    let mounts = (0..count)
        .map(|n| json!({"name": name(n), "mountPath": format!("/{n}"), "readOnly": true}));
    let volumes = (0..count).map(|n| {
        let mut volume = source.clone();
        volume["name"] = json!(name(n));
        volume
    });
    let app = json!({"name": "app", "image": "a", "volumeMounts": Value::from_iter(mounts)});
    pod("large", json!({"containers": [app], "volumes": Value::from_iter(volumes)}))
}

fn a_large_pod_is_judged_to_its_end(_: &Node) {
    namespaces(&["trial"]);
    let granted = |n| container(&format!("c{n}"), json!({"capabilities": {"add": ["NET_ADMIN"]}}));
    assert_judged(pod("large", json!({"containers": Value::from_iter((0..500).map(granted))})));
    assert_judged(with_volumes(4096, json!({"emptyDir": {}})));
    assert_judged(with_volumes(500, json!({"hostPath": {"path": "/srv/a"}})));
    let mut wordy = mounting(&format!("/srv/a{}", "/.".repeat(2000)), true);
    wordy["metadata"]["annotations"] = json!({"mountwarden/fuse": "a,".repeat(120_000)});
    assert_judged(wordy);

    // Each match of a path this long costs a large part of the budget.
    let mut costly = with_volumes(100, json!({"hostPath": {"path": "/srv/a"}}));
    costly["spec"]["volumes"][0]["hostPath"]["path"] =
        json!(format!("/etc/{}", "a".repeat(900_000)));
    let answer = try_create("team-0", &costly);
    assert_contains(&answer.message, &["denied request", "cost limit exceeded"]);
    assert_eq!(Request::create("trial", &costly).send().code, 201);
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    assert_passes(Request::new("PATCH", "/api/v1/namespaces/trial/pods/large", &label).send());
}

fn a_policy_too_large_to_split_is_refused(node: &Node) {
    assert_contains(&export(node, &grants(2500), &[]).stderr, &["kubectl apply --server-side"]);
    let paths = Value::from_iter((0..1000).map(|n| format!("/srv/{n:0>90}")));
    let one = format!("[[grant]]\nname = 'wide'\nmatch.namespace = 'a'\nhost_paths = {paths}");
    // A dot takes five bytes once it is escaped for a regular expression, CEL and JSON.
    let dotted = grants(4000).replace("0000000000", "..........");
    for (policy, cause) in [(one, ":1: grant \"wide\" takes"), (dotted, "bytes of CEL")] {
        let refused = export(node, &policy, &[]);
        assert_eq!((refused.code, &*refused.stdout), (Some(2), ""));
        assert_contains(&refused.stderr, &[cause]);
    }
}
