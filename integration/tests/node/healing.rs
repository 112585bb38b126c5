//! Healing needs nothing from a container's start, replaces only what is dead, and keeps trying.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use mountwarden_integration::node::{agent_answers, rounds, tool};
use mountwarden_integration::*;
use rustix::process::Signal;
use serde_json::json;

const STORAGE: &str = "/srv/storage";
const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/seaweedfs/0a1b/globalmount";
const SLEEP: &str = "exec sleep 600";

fn serve(target: &str) -> Driver {
    write(format!("{STORAGE}/file"), "whole");
    write(format!("{STORAGE}/sub/file"), "part");
    sh(&format!("mkdir -p {target} {STORAGE}/inner"));
    Driver::mount(STORAGE, target)
}

/// With a CSI volume on `/data`.
fn pod(node: &Node, way: Way) -> (Bundle, Driver) {
    let mut app = Bundle::new(node, way);
    let volume = app.csi_path("pv");
    app.bind(mount(&volume, "/data"));
    (app, serve(&volume))
}

/// Binds the staging path at a new CSI target of the pod's, as a driver publishes.
fn publish(app: &Bundle) -> String {
    let target = app.csi_path("pv");
    sh(&format!("mount --bind {STAGING} {target}"));
    target
}

#[track_caller]
fn heals(app: &impl Shell, files: &str, content: &str) {
    let shows = || app.try_sh(&format!("cat {files}")).is_ok_and(|it| it == content);
    eventually(&format!("{files} can be read"), shows);
}

#[track_caller]
fn is_dead(app: &impl Shell, file: &str) {
    assert_contains(&app.try_sh(&format!("cat {file}")).unwrap_err(), &["not connected"]);
}

fn is_live_on_host(file: &str) {
    eventually(&format!("{file} can be read"), || std::fs::read(file).is_ok());
}

/// Returns once the agent has looked at all that is mounted now: it has healed a later mount.
fn agent_has_looked(node: &Node) {
    let (mut app, driver) = pod(node, Way::HookRunc);
    app.annotate("io.kubernetes.cri.sandbox-namespace", "witness").start(SLEEP).unwrap();
    let driver = driver.restart();
    heals(&app, "/data/file", "whole");
    app.delete();
    driver.crash_and_unmount();
}

