//! For the guest `linux-5.10` alone.

use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

use crate::chart::{Chart, kubectl};

const REASON: [&str; 3] = ["Linux 5.10", "lacks mount_setattr", "5.14 or later"];

#[test]
fn the_package_and_the_chart_refuse_to_install_say_why_and_leave_pods_running() {
    alone_on_bare_worker(|worker| {
        let ours = "find /etc /opt -ipath '*/mountwarden/*' -type f";
        let files = || (worker.engine().config(), worker.sh(ours));
        let before = files();

        worker.install_package();
        assert_contains(&worker.try_sh("mountwarden install").unwrap_err(), &REASON);
        assert_eq!(files(), before);

        let tree = checkout();
        let chart = Chart::build(worker, &tree, &built_programs(), "new");
        chart.apply(json!({}));
        let message = "jsonpath={..lastState.terminated.message}";
        let message = wait_for("the chart's pod to fail", || {
            kubectl(&["get", "pods", "--output", message]).ok().filter(|text| !text.is_empty())
        });
        assert_contains(&message, &REASON);
        assert_eq!(files(), before);

        let namespace = Namespace::new(worker, "old-kernel");
        namespace.apply("idle");
        namespace.pod("idle").wait_until_ready();
    });
}
