//! What `mountwarden-kube` costs its node, and what many of them cost one API server.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use mountwarden_integration::cluster::admission::{Request, send_all};
use mountwarden_integration::cluster::api::{CERTIFICATE, HOST, KUBECONFIG, PORT, text};
use mountwarden_integration::cluster::helm::{Helm, NAMESPACE, set_teams_policy};
use mountwarden_integration::cluster::{Api, ControlPlane, wait_until};
use mountwarden_integration::node::{BIN, tool};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::measure::{Target, alone, beside, milliseconds};

const NAMESPACES: usize = 5000;
const NODES: usize = 50;
const CHANGES: usize = 500;
/// A watch is renewed every 290 seconds.
const IDLE: Duration = Duration::from_secs(290);

fn add_namespaces() {
    let create = |number: usize| {
        let labels = json!({"team": format!("team-{number}"), "tier": "web", "pod-security.kubernetes.io/enforce": "baseline"});
        let metadata = json!({"name": format!("tenant-{number}"), "labels": labels});
        Request::new("POST", "/api/v1/namespaces", &json!({"metadata": metadata}))
    };
    assert!(send_all(&Vec::from_iter((0..NAMESPACES).map(create))).iter().all(|it| it.code == 201));
}

/// The container `kube` of the chart's pod, with its own token, as the first process of a node that
/// has directories of its own.
fn start_node(template: &Value, number: usize) -> Daemon {
    let (name, within) = (format!("node-{number}"), format!("/api/v1/namespaces/{NAMESPACE}"));
    let mut pod = template.clone();
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(name), json!(name));
    let uid = Api.create(&format!("{within}/pods"), &pod)["metadata"]["uid"].take();
    let bound =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}});
    let token = Api.create(&format!("{within}/serviceaccounts/mountwarden/token"), &bound);
    let dir = format!("/srv/{name}");
    write(format!("{dir}/token/token"), text(&token["status"]["token"]));
    write(format!("{dir}/token/ca.crt"), read(CERTIFICATE));
    write(format!("{dir}/token/namespace"), NAMESPACE);
    let script = format!(
        "for pair in etc:/etc/mountwarden lib:/var/lib/mountwarden run:/run/mountwarden \
             token:/run/secrets/kubernetes.io/serviceaccount; do
           mkdir -p {dir}/${{pair%:*}} ${{pair#*:}}; mount --bind {dir}/${{pair%:*}} ${{pair#*:}}
         done
         KUBERNETES_SERVICE_HOST={HOST} KUBERNETES_SERVICE_PORT={PORT} \
           exec {BIN}/mountwarden-kube follow --node {name} --pod-name {name} --pod-uid {uid}"
    );
    Daemon::start(
        &name,
        &format!("unshare --mount --pid --mount-proc --kill-child sh -ec '{script}'"),
    )
}

fn has_all(number: usize) -> bool {
    let last = format!("/srv/node-{number}/lib/cluster/namespaces/tenant-999");
    Path::new(&last).exists() && has_file(number, "chart.toml")
}

fn has_file(number: usize, name: &str) -> bool {
    Path::new(&format!("/srv/node-{number}/etc/policy.d/{name}")).exists()
}

fn peak_mebibytes(pid: &str) -> f64 {
    sh(&format!("awk '/^VmHWM/ {{ print $2 / 1024 }}' /proc/{pid}/status")).parse().unwrap()
}

/// The sum of the API server's samples that start with `series`.
fn metric(series: &str) -> f64 {
    let page = Api.try_get("/metrics").unwrap();
    let samples = page.lines().filter(|line| line.starts_with(series));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The API server's milliseconds of CPU during `work`, and the requests of service accounts.
fn cost(work: impl FnOnce()) -> [f64; 2] {
    let requests = || {
        metric("apiserver_flowcontrol_dispatched_requests_total{flow_schema=\"service-accounts\"")
    };
    let ticks = "awk '{ print ($14 + $15) * 10 }' /proc/$(</run/node/api/pid)/stat";
    let cpu = || sh(ticks).parse::<f64>().unwrap();
    let before = (requests(), cpu());
    work();
    [cpu() - before.1, requests() - before.0]
}

fn change_labels(value: &str) {
    let patch = json!({"metadata": {"labels": {"tier": value}}});
    let change =
        |number| Request::new("PATCH", &format!("/api/v1/namespaces/tenant-{number}"), &patch);
    send_all(&Vec::from_iter((0..CHANGES).map(change)));
}

fn held_mebibytes() -> f64 {
    Api.try_get("/debug/pprof/heap?gc=1&debug=1").unwrap();
    (metric("go_memstats_heap_alloc_bytes ") + metric("go_memstats_stack_inuse_bytes "))
        / f64::from(1 << 20)
}

pub fn run(node: &Node) {
    let (Some(helm), Some(_control_plane)) = (Helm::find(node), ControlPlane::start(node)) else {
        return;
    };
    helm.on_chart(&["install", "--create-namespace", "mountwarden"], &json!({})).unwrap();
    let set = Api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/mountwarden"));
    add_namespaces();
    let [change_alone, _] = cost(|| change_labels("a"));
    let [idle_alone, _] = cost(|| sleep(IDLE / 5));
    let memory_alone = held_mebibytes();

    let kubectl = format!(
        "'{}' --kubeconfig {KUBECONFIG} --cache-dir /run/node/kubectl",
        tool("kubectl").unwrap().display()
    );
    let peer = Daemon::start("kubectl", &format!("{kubectl} get namespaces --watch --show-labels"));
    wait_until("kubectl has them all", || read(&peer.log).contains("tenant-999 "));
    let peers_peak = peak_mebibytes(&peer.pid().to_string());
    drop(peer);

    let mut nodes = Vec::new();
    let [starting, requests] = cost(|| {
        nodes.extend((0..NODES).map(|number| start_node(&set["spec"]["template"], number)));
        wait_until("all nodes know all", || (0..NODES).all(has_all));
        let statuses = format!("/apis/mountwarden.internal/v1/namespaces/{NAMESPACE}/nodeguards");
        wait_until("all have a status", || !Api.get(&statuses)["items"][NODES - 1].is_null());
    });
    let per_node = |figure: f64| figure / NODES as f64;
    alone(
        &format!("A node's start, {NAMESPACES} namespaces: server's CPU"),
        per_node(starting),
        "ms",
        Target::None,
    );
    alone("A node's start: requests", per_node(requests), "", Target::None);

    sleep(Duration::from_secs(10));
    let [idle, requests] = cost(|| sleep(IDLE));
    alone("Requests of an idle node in 290 s", per_node(requests), "", Target::AtMost(2.0));
    let per_second = [idle, idle_alone * 5.0].map(|it| it / IDLE.as_secs_f64());
    beside(
        &format!("Server's CPU a second, {NODES} idle nodes and none"),
        per_second,
        "ms",
        Target::None,
    );
    beside(
        "Server's heap and stacks, the same",
        [held_mebibytes(), memory_alone],
        "MiB",
        Target::None,
    );

    let last = |number| format!("/srv/node-{number}/lib/cluster/namespaces/tenant-{}", CHANGES - 1);
    let [change, _] = cost(|| {
        change_labels("changed");
        wait_until("all know", || (0..NODES).all(|number| read(last(number)).contains("changed")));
    });
    let per_change = [change, change_alone].map(|it| it / CHANGES as f64);
    beside("Server's CPU for a changed label, the same", per_change, "ms", Target::None);

    let mut arrival = 0.0;
    let [change, requests] = cost(|| {
        arrival = milliseconds(|| {
            set_teams_policy("team", "[[grant]]\nname = 'a'\nmatch.namespace = 'a'\nfuse = true");
            eventually("all have it", || {
                (0..NODES).all(|it| has_file(it, "chart-team@grants.toml"))
            });
        });
        sleep(Duration::from_secs(10));
    });
    alone(
        &format!("A new policy reaches all {NODES} nodes"),
        arrival / 1000.0,
        "s",
        Target::AtMost(10.0),
    );
    alone("A new policy: server's CPU for each node", per_node(change), "ms", Target::None);
    alone("A new policy: requests of each node", per_node(requests), "", Target::None);

    let first_process = |node: &Daemon| sh(&format!("pgrep -P {}", node.pid()));
    let peak = nodes.iter().map(|node| peak_mebibytes(&first_process(node))).fold(0.0, f64::max);
    alone("Peak memory of mountwarden-kube", peak, "MiB", Target::AtMost(30.0));
    beside("The same, and kubectl get namespaces --watch", [peak, peers_peak], "MiB", Target::None);
}