#[test]
fn a_container_older_than_the_install_heals_whatever_kind_its_volume_is() {
    on_node(|node| {
        let (mut app, csi) = pod(node, Way::Bare);
        let volume = format!("{}/volumes/example.com~fuse/flex", app.pod_dir);
        let flex = serve(&volume);
        sh(&format!("ln -s /srv {}/link", app.rootfs()));
        app.bind(mount(&volume, "/link/flex"));
        app.bind(mount(&app.sub_path(&volume, "sub"), "/part"));
        app.start(SLEEP).unwrap();

        let (journal, _agent) = (Journal::start(node), node.start_agent());
        let _drivers = [csi, flex].map(Driver::restart);
        heals(&app, "/data/file /srv/flex/file /part/file", "wholewholepart");
        journal.expect(&["healed the FUSE mount at \"/srv/flex\"", "tenant/web"]);
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn a_driver_that_mounts_only_its_staging_path_again_heals_the_pod_and_its_next_start() {
    on_node(|node| {
        let mut app = Bundle::new(node, Way::ShimRunc);
        let mut driver = serve(STAGING);
        let target = publish(&app);
        let part = app.sub_path(&target, "sub");
        app.bind(mount(&target, "/data")).bind(mount(&part, "/part")).start(SLEEP).unwrap();
        // A driver has a copy of the kubelet's directory, and unmounts there.
        let copy = Daemon::start("plugin", "unshare -m --propagation unchanged sleep 600");
        eventually("it has its copy", || read(format!("/proc/{}/comm", copy.pid())) == "sleep\n");
        let note = json!({"driverName": "seaweedfs", "volumeHandle": "pv"}).to_string();
        let notes = [STAGING, &target].map(|it| Path::new(it).with_file_name("vol_data.json"));

        // No agent has seen the first mount, so the kubelet's notes have to tell.
        notes.iter().for_each(|path| write(path, &note));
        driver = driver.restart();
        let _agent = node.start_agent();
        heals(&app, "/data/file /part/file", "wholepart");
        let is_live = || [&target, &part].map(|it| is_live_on_host(&format!("{it}/file")));
        is_live();

        notes.iter().for_each(|path| std::fs::remove_file(path).unwrap());
        app.delete();
        let _driver = driver.restart();
        is_live();
        assert_eq!(app.run("cat /data/file /part/file").unwrap(), "wholepart");
        assert_eq!(node.mounts_below(&app.pod_dir), [part.as_str(), &target]);
        sh(&format!("nsenter -m -t {} umount {part} {target}", copy.pid()));
        assert_eq!(node.mounts_below("/var/lib/kubelet"), [STAGING]);
    });
}

#[test]
fn a_staging_path_that_passes_to_another_volume_heals_nothing() {
    on_node(|node| {
        let (driver, _agent) = (serve(STAGING), node.start_agent());
        let mut app = Bundle::new(node, Way::ShimRunc);
        let target = publish(&app);
        app.bind(mount(&target, "/data")).start(SLEEP).unwrap();
        write("/srv/other/file", "another tenant's");
        driver.crash_and_unmount();
        let _other = Driver::mount("/srv/other", STAGING);
        agent_has_looked(node);
        is_dead(&app, "/data/file");
        assert!(std::fs::read(format!("{target}/file")).is_err());
    });
}

#[test]
fn an_agent_that_is_killed_halfway_never_leaves_the_bare_directory_on_the_host() {
    on_node(|node| {
        let mut driver = serve(STAGING);
        let target = publish(&Bundle::new(node, Way::Bare));
        drop(node.start_agent());
        for call in ["move_mount", "umount2"] {
            driver = driver.restart();
            let strace = format!("strace -f -o /dev/null --inject={call}:signal=KILL");
            let mut agent =
                Daemon::start("agent", &format!("{strace} {}/mountwarden-agent", node::BIN));
            eventually("it is killed", || agent.has_exited());
            assert_contains(&try_sh(&format!("ls {target}")).unwrap_err(), &["not connected"]);
            let _agent = node.start_agent();
            is_live_on_host(&format!("{target}/file"));
            eventually("nothing is stacked", || node.mounts_below(&target).len() == 1);
        }
    });
}

#[test]
fn a_podman_bind_above_an_rclone_mount_heals_under_the_built_in_policy() {
    on_node(|node| {
        let (podman, _agent) = (Podman::start(node), node.start_agent());
        write(format!("{STORAGE}/file"), "whole");
        sh("mkdir -p /srv/mnt/remote");
        let daemon = Driver::mount_with_rclone(STORAGE, "/srv/mnt/remote");
        let container = Container::default().with(mount("/srv/mnt", "/media"));
        let app = podman.run(&Pod::via(Way::ShimCrun), &container);
        let _daemon = daemon.restart();
        heals(&app, "/media/remote/file", "whole");
        app.remove();
    });
}

#[test]
fn a_containers_own_mount_over_a_volume_stays_dead_or_alive() {
    on_node(|node| {
        let agent = node.start_agent();
        let (mut app, driver) = pod(node, Way::ShimRunc);
        app.bind(mount(&app.csi_path("pv"), "/dead")).start(SLEEP).unwrap();
        let inside = format!("nsenter -m -t {}", app.pid());
        sh(&format!(
            "{inside} sh -ec 'mount -t tmpfs own /data; echo -n own >/data/file; mknod /data/fuse c 10 229
             mount -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 own /dead 9<>/data/fuse'"
        ));
        drop(agent);
        let _agent = node.start_agent();
        agent_has_looked(node);
        assert_eq!(app.sh("cat /data/file"), "own");
        let _driver = driver.restart();
        agent_has_looked(node);
        assert_eq!(app.sh("cat /data/file"), "own");
        is_dead(&app, "/dead/file");
    });
}

#[test]
fn a_mount_that_answers_stays_until_it_dies() {
    on_node(|node| {
        let _agent = node.start_agent();
        let (mut app, old) = pod(node, Way::ShimRunc);
        app.start(SLEEP).unwrap();
        write("/srv/next/file", "next");
        sh(&format!("umount --lazy {}", app.csi_path("pv")));
        let _new = Driver::mount("/srv/next", &app.csi_path("pv"));
        agent_has_looked(node);
        assert_eq!(app.sh("cat /data/file"), "whole");
        old.crash();
        heals(&app, "/data/file", "next");
    });
}

#[test]
fn a_start_while_the_driver_was_away_heals_unless_that_would_hide_what_it_wrote() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        let mut app = Bundle::new(node, Way::ShimRunc);
        let volumes = ["empty", "written"].map(|name| app.csi_path(name));
        app.bind(mount(&volumes[0], "/empty")).bind(mount(&volumes[1], "/written"));
        app.start(SLEEP).unwrap();
        app.sh("echo kept >/written/file");
        let _drivers = volumes.each_ref().map(|volume| serve(volume));
        heals(&app, "/empty/file", "whole");
        journal.expect(&["cannot heal \"/written\"", "the node's disk"]);
        agent_has_looked(node);
        assert_eq!(app.sh("cat /written/file"), "kept");
        assert_eq!(journal.messages("").concat().matches("cannot heal").count(), 1);
    });
}

