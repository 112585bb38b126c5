//! The chart, with the DaemonSet controller rolling its pod and systemd restarting the engine.

use mountwarden_integration::cluster::helm::wait_for_status;
use mountwarden_integration::cluster::worker::released;
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

use crate::chart::{Chart, kubectl};
use crate::shop::Shop;

fn in_pod(args: &[&str]) -> String {
    let exec = ["exec", "daemonset/mountwarden", "-c", "agent", "--", "mountwarden"];
    kubectl(&[&exec, args].concat()).unwrap()
}

#[test]
fn the_chart_observes_and_then_enforces_what_it_suggested() {
    alone_on_bare_worker(|worker| {
        let tree = checkout();
        let chart = Chart::build(worker, &tree, &built_programs(), "new");
        chart.roll_out(json!({"mode": "observe"}));
        let namespace = Namespace::new(worker, "chart");
        namespace.apply("rollout");
        let pod = namespace.pod("meshed");
        pod.wait_until_ready();
        assert_eq!(namespace.pod_labelled("job-name=inventory").final_phase(), "Succeeded");
        assert_eq!(pod.container("app").sh("ls /var/log"), "", "observing changes nothing");

        let grants = in_pod(&["policy", "suggest", "--all"]);
        chart.roll_out(json!({"mode": "enforce", "policy": {"apps": grants}}));
        wait_for_status(WORKER_NAME, "it enforces", |it| it["mode"] == "enforce");
        namespace.kubectl(&["delete", "jobs,pods", "--all"]).unwrap();
        namespace.apply("rollout");
        namespace.apply("privileged");
        pod.wait_until_ready();
        assert_eq!(namespace.pod_labelled("job-name=inventory").final_phase(), "Succeeded");
        assert_contains(&pod.container("app").sh("ls /var/log"), &["nginx"]);
        namespace.pod("privileged").warning("mountwarden refused");
    });
}

#[test]
fn pods_go_on_through_an_upgrade_from_the_released_chart_and_through_removal() {
    alone_on_bare_worker(|worker| {
        let config = worker.engine().config();
        let (old_tree, new_tree) = (released("efb38ec"), checkout());
        let old = Chart::build(worker, &old_tree, &old_tree.join("dist/bin"), "released");
        let new = Chart::build(worker, &new_tree, &built_programs(), "new");
        old.roll_out(json!({"mode": "enforce"}));
        let shop = Shop::open(worker);
        let containers = shop.running_containers();

        new.upgrade();
        wait_for_status(WORKER_NAME, "it is guarded", |it| {
            it["guarded"] == true && it["mode"] == "enforce"
        });
        shop.take_order("after-the-upgrade");
        assert!(shop.is_refused_privilege());
        assert_eq!(shop.running_containers(), containers);
        shop.restart_containers();
        shop.take_order("in-new-containers");
        in_pod(&["doctor"]);

        let containers = shop.running_containers();
        new.roll_out(json!({"uninstall": true}));
        assert_eq!(worker.engine().config(), config);
        shop.take_order("after-the-removal");
        assert!(!shop.is_refused_privilege());
        assert_eq!(shop.running_containers(), containers);
    });
}
