//! Unmodified FUSE daemons mount with no privilege.

use mountwarden_integration::*;

const RCLONE: &str = "rclone --config /dev/null --cache-dir /dev/shm/cache";

/// Each mounts `/srv/files` on `/data/mnt`, and stays in the foreground.
fn daemons(options: &str) -> [String; 3] {
    [
        format!("bindfs -f -o {options} /srv/files /data/mnt"),
        format!("squashfuse -f -o {options} /srv/files.squashfs /data/mnt"),
        format!("{RCLONE} mount --webdav-url http://127.0.0.1:8081 :webdav: /data/mnt"),
    ]
}

fn start_daemon(app: &impl Shell, daemon: &str) {
    app.sh(&format!(
        "mkdir -p /data/mnt; {daemon} >/data/daemon.log 2>&1 & echo $! >/data/daemon.pid"
    ));
    eventually(daemon, || {
        app.sh("kill -0 $(cat /data/daemon.pid) || { cat /data/daemon.log; false; }");
        app.try_sh("cat /data/mnt/greeting").is_ok_and(|text| text == "served over FUSE")
    });
}

fn mounts_and_unmounts_with_each_daemon(node: &Node, app: &impl Shell) {
    assert_contains(
        &app.sh("cat /proc/self/status"),
        &["Uid:\t1001", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"],
    );
    app.sh(&format!("{RCLONE} serve webdav --addr 127.0.0.1:8081 /srv/files >/dev/null 2>&1 &"));
    app.sh("until wget -qO /dev/null http://127.0.0.1:8081/greeting; do usleep 50000; done");
    let before = node.mounts();
    for (daemon, program) in daemons("ro").iter().zip(["fusermount", "fusermount3", "fusermount"]) {
        start_daemon(app, daemon);
        assert_contains(
            &app.mounts_at("/data/mnt").concat(),
            &["fuse", "nosuid,nodev", "user_id=1001"],
        );
        assert_eq!(node.mounts(), before);
        app.sh(&format!("{program} -u /data/mnt"));
        assert_eq!(app.mounts_at("/data/mnt").len(), 0, "{daemon}");
        eventually("the daemon ends", || {
            app.try_sh("grep -q VmSize /proc/$(cat /data/daemon.pid)/status").is_err()
        });
    }
}

#[test]
fn libfuse_2_libfuse_3_and_rclone_mount_in_a_hardened_pod() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        node.grant("fuse = true");
        for way in Way::EACH {
            let pod = engine.pod(Pod::via(way).with_fuse("other, app"));
            let app =
                pod.start(&Container::with_rclone().with(mount(&pod.empty_dir("data"), "/data")));
            mounts_and_unmounts_with_each_daemon(node, &app);
            pod.delete();
        }
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn they_mount_under_podman_too() {
    on_node(|node| {
        let (podman, _agent) = (Podman::start(node), node.start_agent());
        node.grant("fuse = true");
        sh("mkdir -m 777 /srv/data");
        for way in Way::EACH {
            let app = podman.run(
                &Pod::via(way).with_fuse("*"),
                &Container::with_rclone().with(mount("/srv/data", "/data")),
            );
            mounts_and_unmounts_with_each_daemon(node, &app);
            app.podman(&["restart", "--time=0"], &[]).unwrap();
            start_daemon(&app, &daemons("rw")[0]);
            app.remove();
        }
        assert_eq!(node.container_state(), "");
    });
}

pub fn bundle_with_fuse(node: &Node, way: Way) -> Bundle {
    node.grant("fuse = true");
    let mut bundle = Bundle::new(node, way);
    let data = bundle.empty_dir("data");
    bundle.annotate("mountwarden/fuse", "*").as_user(1001).bind(mount(&data, "/data"));
    bundle
}

#[test]
fn a_busy_mount_goes_only_lazily_and_a_daemon_that_ends_takes_its_mount_along() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        app.start("sleep 600").unwrap();
        for (plain, automatic) in daemons("ro").iter().zip(daemons("auto_unmount")).take(2) {
            start_daemon(&app, plain);
            let busy = app.sh("exec 3</data/mnt/greeting; fusermount -u /data/mnt 2>&1 || fusermount -uz /data/mnt; cat <&3");
            assert_contains(&busy, &["busy", "served over FUSE"]);
            assert_eq!(app.mounts_at("/data/mnt").len(), 0);

            for (daemon, signal) in [(plain, "TERM"), (&automatic, "KILL")] {
                start_daemon(&app, daemon);
                app.sh(&format!("kill -{signal} $(cat /data/daemon.pid)"));
                eventually("the mount is gone", || app.mounts_at("/data/mnt").is_empty());
            }

            start_daemon(&app, plain);
            app.sh("kill -KILL $(cat /data/daemon.pid); while ls /data/mnt; do usleep 1000; done; fusermount -u /data/mnt/");
        }
        app.delete();
    });
}

