//! `kubectl mountwarden`, on an API server with no controllers.

use mountwarden_integration::cluster::Api;
use mountwarden_integration::cluster::admission::{Request, add_namespace, send_all};
use mountwarden_integration::cluster::helm::set_teams_policy;
use mountwarden_integration::cluster::manual::{DESK, Manual};
use mountwarden_integration::shell::Finished;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{Cluster, in_namespace, items, text};

const POLICY: &str = "
[[grant]]
name = 'web'
match = { namespace = 'shop', pod = 'web-*' }
capabilities = ['NET_ADMIN', 'SYS_TIME']

[[grant]]
name = 'overlap'
match.namespace = 'shop'
capabilities = ['NET_ADMIN']
expires = 2999-01-01

[[grant]]
name = 'expired'
match.namespace = 'shop'
privileged = true
expires = 2001-01-01

[[grant]]
name = 'infra'
match.namespace_labels.tier = 'infra'
capabilities = ['SYS_ADMIN']
devices = ['/dev/kvm']
";

fn pod(name: &str, capability: &str) -> Value {
    let app = json!({"name": "app", "image": "a", "securityContext": {"capabilities": {"add": [capability]}}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "a"}}, "spec": {"containers": [app]}})
}

fn controller(kind: &str, name: &str, capability: &str) -> Value {
    let mut template = pod(name, capability);
    template.as_object_mut().unwrap().retain(|key, _| key == "metadata" || key == "spec");
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn owned(mut object: Value, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true});
    object["metadata"]["ownerReferences"] = json!([owner]);
    object
}

/// The pods of `shop` come after a whole page of others.
fn add_workloads() {
    add_namespace("mesh", json!({"tier": "infra"}));
    ["crowd", "shop"].into_iter().for_each(|name| add_namespace(name, json!({})));
    let mut all = Vec::from_iter(
        (0..500).map(|it| Request::create("crowd", &pod(&format!("p{it}"), "KILL"))),
    );
    let mut injected = owned(pod("web-abc-x7k2p", "NET_ADMIN"), "ReplicaSet", "web-abc");
    injected["metadata"]["labels"]["pod-template-hash"] = json!("abc");
    let sidecar = json!({"name": "proxy", "image": "a", "securityContext": {"capabilities": {"add": ["BPF"]}}});
    injected["spec"]["initContainers"] = json!([sidecar]);
    all.extend([
        Request::create("mesh", &controller("StatefulSet", "vpn", "SYS_ADMIN")),
        Request::create("shop", &controller("Deployment", "web", "NET_ADMIN")),
        Request::create(
            "shop",
            &owned(controller("ReplicaSet", "web-old", "SYS_BOOT"), "Deployment", "web"),
        ),
        Request::create("shop", &injected),
    ]);
    assert!(send_all(&all).iter().all(|answer| answer.code == 201));
}

struct Desk(Manual);

impl Desk {
    #[track_caller]
    fn run(&self, words: &str, code: i32) -> Finished {
        let ran = self.0.try_sh(&format!("kubectl mountwarden {words}"));
        assert_eq!(ran.code, Some(code), "{words}: {}{}", ran.stdout, ran.stderr);
        ran
    }

