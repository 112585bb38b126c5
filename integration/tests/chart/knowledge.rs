//! What a node learns from the cluster, and what it tells a pod's owner.

use mountwarden_integration::cluster::admission::add_namespace;
use mountwarden_integration::cluster::helm::{set_teams_policy, wait_for_status};
use mountwarden_integration::cluster::manual::Manual;
use mountwarden_integration::cluster::{Api, ControlPlane};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{items, text};
use crate::daemon_pod::{NODE_NAME, Worker, lasting, on_worker, privileged, tenant};
use crate::live_policy::{PORT, wait_for_metrics};

const POLICY: &str = "
[[grant]]
name = 'infra'
match.namespace_labels.tier = 'infra'
privileged = true

[[grant]]
name = 'trial'
match.namespace = ['loud', 'quiet']
mode = 'audit'

[[grant]]
name = 'fuse'
match = { namespace = 'shop', pod = 'supplied' }
devices = '/dev/fuse'
";

fn label(namespace: &str, tier: Value) {
    let patch = json!({"metadata": {"labels": {"tier": tier}}});
    Api.as_admin("PATCH", &format!("/api/v1/namespaces/{namespace}"), Some(&patch));
}

/// A pod that the API server knows, with these claims.
fn pod_with(namespace: &'static str, name: &'static str, claims: &[&str]) -> Pod {
    let volumes =
        claims.iter().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}));
    let spec = json!({"containers": [{"name": "app", "image": "a"}], "volumes": Value::from_iter(volumes)});
    let pod = json!({"metadata": {"name": name}, "spec": spec});
    let pod = Api.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod);
    Pod { namespace, name, uid: Some(lasting(&pod["metadata"]["uid"])), ..tenant() }
}

/// Returns its uid.
fn claim(namespace: &str, name: &str, volume: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume});
    let claims = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
    Api.create(&claims, &json!({"metadata": {"name": name}, "spec": spec}))["metadata"]["uid"]
        .take()
}

fn binding(source: &str) -> Container {
    Container { mounts: vec![mount(source, "/data")], ..Container::default() }
}

fn labels_count_as_soon_as_they_are_set_and_until_they_are_removed(worker: &Worker) {
    add_namespace("mesh", json!({"tier": "infra"}));
    assert!(worker.admits_privileged_in("mesh"));
    label("mesh", Value::Null);
    eventually("the label has gone", || !worker.admits_privileged_in("mesh"));
    label("mesh", json!("infra"));
    eventually("the label is back", || worker.admits_privileged_in("mesh"));

    // As if the watch were behind.
    sh("rm /var/lib/mountwarden/cluster/namespaces/mesh");
    assert!(worker.admits_privileged_in("mesh"));

    add_namespace("gone", json!({"tier": "infra"}));
    assert!(worker.admits_privileged_in("gone"));
    Api.as_admin("DELETE", "/api/v1/namespaces/gone", None);
    Api.as_admin(
        "PUT",
        "/api/v1/namespaces/gone/finalize",
        Some(&json!({"metadata": {"name": "gone"}})),
    );
    eventually("the namespace has gone", || !worker.admits_privileged_in("gone"));
}

/// Returns the pod that has it.
fn a_host_path_volume_is_for_the_pods_that_use_its_claim(worker: &Worker) -> RunningPod<'_> {
    ["shop", "thief"].into_iter().for_each(|name| add_namespace(name, json!({})));
    sh("mkdir -p /srv/disk/part /srv/other");
    let bound = json!({"namespace": "shop", "name": "data", "uid": claim("shop", "data", "disk")});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/srv/disk"}, "claimRef": bound,
    });
    Api.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": "disk"}, "spec": spec}));
    claim("thief", "data", "disk");

    let db = worker.engine.pod(pod_with("shop", "db", &["missing", "data"]));
    db.start(&binding("/srv/disk")).sh("echo kept >/data/file");
    db.start(&binding(&db.sub_path("/srv/disk", "part")).named("part"));
    assert_eq!(read("/srv/disk/file"), "kept\n");
    for (pod, source) in [
        (pod_with("shop", "greedy", &["data"]), "/srv/other"),
        (pod_with("shop", "neighbour", &[]), "/srv/disk"),
        (pod_with("thief", "db", &["data"]), "/srv/disk"),
        (Pod { namespace: "shop", name: "db", ..tenant() }, "/srv/disk"),
    ] {
        let reason = worker.engine.admits(pod, &binding(source)).unwrap_err();
        assert_contains(&reason, &["[host-path]", "or a persistent volume, or ask"]);
        assert!(!reason.contains("could not be read"), "{reason}");
    }
    db
}

fn events_in(namespace: &str) -> Vec<Value> {
    items(&Api.get(&format!("/api/v1/namespaces/{namespace}/events"))["items"]).cloned().collect()
}

