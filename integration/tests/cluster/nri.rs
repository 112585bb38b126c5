//! The NRI plugin, on a guest whose engine has NRI on by default.

use mountwarden_integration::cluster::worker::OTHER_PREFIX;
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

use crate::chart::Chart;
use crate::shop::Shop;

fn wait_for_plugin(worker: &Worker) {
    let connected =
        format!("{OTHER_PREFIX}/bin/mountwarden metrics | grep -x 'mountwarden_nri_connected 1'");
    wait_until("the plugin is connected", || worker.try_sh(&connected).is_ok());
}

#[test]
fn the_chart_guards_through_nri_with_no_restart_until_it_is_told_to_uninstall() {
    alone_on_bare_worker(|worker| {
        if worker.sh("test -S /run/nri/nri.sock || echo off") == "off" {
            return not_on_this_guest("its engine has NRI off");
        }
        let engine = worker.engine();
        let untouched = (engine.config(), engine.pid());
        let old = Namespace::new(worker, "old");
        old.create_pod(&old.patched("idle", &json!({"spec": {"hostPID": true}})))
            .wait_until_ready();

        let tree = checkout();
        let chart = Chart::build(worker, &tree, &built_programs(), "new");
        let mut values = json!({"nri": {"enabled": true}, "prefix": OTHER_PREFIX});
        (values["mode"], values["force"]) = (json!("enforce"), json!(true));
        chart.roll_out(values.clone());
        assert_eq!((engine.config(), engine.pid()), untouched);
        wait_until("the older pod is in the journal", || {
            let of_pod =
                format!("MOUNTWARDEN_NAMESPACE={} MOUNTWARDEN_RULE=host-namespaces", old.name);
            !worker.journal(&of_pod).is_empty()
        });

        // Its next container is refused, and its status says why.
        let pod = old.pod("idle");
        let app = pod.container("app");
        engine.kill(&app.running(), "KILL");
        let waiting = wait_for("the refusal", || {
            Some(app.status()["state"]["waiting"].clone())
                .filter(|it| it["reason"] == "CreateContainerError")
        });
        assert_contains(&waiting.to_string(), &["mountwarden refused", "[host-namespaces]"]);

        let shop = Shop::open(worker);
        worker.sh(&format!("systemctl restart {}", engine.unit()));
        wait_for_plugin(worker);
        let doctor = worker.sh(&format!("{OTHER_PREFIX}/bin/mountwarden doctor"));
        let name = if engine == Engine::CriO { "cri-o" } else { "containerd" };
        assert_contains(&doctor, &[&format!("through {name}, refused"), "it fails open"]);
        drop(old);
        shop.take_order("after-the-restart");

        let containers = shop.running_containers();
        values["uninstall"] = json!(true);
        chart.roll_out(values);
        shop.take_order("after-the-removal");
        assert!(!shop.is_refused_privilege());
        assert_eq!(shop.running_containers(), containers);
    });
}
