//! `check` and the kubectl plugin on many workloads, beside programs that only read them.

use mountwarden_integration::cluster::ControlPlane;
use mountwarden_integration::cluster::admission::{Request, add_namespace, send_all};
use mountwarden_integration::cluster::api::text;
use mountwarden_integration::cluster::helm::Helm;
use mountwarden_integration::cluster::manual::Manual;
use mountwarden_integration::node::BIN;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::measure::{Call, Target, alone, beside, time_calls};

const WORKLOADS: usize = 10_000;
const NAMESPACES: usize = 100;

/// As a chart would write it. One in ten needs its namespace's grant.
fn deployment(index: usize) -> Value {
    let name = format!("service-{index}");
    let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/version": "1.4.2"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10});
    let added: &[&str] = if index.is_multiple_of(10) { &["NET_ADMIN"] } else { &[] };
    let container = |name: &str| {
        json!({
            "name": name,
            "image": format!("images.test/shop/{name}:1.4.2"),
            "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "PORT", "value": "8080"}],
            "ports": [{"name": "http", "containerPort": 8080}],
            "livenessProbe": probe,
            "readinessProbe": probe,
            "resources": {"limits": {"memory": "256Mi"}, "requests": {"cpu": "100m"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"add": added}},
            "volumeMounts": [
                {"name": "config", "mountPath": "/etc/app"},
                {"name": "logs", "mountPath": "/var/log"},
            ],
        })
    };
    let volumes =
        json!([{"name": "config", "configMap": {"name": name}}, {"name": "logs", "emptyDir": {}}]);
    let pod = json!({"containers": [container("app"), container("proxy")], "volumes": volumes});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": format!("team-{}", index % NAMESPACES), "labels": labels},
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// In block style, as what follows a key or a dash.
fn yaml(value: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    match value {
        Value::Object(map) if !map.is_empty() => {
            map.iter().map(|(key, it)| format!("\n{indent}{key}:{}", yaml(it, &inner))).collect()
        }
        Value::Array(list) if !list.is_empty() => {
            list.iter().map(|it| format!("\n{indent}- {}", yaml(it, &inner).trim_start())).collect()
        }
        Value::String(text) if text.parse::<u32>().is_err() => format!(" {text}"),
        other => format!(" {other}"),
    }
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---{}\n", yaml(object, ""))).collect()
}

fn dump(objects: &[Value]) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects}))
}

fn grants() -> String {
    let grant = |index| {
        format!(
            "[[grant]]\nname = 'team-{index}'\nmatch.namespace = 'team-{index}'\n\
             capabilities = ['NET_ADMIN']\n"
        )
    };
    (0..NAMESPACES).map(grant).collect()
}

pub fn run(_: &Node) {
    write("/srv/policy.toml", grants());
    let objects = Vec::from_iter((0..WORKLOADS).map(deployment));
    let parser = std::env::current_exe().unwrap().with_file_name("parse-yaml");
    let check = |file| format!("{BIN}/mountwarden check --policy /srv/policy.toml --json {file}");
    for (form, text) in [("YAML", documents as fn(&[Value]) -> String), ("a JSON list", dump)] {
        write("/srv/all", text(&objects));
        write("/srv/tenth", text(&objects[..WORKLOADS / 10]));
        assert_eq!(sh(&format!("{} | wc -l", check("/srv/all"))), WORKLOADS.to_string());
        let mut parse = Call::new("parse-yaml /srv/all");
        parse.words[0] = parser.display().to_string();
        let times = time_calls(5, [&Call::new(&check("/srv/all")), &parse]);
        beside(
            &format!("check, 10,000 in {form}, beside parsing"),
            times,
            "ms",
            Target::AtMost(3.0),
        );
        let peaks = ["/srv/all", "/srv/tenth"].map(|file| {
            let kibibytes =
                sh(&format!("/usr/bin/time --format=%M {} 2>&1 >/dev/null", check(file)));
            kibibytes.parse::<f64>().unwrap() / 1024.0
        });
        beside("  its peak memory, beside 1,000", peaks, "MiB", Target::AtMost(10.0));
    }
}