    #[track_caller]
    fn json(&self, words: &str, code: i32) -> Vec<Value> {
        let lines = self.run(&format!("{words} --json"), code).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn check_sees_every_page_and_agrees_with_the_command(desk: &Desk) {
    let all = desk.json("check", 1);
    assert_eq!(all.len(), 504, "with the chart's DaemonSet, and without the old revision");
    let [denied] = Vec::from_iter(all.iter().filter(|it| it["verdict"] != "allow"))[..] else {
        panic!()
    };
    assert_eq!(
        (text(&denied["owner"]), &denied["refused_by"]),
        ("Deployment/web", &json!(["node"]))
    );

    desk.run("policy out", 0);
    let dump = "kubectl -n shop get ns,deploy,pods -o json | mountwarden check --policy out --json - | tail -n 1";
    let of_command: Value = serde_json::from_str(&desk.0.try_sh(dump).stdout).unwrap();
    for (key, value) in of_command.as_object().unwrap() {
        let without_place = |value: &Value| {
            let mut value = value.clone();
            for entry in value.as_array_mut().into_iter().flatten() {
                (entry["file"], entry["line"]) = (Value::Null, Value::Null);
            }
            value
        };
        assert!(
            key == "spec" || key == "line" || without_place(value) == without_place(&denied[key]),
            "{key}"
        );
    }
    let report = desk.run("check", 1).stdout;
    assert_contains(
        &report,
        &["deny  Pod \"shop/web-abc-x7k2p\"", "503 allowed, 0 audited, 1 denied"],
    );
    assert!(!report.contains("crowd"), "{report}");
    assert_eq!(desk.json("check -n mesh", 0).len(), 1);
}

fn a_candidate_shows_only_what_it_newly_refuses(desk: &Desk) {
    assert_contains(&desk.run("check --policy out", 0).stdout, &["1 denied", "Newly refused: 0"]);
    write(format!("{DESK}/less.toml"), POLICY.replace("SYS_ADMIN", "SYS_NICE"));
    let newly = desk.json("check --policy less.toml", 1);
    assert_eq!(Vec::from_iter(newly.iter().map(|it| text(&it["name"]))), ["vpn"]);

    let team = |text| {
        let metadata = json!({"name": "team", "labels": {"mountwarden/policy": "true"}});
        json!({"kind": "ConfigMap", "metadata": metadata, "binaryData": {"a": text}}).to_string()
    };
    for (file, content, cause) in [
        ("wrong.toml", "grnt = 1".into(), "wrong.toml:1"),
        ("failed-render.yaml", String::new(), "it has no ConfigMap"),
        ("team.json", team("Z3JudCA9IDE="), "chart-team@a@.toml:1: unknown key"),
    ] {
        write(format!("{DESK}/{file}"), content);
        assert_contains(&desk.run(&format!("check --policy {file}"), 2).stderr, &[cause]);
    }
    assert_contains(&desk.run("check --chart-namespace shop", 2).stderr, &["--chart-namespace"]);
}

fn what_nobody_needs_can_go_together(desk: &Desk) {
    let grants = desk.json("grants", 0);
    let keys = grants.iter().flat_map(|grant| {
        items(&grant["keys"]).map(move |it| {
            format!(
                "{} {} {} {}",
                text(&grant["name"]),
                text(&it["allows"]),
                it["needed_by"],
                it["node_only"]
            )
        })
    });
    assert_eq!(
        Vec::from_iter(keys),
        [
            r#"expired privileged = true [] false"#,
            r#"infra capabilities = ["SYS_ADMIN"] ["StatefulSet mesh/vpn"] false"#,
            r#"infra devices = ["/dev/kvm"] [] true"#,
            r#"mountwarden-chart profile = "privileged" ["DaemonSet mountwarden/mountwarden"] false"#,
            r#"overlap capabilities = ["NET_ADMIN"] [] false"#,
            r#"web capabilities = ["NET_ADMIN"] ["Deployment shop/web"] false"#,
            r#"web capabilities = ["SYS_TIME"] [] false"#,
        ]
    );
    assert_contains(
        &desk.run("grants", 0).stdout,
        &["only a node can tell", "any part of: expired, overlap."],
    );
}

fn a_suggestion_is_enough_and_a_wrong_config_map_is_left_out(desk: &Desk) {
    set_teams_policy("shop", &desk.run("suggest", 0).stdout);
    set_teams_policy("wrong", "grnt = 1");
    assert_contains(&desk.run("check -n shop", 0).stderr, &["\"wrong\" is left out", "grnt"]);
    let written =
        || desk.0.sh("kubectl mountwarden policy out >&2; LC_ALL=C ls out/policy.d | xargs");
    write(format!("{DESK}/out/policy.d/own.toml"), "");
    assert_eq!(written(), "chart-apps.toml chart-shop@grants.toml chart.toml own.toml");
    Api.as_admin("DELETE", &in_namespace("configmaps/shop"), None);
    assert_eq!(written(), "chart-apps.toml chart.toml own.toml");
}

fn the_documented_rights_are_enough_and_a_missing_one_is_named(desk: &Desk) {
    let page = read(node::checkout().join("docs/kubectl-plugin.md"));
    let rows = page.split("## Rights").nth(1).unwrap().lines().filter(|it| it.starts_with("| `"));
    let cells = rows.map(|row| row.split(" | ").next().unwrap());
    let resources =
        Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))).join(",");
    let allow = |name: &str, resources: &str| {
        desk.0.sh(&format!(
            "kubectl create clusterrole {name} --verb=list --resource={resources}
             kubectl create clusterrolebinding {name} --clusterrole={name} --user=ann"
        ))
    };
    allow("most", &resources.replace("cronjobs,", ""));
    let refusal = desk.run("check --as ann", 2);
    assert_contains(
        &refusal.stderr,
        &["cannot list cronjobs.batch in the whole cluster", "User \"ann\""],
    );
    assert_eq!(refusal.stdout, "");
    allow("rest", "cronjobs");
    desk.run("check --as ann", 1);
}

#[test]
fn the_plugin_judges_the_whole_cluster_with_the_callers_rights() {
    on_node(|node| {
        let (Some(cluster), Some(manual)) = (Cluster::start(node), Manual::open("helm")) else {
            return;
        };
        cluster.deploy(&json!({"mode": "enforce", "policy": {"apps": POLICY}}));
        add_workloads();
        let desk = Desk(manual);
        check_sees_every_page_and_agrees_with_the_command(&desk);
        a_candidate_shows_only_what_it_newly_refuses(&desk);
        what_nobody_needs_can_go_together(&desk);
        a_suggestion_is_enough_and_a_wrong_config_map_is_left_out(&desk);
        the_documented_rights_are_enough_and_a_missing_one_is_named(&desk);
    });
}
