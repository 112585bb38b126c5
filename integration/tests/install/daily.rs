use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::checkout;
use mountwarden_integration::*;
use serde_json::Value;

use crate::admin::*;

/// The checks with this status, each once.
fn checks(status: &str) -> String {
    let report = try_mountwarden("doctor --json");
    let findings: Vec<Value> =
        report.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(findings.iter().all(|it| (it["status"] == "ok") == it["fix"].is_null()));
    assert_eq!(report.code, Some(findings.iter().any(|it| it["status"] == "fail").into()));
    let with_status = findings.iter().filter(|finding| finding["status"] == status);
    let mut names = Vec::from_iter(with_status.map(|finding| finding["check"].as_str().unwrap()));
    names.dedup();
    names.join(" ")
}

#[test]
fn doctor_finds_each_fault_and_its_fix_cures_it() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let original = read(CONFIG);
        // On a real node, the kubelet has pulled the sandbox's image.
        engine.admits(pod("first"), &Container::default()).unwrap();
        assert_eq!(checks("fail"), "registration");
        install("");
        assert_contains(&checks("warn"), &["refusal", "policy", "agent", "journal"]);
        let _daemons = (Journal::start(node), node.start_agent());
        enforce();
        assert_eq!(checks("ok"), "kernel engine registration refusal policy agent journal");
        assert_eq!(sh("ctr -n k8s.io containers ls -q"), "");

        node.set_policy("[defaults]\nmod = 'audit'\n");
        assert_eq!(checks("fail"), "policy");
        node.set_policy("version = 1");

        write(CONFIG, original + "# Written by another tool.\n");
        assert_eq!(checks("fail"), "registration");
        restart_containerd();
        assert_eq!(checks("fail"), "registration refusal");
        assert_eq!(sh("ctr -n k8s.io containers ls -q"), "");
        assert_contains(
            &mountwarden("metrics"),
            &[&format!("kind=\"registration\",name=\"{CONFIG}\"}} 1")],
        );
        mountwarden("install --engine containerd");
        assert_eq!(checks("fail"), "");
        assert_contains(&read(CONFIG), &["another tool"]);

        sh("rm /opt/mountwarden/bin/mountwarden-hook");
        assert_eq!(checks("fail"), "registration");
        mountwarden("install --engine containerd");
        sh("kill $(cat /run/node/containerd.pid)");
        eventually("doctor misses the engine", || checks("fail") == "engine");
    });
}

fn has_promtool() -> bool {
    try_sh("command -v promtool").inspect_err(|_| node::skip("promtool is missing")).is_ok()
}

#[test]
fn metrics_count_what_happened_and_keep_a_tenants_text_as_text() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let _old = engine.pod(Pod { host_network: true, ..pod("old\"} 1\nforged{a=\"") });
        node.set_policy("version = 1");
        install("--force");
        engine.admits(pod("router"), &with_net_admin()).unwrap_err();
        let web = engine.pod(pod("web").annotated("mountwarden/union", "overlay"));
        web.start(&Container::default().with(mount(&web.empty_dir("logs"), "/var/log")));
        node.set_policy("oops");

        mountwarden("metrics --output /srv/textfiles/mountwarden.prom");
        let page = read("/srv/textfiles/mountwarden.prom");
        assert_contains(
            &page,
            &[
                "mountwarden_violations_total{verdict=\"deny\",rule=\"capabilities\"} 1\n",
                "mountwarden_violations_total{verdict=\"deny\",rule=\"privileged\"} 0\n",
                "mountwarden_unions_total{kind=\"overlay\"} 1\n",
                "mountwarden_overlays 1\n",
                "mountwarden_policy_stale 1\n",
                "mountwarden_unguarded{engine=\"containerd\",kind=\"pod\"} 1\n",
                "mountwarden_unguarded{engine=\"containerd\",kind=\"registration\"} 0\n",
            ],
        );
        assert!(!page.contains("\nforged"), "{page}");

        let alerts = checkout().join("config/prometheus/alerts.yml");
        let names = sh(&format!("grep -o 'mountwarden_[a-z_]*' '{}'", alerts.display()));
        // Only the chart's pod has that one.
        for name in names.lines().filter(|name| *name != "mountwarden_api_up") {
            assert_contains(&page, &[&format!("# TYPE {name} ")]);
        }
        if has_promtool() {
            sh("promtool check metrics </srv/textfiles/mountwarden.prom");
        }
    });
}

#[test]
fn the_example_alerts_fire_on_each_fault_and_not_on_a_well_node() {
    if has_promtool() {
        let dir = checkout().join("config/prometheus");
        sh(&format!(
            "cd '{}'; promtool check rules alerts.yml; promtool test rules alerts-test.yml",
            dir.display()
        ));
    }
}

#[test]
fn systemd_accepts_the_units() {
    on_node(|node| {
        node.copy_programs();
        let units = checkout().join("config/systemd");
        assert_eq!(
            sh(&format!("systemd-analyze verify --man=no '{}'/* 2>&1", units.display())),
            ""
        );
    });
}