/// Ten times the input beside the usual.
pub fn growth(_: &Node) {
    let pod = |index: usize, paths: usize| {
        let names = (0..paths).map(|it| format!("v{it}"));
        let mounts = names.clone().map(|it| json!({"name": it, "mountPath": format!("/mnt/{it}")}));
        let volumes =
            names.map(|it| json!({"name": it, "hostPath": {"path": format!("/srv/{it}")}}));
        let context = json!({"capabilities": {"add": ["NET_ADMIN"]}});
        let app = json!({"name": "app", "image": "a", "securityContext": context, "volumeMounts": Value::from_iter(mounts)});
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": format!("pod{index}x"), "namespace": "shop"},
            "spec": {"containers": [app], "volumes": Value::from_iter(volumes)},
        })
    };
    let grant = |index| {
        format!(
            "[[grant]]\nname = 'g{index}'\nmatch = {{ namespace = 'shop', pod = 'pod{index}x' }}\n\
             capabilities = ['NET_ADMIN']\n"
        )
    };
    // Pods, host paths in each, and grants.
    type Sizes = fn(usize) -> [usize; 3];
    for (what, command, sizes) in [
        ("suggest, 10,000 pods in one namespace", "policy suggest", (|n| [n, 0, 0]) as Sizes),
        ("suggest, 4,000 host paths in one pod", "policy suggest", |n| [1, n * 2 / 5, 0]),
        ("check, 10,000 pods and as many grants", "check", |n| [n, 0, n]),
    ] {
        let calls = [10_000, 1_000].map(|size| {
            let ([pods, paths, grants], stem) = (sizes(size), format!("/srv/{size}"));
            let objects = Vec::from_iter((0..pods).map(|index| pod(index, paths)));
            write(format!("{stem}.yaml"), documents(&objects));
            write(format!("{stem}.toml"), String::from_iter((0..grants).map(grant)));
            Call::new(&format!("{BIN}/mountwarden {command} --policy {stem}.toml {stem}.yaml"))
        });
        beside(
            &format!("{what}, beside a tenth"),
            time_calls(5, calls.each_ref()),
            "ms",
            Target::AtMost(12.0),
        );
    }
}

/// The kubectl plugin on an API server that has the same workloads, each with a pod.
pub fn of_cluster(node: &Node) {
    let (Some(helm), Some(manual), Some(_control_plane)) =
        (Helm::find(node), Manual::open("helm"), ControlPlane::start(node))
    else {
        return;
    };
    let values = json!({"mode": "enforce", "policy": {"teams": grants()}});
    helm.on_chart(&["install", "--create-namespace", "mountwarden"], &values).unwrap();
    (0..NAMESPACES).for_each(|index| add_namespace(&format!("team-{index}"), json!({})));
    let requests = (0..WORKLOADS).map(deployment).flat_map(|object| {
        let (name, mut pod) = (text(&object["metadata"]["name"]), object["spec"]["template"].clone());
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["name"] = json!(format!("{name}-abc-x7k2p"));
        pod["metadata"]["labels"]["pod-template-hash"] = json!("abc");
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-abc"), "uid": "1", "controller": true,
        }]);
        [&object, &pod].map(|it| Request::create(text(&object["metadata"]["namespace"]), it))
    });
    for batch in Vec::from_iter(requests).chunks(500) {
        assert!(send_all(batch).iter().all(|answer| answer.code == 201));
    }
    // A peak is that of the largest process, which may be a kubectl that the plugin has run.
    let measure = |command: &str| {
        manual.sh(&format!("/usr/bin/time --format='%e %M' --output=taken {command} >output"));
        let taken = manual.sh("cat taken");
        let (seconds, kibibytes) = taken.split_once(' ').unwrap();
        (seconds.parse::<f64>().unwrap(), kibibytes.parse::<f64>().unwrap() / 1024.0)
    };
    let dump = measure("kubectl get deployments,pods -A -o json");
    manual.sh("kubectl mountwarden policy candidate");
    for (words, lines) in [
        ("check --json", 2 * WORKLOADS + 1),
        ("check --policy candidate", 2),
        ("suggest", 1),
        ("grants --json", NAMESPACES + 1),
    ] {
        let (seconds, peak) = measure(&format!("kubectl mountwarden {words}"));
        assert_eq!(manual.sh("wc -l <output"), lines.to_string());
        beside(&format!("{words}, beside kubectl get"), [seconds, dump.0], "s", Target::None);
        alone("  its peak memory", peak, "MiB", Target::AtMost(256.0));
    }
    alone("kubectl get's peak memory", dump.1, "MiB", Target::None);
}