#[test]
fn mounts_outlive_the_agent_and_new_ones_wait_for_its_return() {
    on_node(|node| {
        let agent = node.start_agent();
        let mut early = bundle_with_fuse(node, Way::ShimRunc);
        early.start("sleep 600").unwrap();
        start_daemon(&early, &daemons("ro")[0]);
        drop(agent);

        let mut late = bundle_with_fuse(node, Way::ShimCrun);
        late.start("sleep 600").unwrap();
        assert_eq!(early.sh("cat /data/mnt/greeting"), "served over FUSE");
        let second_mount =
            "mkdir -p /data/two; squashfuse /srv/files.squashfs /data/two; cat /data/two/greeting";
        for app in [&early, &late] {
            let impatient = format!("export MOUNTWARDEN_AGENT_TIMEOUT=1; {second_mount}");
            assert_contains(
                &app.try_sh(&impatient).unwrap_err(),
                &["waiting up to", "mountwarden-agent is not running", "gave up after 1 seconds"],
            );
            app.sh("squashfuse /srv/files.squashfs /data/two >/dev/null 2>&1 &
                    until pidof fusermount3; do usleep 10000; done");
        }

        let _agent = node.start_agent();
        for app in [&early, &late] {
            eventually("the daemon mounts", || app.try_sh("cat /data/two/greeting").is_ok());
        }
        early.sh("fusermount -u /data/mnt");
    });
}

#[test]
fn root_a_user_namespace_and_an_image_with_its_own_fusermount_all_mount() {
    on_node(|node| {
        let _agent = node.start_agent();
        let script =
            "mkdir -p /data/mnt; squashfuse /srv/files.squashfs /data/mnt; cat /data/mnt/greeting";
        for way in Way::SHIMS {
            assert_eq!(
                bundle_with_fuse(node, way).as_user(0).run(script).unwrap(),
                "served over FUSE"
            );
            assert_eq!(
                bundle_with_fuse(node, way).in_user_namespace().run(script).unwrap(),
                "served over FUSE"
            );

            let mut debian_like = bundle_with_fuse(node, way);
            sh(&format!(
                "cd {}; cp -a bin/* usr/bin; rm -r bin; ln -s usr/bin bin; cp -a /usr/bin/fusermount* usr/bin",
                debian_like.rootfs()
            ));
            assert_eq!(debian_like.run(script).unwrap(), "served over FUSE");
        }
    });
}

/// No packaged libfuse does this yet, so the test takes the daemon's side.
#[test]
fn a_daemon_that_asks_for_sync_init_gets_its_device_before_the_mount() {
    use std::io::{Read, Write};
    on_node(|node| {
        let _agent = node.start_agent();
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        app.start("sleep 600").unwrap();
        let (mut daemon, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        daemon.set_read_timeout(Some(shell::TIMEOUT)).unwrap();
        let mut stand_in = std::process::Command::new("nsenter")
            .args([&format!("--target={}", app.pid()), "--mount", "--setuid=1001", "--setgid=1001"])
            .args(["/usr/bin/fusermount3", "--sync-init", "--comm-fd=0", "-o", "ro", "--", "/data"])
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .spawn()
            .unwrap();

        let mut device = std::fs::File::from(broker::receive_descriptor(&daemon));
        assert_eq!(app.mounts_at("/data").len(), 1);
        daemon.write_all(&[0]).unwrap();
        let mut status = [1; 4];
        daemon.read_exact(&mut status).unwrap();
        assert_eq!((status, stand_in.wait().unwrap().code()), ([0; 4], Some(0)));
        assert_eq!(app.file_system_at("/data"), "fuse");

        const FUSE_INIT: u32 = 26;
        let mut request = [0; 8192];
        assert!(device.read(&mut request).unwrap() > 8);
        assert_eq!(request[4..8], FUSE_INIT.to_ne_bytes());
    });
}

#[test]
fn dev_and_suid_are_dropped_with_a_warning() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        // libfuse hides what fusermount prints at its first try.
        let script =
            "squashfuse -o dev,suid /srv/files.squashfs /data; grep ' fuse' /proc/mounts
                      fusermount -u /data; _FUSE_COMMFD=1 fusermount -o dev,suid /data 2>&1 || true";
        assert_contains(&app.run(script).unwrap(), &["option dev", "option suid", "nosuid,nodev"]);
    });
}