#[test]
fn nothing_heals_in_observe_mode() {
    on_node(|node| {
        node.grant("mode = 'observe'");
        let (driver, _agent) = (serve(STAGING), node.start_agent());
        let mut app = Bundle::new(node, Way::ShimRunc);
        let target = publish(&app);
        app.bind(mount(&target, "/data")).start(SLEEP).unwrap();
        let driver = driver.restart();
        agent_has_looked(node);
        is_dead(&app, "/data/file");
        assert!(std::fs::read(format!("{target}/file")).is_err());

        node.grant("");
        let _driver = driver.restart();
        heals(&app, "/data/file", "whole");
    });
}

#[test]
fn what_fails_for_a_passing_reason_is_tried_again_on_a_quiet_node() {
    on_node(|node| {
        node.grant("fuse = true");
        let (mut app, driver) = pod(node, Way::ShimRunc);
        let agent = node.start_agent();
        app.annotate("mountwarden/fuse", "*").start(SLEEP).unwrap();
        let file = format!("/proc/{}/root/data/file", app.pid());

        // Enough descriptors to see the new mount, and too few to put it in place.
        let open = std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
        let limit = |files| sh(&format!("prlimit --pid {} --nofile={files}:", agent.pid()));
        limit(open + 3);
        let driver = driver.restart();
        sleep(Duration::from_millis(500));
        assert!(std::fs::read(&file).is_err());
        limit(1024);
        is_live_on_host(&file);

        drop(agent);
        sh("rm /run/mountwarden/fuse/*/socket; mkdir /run/fill
            mount -o remount,nr_inodes=$(( $(df --output=iused /run | tail -1) + 8 )) /run
            for n in $(seq 16); do touch /run/fill/$n 2>/dev/null || true; done");
        let _agent = node.start_agent();
        let _driver = driver.restart();
        is_live_on_host(&file);
        let has_socket = || try_sh("test -S /run/mountwarden/fuse/*/socket").is_ok();
        assert!(!has_socket());
        sh("rm -r /run/fill");
        eventually("its FUSE socket is back", has_socket);
    });
}

#[test]
fn nothing_is_mounted_in_a_root_or_a_namespace_that_the_tenant_chose() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        for (name, leave) in
            [("chroot", "chroot /own"), ("unshare", "unshare -Um"), ("nested", "unshare -Um")]
        {
            let (mut app, driver) = pod(node, Way::ShimRunc);
            let own = app.empty_dir("own");
            sh(&format!("mkdir {own}/data; cp /bin/busybox {own}/sleep"));
            app.annotate("io.kubernetes.cri.sandbox-name", name).bind(mount(&own, "/own"));
            if name == "nested" {
                app.in_user_namespace();
            }
            let sleep = if name == "chroot" { "/sleep" } else { "/own/sleep" };
            app.start(&format!("exec busybox {leave} {sleep} 600")).unwrap();
            let process = format!("/proc/{}", app.pid());
            eventually("it has left", || read(format!("{process}/comm")) == "sleep\n");

            let before = read(format!("{process}/mountinfo"));
            let _driver = driver.restart();
            journal.expect(&[name, "cannot heal \"/data\"", "has left its root or its mount"]);
            let ids = |table: &str| {
                Vec::from_iter(table.lines().map(|it| it.split(" / ").next().unwrap().to_owned()))
            };
            assert_eq!(ids(&read(format!("{process}/mountinfo"))), ids(&before));
        }
    });
}

