//! `check` on many workloads, beside a program that only parses them.

use mountwarden_integration::node::BIN;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::measure::{Call, Target, beside, time_calls};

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

pub fn run(_: &Node) {
    let grant = |index| {
        format!(
            "[[grant]]\nname = 'team-{index}'\nmatch.namespace = 'team-{index}'\n\
             capabilities = ['NET_ADMIN']\n"
        )
    };
    write("/srv/policy.toml", String::from_iter((0..NAMESPACES).map(grant)));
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
