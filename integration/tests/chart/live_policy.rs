//! A policy on its way from the cluster to a node, with the chart's pod running throughout.

use mountwarden_integration::cluster::helm::{set_teams_policy, wait_for_status};
use mountwarden_integration::cluster::manual::Manual;
use mountwarden_integration::cluster::{Api, ControlPlane};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{HOST, NAMESPACE, in_namespace, text};
use crate::daemon_pod::{NODE_NAME, Worker, on_worker, policy_files, privileged, tenant};

pub const PORT: u16 = 9753;

pub fn grant(name: &str) -> String {
    format!("[[grant]]\nname = '{name}'\nmatch = {{ namespace = '{name}' }}\nprivileged = true\n")
}

#[track_caller]
pub fn wait_for_metrics(lines: &[&str]) -> String {
    let mut page = String::new();
    eventually(&format!("the metrics have {lines:?}"), || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        page = try_sh(&format!("curl -fsS --noproxy '*' http://{HOST}:{PORT}/metrics"))
            .unwrap_or_default();
        lines.iter().all(|line| page.contains(&format!("\nmountwarden_{line}")))
    });
    page
}

#[track_caller]
fn wait_for_files(files: &str) {
    eventually(&format!("the node has {files}"), || policy_files() == files);
}

#[track_caller]
fn wait_for_hold(reason: &str) -> Value {
    wait_for_status(NODE_NAME, reason, |it| {
        it["holding"] == true && text(&it["reason"]).contains(reason)
    })
}

fn enforcing(policy: Value) -> Value {
    json!({"mode": "enforce", "metrics": {"port": PORT}, "policy": policy})
}

/// Leaves the node's policy as it found it.
fn one_teams_mistake_holds_nobody_else_back(worker: &Worker) {
    let vpn = |namespace: &str| grant(namespace).replacen(namespace, "vpn", 1);
    let has = |team: &str| policy_files().contains(&format!("chart-{team}@"));
    let desk = Manual::open("helm").unwrap();
    let is_told = |cause: &str| {
        eventually("the owner is told", || desk.run("fleet", "describe configmap").contains(cause));
    };
    ["mesh", "red"].iter().for_each(|team| set_teams_policy(team, &vpn(team)));
    eventually("both teams have their grants", || has("mesh") && has("red"));
    assert!(worker.admits_privileged_in("red"));
    let proxy =
        worker.engine.pod(Pod { privileged: true, namespace: "mesh", name: "proxy", ..tenant() });
    proxy.start(&privileged());

    set_teams_policy("mesh", "[defaults]\nmode = 'audit'");
    Api.as_admin("DELETE", &in_namespace("configmaps/red"), None);
    eventually("red's grant is revoked", || !has("red"));
    assert!(worker.admits_privileged_in("mesh") && !worker.admits_privileged_in("red"));
    wait_for_hold("for the ConfigMap mesh, it is invalid");
    is_told("conflicts with");

    set_teams_policy("mesh", &vpn("mseh"));
    is_told("it would newly refuse mesh/proxy");
    set_teams_policy("red", &vpn("red"));
    eventually("red's grant is back", || has("red"));
    assert!(worker.admits_privileged_in("mesh"));

    proxy.delete();
    desk.sh("kubectl -n mountwarden delete configmap mesh red");
    eventually("both are gone", || !has("mesh") && !has("red"));
}