#[test]
fn a_volume_whose_inside_cannot_be_made_again_stays_dead_and_the_journal_says_why() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        let (mut app, driver) = pod(node, Way::ShimRunc);
        let tmpfs = json!({"destination": "/data/inner", "type": "tmpfs", "source": "tmpfs"});
        app.spec["mounts"].as_array_mut().unwrap().push(tmpfs);
        app.bind(mount(&app.csi_path("pv"), "/whole")).start(SLEEP).unwrap();
        let _driver = driver.restart();
        heals(&app, "/whole/file", "whole");
        journal.expect(&["cannot heal \"/data\"", "\"/data/inner\" inside it"]);
        is_dead(&app, "/data/file");
    });
}

#[test]
fn a_driver_that_restarts_during_a_slow_create_heals_under_runc_1_4_0_and_crun() {
    on_node(|node| {
        let Some(runc) = tool("runc") else { return };
        assert_contains(&sh(&format!("'{}' --version", runc.display())), &["1.4.0"]);
        let _agent = node.start_agent();
        write("/etc/mountwarden/node.toml", format!("runtime = {runc:?}"));
        for way in Way::SHIMS {
            let (mut app, driver) = pod(node, way);
            let wait = "touch /run/held; while [ -e /run/held ]; do sleep 0.02; done";
            let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", wait], "timeout": 60});
            app.spec["hooks"] = json!({"createRuntime": [hook]});
            let _driver = std::thread::scope(|scope| {
                scope.spawn(|| app.start(SLEEP).unwrap());
                eventually("it has its mounts", || Path::new("/run/held").exists());
                let driver = driver.restart();
                sleep(Duration::from_millis(500));
                std::fs::remove_file("/run/held").unwrap();
                driver
            });
            heals(&app, "/data/file", "whole");
        }
    });
}

#[test]
fn every_container_heals_though_the_agent_is_killed_and_stopped_among_their_starts() {
    on_node(|node| {
        let (mut driver, mut agent) = (serve(STAGING), node.start_agent());
        let ways = Way::EACH.into_iter().cycle().take(rounds(8, 60));
        let mut apps = Vec::from_iter(ways.map(|way| Bundle::new(node, way)));
        for app in &mut apps {
            app.bind(mount(&publish(app), "/data"));
        }
        let (_driver, _agent) = std::thread::scope(|scope| {
            // A runtime refuses a source that is dead at that moment, and the kubelet tries again.
            let start = |app: &mut Bundle| eventually("it starts", || app.start(SLEEP).is_ok());
            let starts = Vec::from_iter(apps.iter_mut().map(|app| scope.spawn(move || start(app))));
            for round in 0.. {
                agent.signal(Signal::STOP);
                driver = driver.restart();
                if round % 2 == 0 {
                    agent.signal(Signal::CONT);
                    assert!(agent_answers());
                } else {
                    drop(agent);
                    agent = node.start_agent();
                }
                sleep(Duration::from_millis(100 + 50 * round));
                if round > 0 && starts.iter().all(|it| it.is_finished()) {
                    break;
                }
            }
            (driver, agent)
        });
        for app in &apps {
            heals(app, "/data/file", "whole");
            assert_eq!(app.mounts_at("/data").len(), 1);
        }
    });
}

#[test]
fn a_volume_stays_dead_where_an_overlay_or_a_place_for_fuse_inside_it_would_come_back_bare() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        node.grant("fuse = true");
        write("/srv/storage/file", "whole");
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.annotate("mountwarden/fuse", "app");
        let [shared, logs] = ["shared", "logs"].map(|name| app.empty_dir(name));
        let volume = app.csi_path("pv");
        let driver = Driver::mount("/srv/storage", &volume);
        app.bind(mount(&volume, "/data")).bind(mount(&shared, "/data/fuse"));
        app.bind(mount(&volume, "/var")).bind(mount(&logs, "/var/log"));
        app.annotate("mountwarden/union", "overlay").start("sleep 600").unwrap();

        driver.crash_and_unmount();
        let _driver = Driver::mount("/srv/storage", &volume);
        journal.expect(&["cannot heal \"/var\"", "the union inside it"]);
        journal.expect(&["cannot heal \"/data\"", "FUSE mounts inside it"]);
        for path in ["/var/file", "/data/file"] {
            assert_contains(&app.try_sh(&format!("cat {path}")).unwrap_err(), &["not connected"]);
        }
    });
}
