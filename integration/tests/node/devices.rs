//! `mountwarden/devices`. The device is FUSE's, which no runtime lets a container open by default.

use mountwarden_integration::*;
use serde_json::json;

const KEY: &str = "mountwarden/devices";
const LINK: &str = "/dev/serial/by-path/pci-0000:00:14.0";

/// A device for root alone, with a link such as udev makes.
fn plug_in() {
    sh(&format!(
        "mknod -m 600 /dev/radio c 10 229; mkdir -p $(dirname {LINK}); ln -s ../../radio {LINK}"
    ));
}

#[test]
fn a_non_root_user_opens_it_by_its_link_where_a_host_path_stays_shut() {
    on_node(|node| {
        let journal = Journal::start(node);
        plug_in();
        node.grant("host_paths = { path = '/dev/radio', write = true }");
        let mut model = Bundle::new(node, Way::ShimRunc);
        let shut = model.bind(mount("/dev/radio", "/dev/radio")).run(": <>/dev/radio").unwrap_err();
        assert_contains(&shut, &["Operation not permitted"]);

        for way in [Way::ShimRunc, Way::ShimCrun, Way::Both] {
            for is_mapped in [false, true] {
                let mut app = Bundle::new(node, way);
                if is_mapped {
                    app.in_user_namespace();
                }
                app.as_user(1001).annotate(KEY, &format!("app:{LINK}, other:/dev/radio"));
                node.grant("");
                assert_contains(&app.run("true").unwrap_err(), &["[devices]", LINK]);
                node.grant("mode = 'audit'");
                app.run(&format!("test ! -e {LINK}")).unwrap();
                node.grant("devices = '/dev/serial/by-path/*'");
                app.run(&format!(": <>{LINK}; test ! -e /dev/radio")).unwrap();
            }
        }
        assert_eq!(sh("stat -c '%a %u' /dev/radio"), "600 0");
        journal.expect(&["it has the device", LINK, "(10:229)"]);
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn what_cannot_be_given_refuses_the_container_with_its_cause() {
    on_node(|node| {
        plug_in();
        sh("mknod /dev/disk b 7 0; ln -s ../radio /dev/shm/planted");
        node.grant("devices = ['/dev/*', '/dev/*/*', '/dev/*/*/*']");
        for (way, path, cause) in [
            (Way::HookRunc, "/dev/radio", "not the hook alone"),
            (Way::ShimRunc, "/dev/unplugged", "this node has no such device"),
            (Way::ShimRunc, "/dev/disk", "volumeMode: Block"),
            (Way::ShimRunc, "/dev/serial", "name each device"),
            (Way::ShimRunc, "/dev/shm/planted", "leads out of the node's /dev"),
            (Way::ShimRunc, "/dev/pts/ptmx", "leads out of the node's /dev"),
            (Way::ShimRunc, "/dev/stdin", "leads out of the node's /dev"),
        ] {
            let refusal = Bundle::new(node, way).annotate(KEY, path).run("true").unwrap_err();
            assert_contains(&refusal, &["cannot give it the device", cause]);
        }
        let mut app = Bundle::new(node, Way::ShimRunc);
        let volume = app.empty_dir("dev");
        let refusal = app.bind(mount(&volume, "/dev/serial")).annotate(KEY, LINK).run("true");
        assert_contains(&refusal.unwrap_err(), &["it has a volume on", "/dev/serial"]);
        assert_eq!(sh(&format!("ls {volume}")), "");
    });
}

#[test]
fn the_real_fuse_device_serves_a_builds_own_mounts_and_the_agents_too() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut app = crate::fuse::bundle_with_fuse(node, Way::ShimRunc);
        node.grant("fuse = true\ndevices = '/dev/fuse'");
        let script = "unshare -Urm sh -ec 'squashfuse /srv/files.squashfs /mnt; cat /mnt/greeting'
            squashfuse /srv/files.squashfs /data; cat /data/greeting";
        let seen = app.annotate(KEY, "/dev/fuse").run(script);
        assert_eq!(seen.unwrap(), "served over FUSE\nserved over FUSE");
    });
}

#[test]
fn a_container_whose_bundle_crun_loses_is_still_judged_entered_listed_and_cleaned_up() {
    on_node(|node| {
        node.grant("devices = '/dev/fuse'");
        for way in [Way::ShimCrun, Way::HookCrun] {
            let mut app = Bundle::new(node, way);
            let logs = app.empty_dir("logs");
            app.in_user_namespace().bind(mount(&logs, "/var/log"));
            let device = json!({"path": "/dev/fuse", "type": "c", "major": 10, "minor": 229});
            app.spec["linux"]["devices"] = json!([device]);
            app.start("sleep 60").unwrap();
            assert_contains(&app.runtime(&["state", &app.id]).unwrap(), &[r#""bundle": "/""#]);

            app.sh("test -d /var/log/nginx");
            assert_contains(&node.mountwarden(&["scan"]).stdout, &["web"]);
            app.delete();
            assert_eq!(node.container_state(), "");
        }
    });
}
