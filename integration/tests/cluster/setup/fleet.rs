//! `docs/fleet.md`, with one pod of the chart from the first step to the last.

use std::time::Instant;

use mountwarden_integration::cluster::admission::Request;
use mountwarden_integration::cluster::api::text;
use mountwarden_integration::cluster::helm::{set_teams_policy, wait_for_status};
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::{Shell, assert_contains, try_sh};
use serde_json::{Value, json};

use crate::chart::{Chart, kubectl};
use crate::features::csi;

const BY_LABEL: &str =
    "[[grant]]\nname = 'infra'\nmatch.namespace_labels.tier = 'infra'\nprivileged = true\n";

fn values(mode: &str) -> Value {
    json!({"mode": mode, "metrics": {"port": 9753}, "node": {"fuse_max_mounts": 7}, "policy": {"labels": BY_LABEL}})
}

fn wait_for_metric(line: &str) {
    let scrape = format!(
        "curl -fsS --noproxy '*' http://10.77.0.2:9753/metrics | grep -F 'mountwarden_{line}'"
    );
    wait_until(line, || try_sh(&scrape).is_ok());
}

fn wait_for_file(name: &str) {
    wait_until(name, || Guest.try_sh(&format!("test -e /etc/mountwarden/policy.d/{name}")).is_ok());
}

fn named(namespace: &Namespace, name: &str, spec: Value) -> Value {
    namespace.patched("idle", &json!({"metadata": {"name": name}, "spec": spec}))
}

fn privileged() -> Value {
    json!({"containers": [{"name": "app", "securityContext": {"privileged": true}}]})
}

/// How the first try of a pod ends.
fn runs_once(namespace: &Namespace, name: &str, mut spec: Value) -> Result<(), String> {
    (spec["restartPolicy"], spec["containers"][0]["command"]) = (json!("Never"), json!(["true"]));
    namespace.create_pod(&named(namespace, name, spec)).container("app").completion()
}

fn the_charts_pod() -> String {
    let fields =
        "-ojsonpath={.items[*].metadata.uid} {.items[*].status.containerStatuses[*].containerID}";
    kubectl(&["get", "pods", "-lapp.kubernetes.io/name=mountwarden", fields]).unwrap()
}

fn a_policy_that_is_held_back_stays_so_through_a_power_cut(worker: &Worker, chart: &Chart) {
    let namespace = Namespace::new(worker, "old");
    let pod = namespace.create_pod(&named(&namespace, "db", privileged()));
    pod.event("reason=PolicyViolation", "mountwarden would refuse");
    wait_for_metric(&format!(
        "namespace_violations_total{{verdict=\"audit\",namespace=\"{}\"}}",
        namespace.name
    ));
    chart.apply(values("enforce"));
    let held = wait_for_status(WORKER_NAME, "it holds", |it| it["holding"] == true);
    assert_contains(text(&held["reason"]), &["/db/app (privileged)"]);

    let id = pod.container("app").running();
    worker.sh("sync");
    Guest.cut_power();
    pod.container("app").running_after(&id);
    wait_until("the policy has been offered again", || {
        kubectl(&["logs", "daemonset/mountwarden", "-c", "kube"])
            .is_ok_and(|log| log.contains("holds the new policy"))
    });
    wait_for_metric("policy_held{reason=\"refuses\"} 1");
    wait_for_metric(&format!("policy_info{{hash={}}}", held["policy"]));
    drop(namespace);
    wait_for_status(WORKER_NAME, "it enforces", |it| {
        it["mode"] == "enforce" && it["holding"] == false
    });
}

/// Kills it, and waits until the kubelet has started another, with no word from the API server.
fn restart_on_the_node(namespace: &Namespace, id: &str) {
    let engine = Engine::of_guest();
    let before = engine.running_in(&namespace.name);
    engine.kill(id, "KILL");
    wait_until("it runs again", || {
        engine.running_in(&namespace.name).iter().any(|id| !before.contains(id))
    });
}