/// Returns a pod whose violations are audited.
fn events_are_bounded_for_each_tenant(worker: &Worker) -> RunningPod<'_> {
    ["loud", "quiet"].into_iter().for_each(|name| add_namespace(name, json!({})));
    let loud = worker.engine.pod(Pod { privileged: true, ..pod_with("loud", "a", &[]) });
    for number in 0..24 {
        loud.start(&privileged().named(format!("c{number}").leak()).running("true"));
    }
    let annotations = vec![("mountwarden/union", "\u{1b}[2J")];
    let quiet =
        worker.engine.pod(Pod { privileged: true, annotations, ..pod_with("quiet", "web", &[]) });
    for _same_again in 0..2 {
        quiet.start(&privileged());
    }
    eventually("both Events are there", || events_in("quiet").len() >= 2);
    let described = Api.kubectl(&["-n", "quiet", "describe", "pod", "web"]).unwrap();
    assert_contains(&described, &["PolicyViolation", "would refuse", "MountWarning", "ignored"]);
    assert!(!described.contains('\u{1b}'));
    assert_eq!(events_in("quiet").len(), 2);
    assert!((20..24).contains(&events_in("loud").len()));
    assert!(!wait_for_metrics(&["api_up 1"]).contains("events_dropped_total 0"));
    quiet
}

/// `loud` has used up its share of warnings.
fn refusals_and_what_a_pod_asked_for_show_in_the_cluster(worker: &Worker) {
    let strict = POLICY.replace("'loud', ", "");
    worker.deploy(json!({"mode": "enforce", "metrics": {"port": PORT}, "force": true, "policy": {"a": strict}}));
    eventually("loud is enforced", || {
        !read("/etc/mountwarden/policy.d/chart-a.toml").contains("loud")
    });
    let refused = worker.engine.pod(Pod { privileged: true, ..pod_with("loud", "refused", &[]) });
    refused.try_start(&privileged()).err().unwrap();

    for (name, annotations) in
        [("silent", vec![]), ("asking", vec![("mountwarden/union-paths", "/var/log")])]
    {
        let pod = worker.engine.pod(Pod { annotations, ..pod_with("shop", name, &[]) });
        pod.start(&Container::default().with(mount(&pod.empty_dir("logs"), "/var/log")));
    }
    let annotations = vec![
        ("mountwarden/devices", "/dev/fuse"),
        ("mountwarden/own-paths", "/data"),
        ("mountwarden/sysctls", "net.ipv4.tcp_fin_timeout=7"),
    ];
    let pod = worker.engine.pod(Pod { annotations, ..pod_with("shop", "supplied", &[]) });
    pod.start(&Container::hardened().with(mount(&pod.empty_dir("data"), "/data")));
    let (desk, mut events) = (Manual::open("helm").unwrap(), String::new());
    eventually("each supply has its Event", || {
        events = desk.run("fleet", "source=mountwarden");
        ["UnionSupplied", "DeviceSupplied", "SysctlSet", "VolumeOwned"]
            .iter()
            .all(|it| events.contains(it))
    });
    let reason_of = |pod| {
        events.lines().find(|it| it.contains(pod)).and_then(|it| it.split_whitespace().nth(3))
    };
    let reasons = ["pod/refused", "pod/asking", "pod/silent"].map(reason_of);
    assert_eq!(reasons, [Some("Refused"), Some("UnionSupplied"), None], "{events}");

    // Any offer has the node look at itself at once.
    let refuses = |count: usize, policy: &str| {
        set_teams_policy("loud", policy);
        wait_for_status(NODE_NAME, "it counts its refusals", |it| it["refusing"] == count);
    };
    let scan = sh(&format!("{}/mountwarden scan || true", node::BIN));
    let all = scan.lines().filter(|it| it.starts_with("deny") && it.contains(" refused ")).count();
    refuses(all, "# No grant yet.");
    refuses(all - 1, &crate::live_policy::grant("loud"));
}

#[test]
fn labels_claims_and_events_work_and_outlast_the_api_server() {
    on_worker(|worker| {
        worker.cluster.add_node(NODE_NAME, &[]);
        add_namespace("early", json!({"tier": "infra"}));
        let early = worker.engine.pod(Pod { privileged: true, namespace: "early", ..tenant() });
        early.start(&privileged());
        let values = json!({"mode": "enforce", "metrics": {"port": PORT}, "policy": {"a": POLICY}});
        let pod = worker.roll_out(values);
        pod.wait_until_ready();

        labels_count_as_soon_as_they_are_set_and_until_they_are_removed(worker);
        let db = a_host_path_volume_is_for_the_pods_that_use_its_claim(worker);
        let quiet = events_are_bounded_for_each_tenant(worker);

        let unknown = pod_with("shop", "late", &["data"]);
        ControlPlane::without_api_server(|| {
            assert!(worker.admits_privileged_in("mesh"));
            db.start(&binding("/srv/disk").named("again"));
            let reason = worker.engine.admits(unknown.clone(), &binding("/srv/disk")).unwrap_err();
            assert_contains(&reason, &["the API server has not told this node the pod's claims"]);
            let in_new = Pod { namespace: "new", ..tenant() };
            let reason = worker.engine.admits(in_new, &privileged()).unwrap_err();
            assert_contains(&reason, &["has not told this node the labels of namespace"]);
            quiet.start(&privileged().named("meanwhile"));
        });
        worker.engine.admits(unknown, &binding("/srv/disk")).unwrap();
        label("mesh", Value::Null);
        eventually("the label has gone", || !worker.admits_privileged_in("mesh"));
        eventually("the Event that waited is there", || {
            events_in("quiet").iter().any(|it| text(&it["message"]).contains("meanwhile"))
        });
        refusals_and_what_a_pod_asked_for_show_in_the_cluster(worker);
    });
}
