//! What only a new crun does: move an interface, and change a running container's mounts.

use mountwarden_integration::node::tool;
use mountwarden_integration::*;
use serde_json::{Value, json};

fn with_new_crun(node: &Node) -> Option<Bundle> {
    write("/etc/mountwarden/node.toml", format!("handlers.crun = {:?}", tool("crun")?));
    Some(Bundle::new(node, Way::ShimCrun))
}

#[test]
fn an_interface_moves_only_with_a_grant_or_a_cdi_spec() {
    on_node(|node| {
        let Some(mut app) = with_new_crun(node) else { return };
        let mut take = |name: &str| {
            sh(&format!("ip link add {name} type veth peer name {name}-peer"));
            app.spec["linux"]["netDevices"] = json!({name: {"name": "fast"}});
            app.run("ls /sys/class/net")
        };
        assert_contains(&take("one").unwrap_err(), &["[devices]", "/sys/class/net/one"]);
        sh("ip link show one");

        node.grant("devices = '/sys/class/net/two'");
        assert_contains(&take("two").unwrap(), &["fast"]);

        let edits = json!({"netDevices": [{"hostInterfaceName": "three", "name": "fast"}]});
        let devices = json!([{"name": "0", "containerEdits": edits}]);
        let cdi = json!({"cdiVersion": "1.1.0", "kind": "example.com/net", "devices": devices});
        write("/run/cdi/net.json", cdi.to_string());
        assert_contains(&take("three").unwrap(), &["fast"]);
    });
}

#[test]
fn a_change_of_a_running_containers_mounts_is_judged_on_what_it_adds() {
    on_node(|node| {
        let Some(mut app) = with_new_crun(node) else { return };
        write("/srv/granted/file", "granted");
        node.grant("capabilities = 'NET_ADMIN'");
        app.add_capability("CAP_NET_ADMIN").start("sleep 600").unwrap();
        node.grant("host_paths = '/srv/granted'");
        let change = |action: &str, mount: Value| {
            write("/srv/mounts.json", json!([mount]).to_string());
            app.runtime(&["mounts", action, &app.id, "/srv/mounts.json"])
        };
        let mount = |kind: &str, source: &str, options: &[&str]| json!({"destination": "/mnt", "type": kind, "source": source, "options": options});
        for (action, mount, reason) in [
            ("add", mount("bind", "/etc", &["rbind", "ro"]), "\"/etc\" read-only"),
            ("add", mount("bind", "/srv/granted", &["rbind"]), "\"/srv/granted\" writable"),
            ("add", mount("proc", "proc", &["ro"]), "\"/proc\" read-only"),
            ("add", mount("devtmpfs", "dev", &["ro"]), "devtmpfs"),
            ("remove", json!({"destination": "/proc/sys"}), "[unmasked-proc]"),
        ] {
            let before = app.sh("cat /proc/mounts");
            assert_contains(&change(action, mount).unwrap_err(), &["tenant/web", reason]);
            assert_eq!(app.sh("cat /proc/mounts"), before);
        }
        let granted = mount("bind", "/srv/granted", &["rbind", "ro"]);
        for (action, mounts) in [("add", 1), ("remove", 0)] {
            match change(action, granted.clone()) {
                Ok(_) => assert_eq!(app.mounts_at("/mnt").len(), mounts),
                // conda-forge builds crun without the calls for this. It was reached all the same.
                Err(error) => assert_contains(&error, &[": Function not implemented"]),
            }
        }
        app.delete();
    });
}
