//! What a release stored opens in every later one. The files in `released/` never change.

use mountwarden_integration::node::{BIN, checkout};
use mountwarden_integration::*;
use serde_json::{Value, json};

fn released(name: &str) -> String {
    read(checkout().join("integration/released").join(name))
}

#[test]
fn a_last_valid_policy_of_format_1_holds_while_the_files_are_wrong() {
    on_node(|node| {
        let mut app = Bundle::new(node, Way::ShimRunc);
        node.set_policy("oops");
        assert_contains(
            &app.add_capability("CAP_NET_ADMIN").run("true").unwrap_err(),
            &["[capabilities]"],
        );
        write("/var/lib/mountwarden/last-valid-policy", released("last-valid-policy-1"));
        app.run("true").unwrap();
    });
}

#[test]
fn a_container_with_a_record_of_format_1_is_cleaned_up_after() {
    on_node(|node| {
        node.copy_programs();
        let record: Value = serde_json::from_str(&released("record-1.json")).unwrap();
        let text = |pointer| record.pointer(pointer).unwrap().as_str().unwrap();
        let (pod, container) = (text("/key/pod"), text("/key/container"));
        write(format!("/run/mountwarden/pods/{pod}/{container}"), record.to_string());
        write(format!("{}/work/file", text("/work_dirs/0")), "");
        let state = json!({"id": text("/id"), "bundle": "/run/b"});
        sh(&format!("echo '{state}' | {BIN}/mountwarden-hook poststop"));
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn an_install_that_was_recorded_in_format_1_is_taken_back() {
    on_node(|node| {
        let ledger: Value = serde_json::from_str(&released("installed-1.json")).unwrap();
        let change = &ledger["engines"]["containerd"]["wiring"]["changes"][0];
        let config = format!("/srv{}", change["path"].as_str().unwrap());
        write(&config, change["after"].as_str().unwrap());
        write("/srv/var/lib/mountwarden/installed.json", ledger.to_string());
        node.mountwarden(&["uninstall", "--root", "/srv"]).outcome().unwrap();
        assert_eq!(read(config), change["before"]);
    });
}

/// As commit ece408a leaves a volume: an empty mark on its root, whiteouts, and an opaque directory.
#[test]
fn a_volume_that_a_release_has_overlaid_shows_the_same_files_across_restarts() {
    on_node(|node| {
        for (way, sub_path, has_reader) in
            [(Way::ShimRunc, "", false), (Way::HookCrun, "sub", false), (Way::ShimCrun, "", true)]
        {
            let mut app = Bundle::new(node, way);
            let (mut reader, volume) = (app.sibling(node, Way::Bare), app.empty_dir("app"));
            let source =
                if sub_path.is_empty() { volume.clone() } else { app.sub_path(&volume, sub_path) };
            sh(&format!(
                "mkdir -p {0}/app/db; cd {0}/app; touch kept gone db/old
                 cd {source}; mknod gone c 0 0; mkdir db; touch db/new",
                app.rootfs()
            ));
            let set = |path: &str, name, value: &[u8]| {
                rustix::fs::setxattr(path, name, value, rustix::fs::XattrFlags::empty()).unwrap()
            };
            set(&format!("{source}/db"), "trusted.overlay.opaque", b"y");
            set(&volume, "trusted.mountwarden.union", b"");
            set(&volume, "trusted.mountwarden.overlay", b"");
            if has_reader {
                reader.bind(mount(&volume, "/mnt").read_only()).start("sleep 600").unwrap();
            }
            app.annotate("mountwarden/union-paths", "/app").bind(mount(&source, "/app"));
            for _ in 0..2 {
                assert_eq!(app.run("cd /app; find * | sort | xargs").unwrap(), "db db/new kept");
            }
            assert_eq!(std::path::Path::new(&source).join("kept").exists(), has_reader);
        }
    });
}

#[test]
fn the_record_of_a_container_that_a_release_started_with_no_hook_goes_with_no_poststop() {
    on_node(|node| {
        let mut record: Value = serde_json::from_str(&released("record-1.json")).unwrap();
        let started = sh("cut -d ' ' -f 22 /proc/1/stat").parse::<u64>().unwrap();
        record["process"] = json!({"pid": 1, "started": started});
        record["launch"] = json!({"state_dirs": ["/run/runc/a"], "rootfs": "/run/b/rootfs"});
        record["binds"][0]["content"] = json!({"csi": {"root": "/a", "sub_path": null}});
        let [pod, container] = ["pod", "container"].map(|it| record["key"][it].as_str().unwrap());
        write(format!("/run/mountwarden/pods/{pod}/{container}"), record.to_string());
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        eventually("the record is gone", || !node.has_records());
        assert_eq!(journal.messages(""), [""; 0]);
    });
}