fn labels_and_claims_count_also_while_the_api_server_is_down(worker: &Worker) {
    let (mesh, shop) = (Namespace::new(worker, "mesh"), Namespace::new(worker, "shop"));
    Api.kubectl(&["label", "namespace", &mesh.name, "tier=infra"]).unwrap();
    runs_once(&mesh, "at-once", privileged()).unwrap();
    let proxy = mesh.create_pod(&named(&mesh, "proxy", privileged()));

    let path = format!("/srv/{}", shop.name);
    shop.claim("data", json!({"hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
    let mounts = json!([{"name": "data", "mountPath": "/data"}, {"name": "data", "mountPath": "/part", "subPath": "part"}]);
    let with = |mut volume: Value| {
        volume["name"] = json!("data");
        json!({"containers": [{"name": "app", "volumeMounts": mounts}], "volumes": [volume]})
    };
    let claiming = with(json!({"persistentVolumeClaim": {"claimName": "data"}}));
    runs_once(&shop, "at-once", claiming.clone()).unwrap();
    let refusal = runs_once(&shop, "direct", with(json!({"hostPath": {"path": path}})));
    assert_contains(&refusal.unwrap_err(), &["[host-path]"]);
    let db = shop.create_pod(&named(&shop, "db", claiming));

    let ids = [&proxy, &db].map(|pod| pod.container("app").running());
    ControlPlane::without_api_server(|| {
        wait_for_metric("api_up 0");
        restart_on_the_node(&mesh, &ids[0]);
        restart_on_the_node(&shop, &ids[1]);
    });
    let started = Instant::now();
    set_teams_policy("back", "# Made as soon as the API server was back.");
    wait_for_file("chart-back@grants.toml");
    println!("a change just after the outage took {:.0?}", started.elapsed());
    Api.kubectl(&["label", "namespace", &mesh.name, "tier-"]).unwrap();
    let record = format!("grep -v infra /var/lib/mountwarden/cluster/namespaces/{}", mesh.name);
    wait_until("the node knows", || worker.try_sh(&record).is_ok());
    assert_contains(&runs_once(&mesh, "late", privileged()).unwrap_err(), &["[privileged]"]);
}

fn the_admission_policy_follows_a_teams_config_map(worker: &Worker, chart: &Chart) {
    let mut values = values("enforce");
    values["admission"] = json!({"enabled": true});
    chart.apply(values);
    kubectl(&["rollout", "status", "deployment/mountwarden-admission-writer"]).unwrap();
    let team = Namespace::new(worker, "team");
    let pod = named(&team, "try", privileged());
    let is_admitted = || Request::dry_run(&team.name, &pod).send().code == 201;
    wait_until("the API server refuses", || !is_admitted());

    let started = Instant::now();
    set_teams_policy(
        "team",
        &format!("[[grant]]\nname = 'team'\nmatch.namespace = '{}'\nprivileged = true", team.name),
    );
    wait_for_file("chart-team@grants.toml");
    println!("a team's grant took {:.0?}", started.elapsed());
    wait_until("the API server admits", is_admitted);
    runs_once(&team, "granted", privileged()).unwrap();
}

#[test]
fn a_node_follows_the_cluster_and_tells_it_what_happens() {
    alone_on_bare_worker(|worker| {
        let tree = checkout();
        let chart = Chart::build(worker, &tree, &built_programs(), "new");
        chart.roll_out(values("audit"));
        wait_for_status(WORKER_NAME, "it is guarded", |it| it["guarded"] == true);
        worker.sh("grep -x 'fuse_max_mounts = 7' /etc/mountwarden/node.toml");
        a_policy_that_is_held_back_stays_so_through_a_power_cut(worker, &chart);

        let pod = the_charts_pod();
        labels_and_claims_count_also_while_the_api_server_is_down(worker);
        csi::crash_and_heal(worker, |pod| drop(pod.event("reason=VolumeHealed", "/data")));
        Guest.without_service(|| {
            let mut values = values("enforce");
            values["policy"]["mended"] = json!("# By way of the kubelet.");
            wait_for_metric("api_up 0");
            chart.apply(values);
            wait_for_file("chart-mended.toml");
        });
        the_admission_policy_follows_a_teams_config_map(worker, &chart);
        assert_eq!(the_charts_pod(), pod);

        println!("{}", kubectl(&["get", "nodeguards"]).unwrap());
    });
}