#[test]
fn a_change_reaches_the_node_whole_unless_it_is_invalid_or_would_newly_refuse_what_runs() {
    on_worker(|worker| {
        worker.cluster.add_node(NODE_NAME, &[]);
        write("/etc/mountwarden/policy.d/local.toml", "# The node's own.\n");
        let auditing = json!({"metrics": {"port": PORT}});
        let (pod, template) = (worker.roll_out(auditing.clone()), worker.deploy(auditing));
        assert_contains(&pod.init_log, &["3. set the chart's value mode=enforce"]);
        let change = |values| assert_eq!(worker.deploy(values), template, "the pods would roll");
        let first = wait_for_status(NODE_NAME, "it is guarded", |it| it["guarded"] == true);
        assert_eq!(
            (text(&first["mode"]), text(&first["release"])),
            ("audit", env!("CARGO_PKG_VERSION"))
        );
        assert_contains(
            &pod.mountwarden(&["doctor"]).unwrap(),
            &["set the chart's value mode=enforce"],
        );

        let db = worker.engine.pod(Pod { privileged: true, name: "db", ..tenant() });
        db.start(&privileged().named("prepare").running("true")).wait();
        change(enforcing(json!({"other": grant("other")})));
        let held = wait_for_hold("it would newly refuse tenant/db/prepare (privileged)");
        assert_eq!((&held["policy"], &held["mode"]), (&first["policy"], &first["mode"]));
        assert_eq!(policy_files(), "chart.toml local.toml");
        wait_for_metrics(&["policy_held{reason=\"refuses\"} 1", "policy_stale 1"]);
        assert_contains(&pod.mountwarden(&["doctor"]).unwrap(), &["held back", "force=true"]);
        assert_eq!((&held["trial"], &held["refusing"]), (&json!(false), &json!(0)));
        let table = Api.kubectl(&["-n", NAMESPACE, "get", "nodeguards"]).unwrap();
        assert_contains(&table, &["RELEASE", "HOLDING", text(&held["policy"]), "tenant/db"]);
        pod.wait_until_ready();

        set_teams_policy("db", &grant("tenant").replace("privileged", "priviliged"));
        wait_for_hold("chart-db@grants.toml:4: unknown key");
        wait_for_metrics(&[
            "policy_held{reason=\"invalid\"} 1",
            "policy_held{reason=\"refuses\"} 0",
        ]);
        set_teams_policy("db", &format!("{}expires = 2999-01-01", grant("tenant")));
        let taken = wait_for_status(NODE_NAME, "it enforces", |it| it["mode"] == "enforce");
        assert!(taken["holding"] == false && taken["policy"] != first["policy"]);
        assert_eq!(policy_files(), "chart-db@grants.toml chart-other.toml chart.toml local.toml");
        assert!(worker.admits_privileged() && !worker.admits_privileged_in("third"));
        let page = wait_for_metrics(&[
            "policy_stale 0",
            "grant_expires_in_seconds{grant=\"tenant\"} 30",
            "namespace_violations_total{verdict=\"deny\",namespace=\"third\"} 1",
        ]);
        write("/srv/page", page + "\n");
        sh("promtool check metrics </srv/page");

        // The engine forgets the container, as CRI-O does at a reboot, and the kubelet has its pod.
        Api.as_admin("DELETE", &in_namespace("configmaps/db"), None);
        wait_for_hold("tenant/db/prepare");
        pod.delete();
        db.stop();
        let pod =
            worker.roll_out(enforcing(json!({"other": grant("other"), "more": grant("more")})));
        eventually("it has been offered", || pod.container("kube").output().contains("policy"));
        assert_contains(&pod.container("kube").output(), &["holds", "tenant/db/prepare"]);
        assert!(worker.admits_privileged());
        sh(&format!("rm -r {}", db.dir));
        wait_for_files("chart-more.toml chart-other.toml chart.toml local.toml");

        // A container whose grant has expired is refused already, and holds nothing back.
        let other = worker.engine.pod(Pod { privileged: true, namespace: "other", ..tenant() });
        other.start(&privileged());
        let expired = format!("{}expires = 2001-01-01", grant("other"));
        let mut values = enforcing(json!({"other": expired}));
        values["force"] = json!(true);
        change(values);
        wait_for_files("chart-other.toml chart.toml local.toml");
        let last = format!("{}expires = {}", grant("last"), sh("date -d '2 days' +%F"));
        change(enforcing(json!({"other": expired, "last": last})));
        wait_for_files("chart-last.toml chart-other.toml chart.toml local.toml");
        let findings = pod.mountwarden(&["doctor"]).unwrap();
        assert!(
            findings.contains("grant \"last\" expires at")
                && !findings.contains("\"other\" expires")
        );

        one_teams_mistake_holds_nobody_else_back(worker);

        worker.cluster.add_node("x", &[]);
        for (nodes, mode, files) in
            [("no*", "audit", "chart-new.toml"), ("x", "enforce", "chart-last.toml")]
        {
            let mut values = enforcing(json!({"last": grant("last")}));
            values["force"] = json!(true);
            values["trial"] = json!({"nodes": ["x", nodes], "mode": "audit", "policy": {"last": "", "new": grant("new")}});
            change(values);
            wait_for_files(&format!("{files} chart.toml local.toml"));
            wait_for_status(NODE_NAME, mode, |it| {
                it["mode"] == mode && it["trial"] == (nodes != "x")
            });
        }

        worker.cluster.remove_release();
        pod.delete();
        assert_eq!(policy_files(), "chart-last.toml chart.toml local.toml");
    });
}

#[test]
fn wherever_a_change_is_cut_short_the_node_has_all_of_the_old_policy_or_all_of_the_new() {
    on_node(|node| {
        node.copy_programs();
        let offer = |names: &[&str]| {
            let files = names.iter().map(|name| (format!("chart-{name}.toml"), json!(grant(name))));
            let files = serde_json::Map::from_iter(files);
            json!({"files": files, "force": true, "lacks_teams": false}).to_string()
        };
        write("/srv/old", offer(&["a", "b"]));
        write("/srv/new", offer(&["c", "d"]));
        let cli = format!("{}/mountwarden", node::BIN);
        let hash = || sh(&format!("{cli} metrics | grep ^mountwarden_policy_info"));
        let [new, old] = ["new", "old"].map(|file| {
            sh(&format!("{cli} chart offer </srv/{file}"));
            hash()
        });
        assert_ne!(old, new);

        let mut cuts = 0;
        for calls in ["?rename,?renameat,renameat2", "?unlink,unlinkat"] {
            let cut = |number: &u32| {
                format!(
                    "strace -o /dev/null -e 'inject={calls}:signal=KILL:when={number}' {cli} chart offer </srv/new"
                )
            };
            for _ in (1..).take_while(|number| try_sh(&cut(number)).is_err()) {
                let (in_force, files) = (hash(), "ls /etc/mountwarden/policy.d | xargs");
                sh(&format!("echo '{{}}' | {cli} chart prepare; {cli} policy lint"));
                let whole = [
                    (old.clone(), "chart-a.toml chart-b.toml".into()),
                    (new.clone(), "chart-c.toml chart-d.toml".into()),
                ];
                assert!(whole.contains(&(in_force, sh(files))), "{}", sh(files));
                sh(&format!("{cli} chart offer </srv/old; {cli} metrics"));
                cuts += 1;
            }
            assert_eq!(hash(), new);
            sh(&format!("{cli} chart offer </srv/old"));
            assert_eq!(hash(), old);
        }
        assert!(cuts >= 6, "{cuts}");

        // As at each boot of Container-Optimized OS.
        sh(&format!("rm -r /etc/mountwarden; echo '{{}}' | {cli} chart prepare"));
        assert_eq!(hash(), old);
    });
}

#[test]
fn the_kubelets_copy_brings_the_policy_to_a_pod_that_is_cut_off_or_has_no_token() {
    on_worker(|worker| {
        worker.cluster.add_node(NODE_NAME, &[]);
        set_teams_policy("team", &grant("team"));
        let mut pod = worker.roll_out(enforcing(json!({})));
        assert_eq!(policy_files(), "chart-team@grants.toml chart.toml");
        worker.deploy(enforcing(json!({"a": grant("a")})));
        wait_for_files("chart-a.toml chart-team@grants.toml chart.toml");

        // The kubelet's copy is older, and takes nothing back.
        ControlPlane::without_api_server(|| {
            wait_for_metrics(&["api_up 0"]);
            assert!(worker.admits_privileged_in("a"));
            pod.wait_until_ready();
        });
        set_teams_policy("back", &grant("back"));
        wait_for_files("chart-a.toml chart-back@grants.toml chart-team@grants.toml chart.toml");

        assert_eq!(pod.terminate("kube"), 0);
        worker.deploy(enforcing(json!({"b": grant("b")})));
        pod.fill_volumes(&worker.cluster);
        ControlPlane::without_api_server(|| {
            pod.restart("kube");
            wait_for_files("chart-b.toml chart-back@grants.toml chart-team@grants.toml chart.toml");
        });
        pod.delete();

        let mut values = enforcing(json!({}));
        values["apiAccess"] = json!(false);
        let pod = worker.roll_out(values.clone());
        wait_for_files("chart.toml");
        assert_eq!(sh("ls /var/lib/mountwarden | grep -c cluster || true"), "0");
        values["policy"]["c"] = json!(grant("c"));
        worker.deploy(values);
        pod.fill_volumes(&worker.cluster);
        wait_for_files("chart-c.toml chart.toml");
        pod.wait_until_ready();
    });
}
