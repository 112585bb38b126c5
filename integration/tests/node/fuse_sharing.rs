//! A sidecar's FUSE mount in an emptyDir serves the pod's other containers.

use mountwarden_integration::*;

use crate::fuse::bundle_with_fuse;

#[track_caller]
fn assert_not_connected(app: &impl Shell, dir: &str) {
    for script in [format!("echo line >{dir}/lost"), format!("ls {dir}")] {
        assert_contains(&app.try_sh(&script).unwrap_err(), &["not connected"]);
    }
}

/// Serves a directory that everyone can write, and leaves the daemon's pid in `/dev/shm/pid`.
fn serve(sidecar: &impl Shell, options: &str, dir: &str) {
    sidecar.sh(&format!(
        "mkdir -p {dir}; cp -r /srv/files /dev/shm
         bindfs -f -p a+rwX -o attr_timeout=0{options} /dev/shm/files {dir} >/dev/shm/log 2>&1 &
         echo $! >/dev/shm/pid
         until [ -e {dir}/greeting ]; do grep -q VmSize /proc/$!/status || {{ cat /dev/shm/log; false; }}; usleep 10000; done"
    ));
}

fn assert_served(app: &impl Shell, dir: &str) {
    eventually("the mount shows", || app.try_sh(&format!("cat {dir}/greeting")).is_ok());
}

/// A sidecar with FUSE and the volume at `/data`, and an app with the volume at `/shared`.
fn sidecar_and_app(node: &Node, way: Way) -> (Bundle, Bundle) {
    let mut sidecar = bundle_with_fuse(node, way);
    sidecar.annotate("mountwarden/fuse", "sidecar");
    sidecar.annotate("io.kubernetes.cri.container-name", "sidecar");
    let app = another(node, way, &sidecar, "app");
    (sidecar, app)
}

fn another(node: &Node, way: Way, sidecar: &Bundle, name: &str) -> Bundle {
    let mut app = sidecar.sibling(node, way);
    app.annotate("io.kubernetes.cri.container-name", name).as_user(1001);
    app.bind(mount(&sidecar.empty_dir("data"), "/shared"));
    app
}

#[test]
fn the_mount_shows_whichever_starts_first_and_again_after_the_sidecar_restarts() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        node.grant("fuse = true");
        for (way, place) in Way::EACH.into_iter().zip(["", "/deep/mnt", "/deep/mnt", ""]) {
            let pod = engine.pod(Pod::via(way).with_fuse("sidecar"));
            let volume = if way == Way::HookCrun {
                pod.memory_empty_dir("data", "1m")
            } else {
                pod.empty_dir("data")
            };
            let reads = |app: &RunningContainer| {
                app.try_sh(&format!("cat /shared{place}/greeting"))
                    .is_ok_and(|text| text == "served over FUSE")
            };
            let app = Container { user: 2002, ..Container::hardened() };
            let sidecar = Container::with_fuse_daemons()
                .named("sidecar")
                .running(&format!("mkdir -p /data{place}; cp -r /srv/files /dev/shm; exec bindfs -f -p a+rwX -o attr_timeout=0 /dev/shm/files /data{place}"))
                .with(mount(&volume, "/data"));
            let host_mounts = node.mounts_below(&pod.dir);

            let early = pod.start(&app.clone().with(mount(&volume, "/shared")));
            let first = pod.start(&sidecar);
            eventually("the earlier container reads", || reads(&early));
            let late = pod.start(&app.named("late").with(mount(&volume, "/shared").read_only()));
            assert!(reads(&late));
            early.sh(&format!("touch /shared{place}/new"));
            assert_contains(
                &late.try_sh(&format!("touch /shared{place}/new")).unwrap_err(),
                &["Read-only"],
            );
            assert_contains(&early.try_sh("fusermount -V").unwrap_err(), &["not found"]);

            first.remove();
            assert_contains(
                &early.try_sh(&format!("touch /shared{place}/lost")).unwrap_err(),
                &["not connected"],
            );
            let second = pod.start(&sidecar);
            eventually("both read again", || reads(&early) && reads(&late));
            assert_eq!(early.sh("grep -c ' fuse ' /proc/mounts"), "1");
            assert_eq!(node.mounts_below(&pod.dir), host_mounts);

            if place.is_empty() {
                // The daemon ends with its mount, and the exec may end with its container.
                let _ = second.try_sh("fusermount -u /data");
                eventually("the copies are gone", || {
                    early.try_sh("grep ' fuse ' /proc/mounts").is_err()
                });
                assert_not_connected(&early, "/shared");
            } else {
                sh(&format!("rm -r {volume}"));
            }
            pod.delete();
        }
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn a_sub_path_gets_the_mounts_that_lie_in_it_and_other_pods_get_none() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        node.grant("fuse = true");
        let [pod, stranger] =
            [(); 2].map(|()| engine.pod(Pod::via(Way::ShimRunc).with_fuse("sidecar")));
        let volume = pod.empty_dir("data");
        let [inside, beside] = ["a", "b"].map(|name| {
            pod.start(
                &Container::hardened()
                    .named(name)
                    .with(mount(&pod.sub_path(&volume, name), "/shared")),
            )
        });
        let other = stranger
            .start(&Container::hardened().with(mount(&stranger.empty_dir("data"), "/shared")));
        let sidecar = pod
            .start(&Container::with_fuse_daemons().named("sidecar").with(mount(&volume, "/data")));
        sidecar.sh("mkdir /data/a/mnt; bindfs /srv/files /data/a/mnt");
        assert_eq!(inside.sh("cat /shared/mnt/greeting"), "served over FUSE");
        for app in [beside, other] {
            assert!(app.try_sh("grep ' fuse ' /proc/mounts").is_err());
        }
    });
}

#[test]
fn however_the_daemon_ends_the_others_get_an_error_until_it_has_mounted_again() {
    on_node(|node| {
        let mut agent = node.start_agent();
        for (way, place) in [(Way::ShimRunc, ""), (Way::HookCrun, "/deep/mnt")] {
            let (mut sidecar, mut app) = sidecar_and_app(node, way);
            let mut reader = another(node, way, &sidecar, "reader");
            reader.spec["mounts"].as_array_mut().unwrap().pop();
            reader.bind(mount(&sidecar.empty_dir("data"), "/shared").read_only());
            let mut mapped = another(node, Way::ShimRunc, &sidecar, "mapped");
            mapped.in_user_namespace();
            for container in [&mut sidecar, &mut app, &mut reader, &mut mapped] {
                container.start("sleep 600").unwrap();
            }
            let (own, shared) = (format!("/data{place}"), format!("/shared{place}"));
            for (options, end) in [
                ("", "kill $(cat /dev/shm/pid)".to_owned()),
                ("", format!("fusermount -u {own}")),
                ("", format!("fusermount -uz {own}")),
                (",auto_unmount", "kill -KILL $(cat /dev/shm/pid)".to_owned()),
            ] {
                serve(&sidecar, options, &own);
                [&app, &reader, &mapped].into_iter().for_each(|it| assert_served(it, &shared));
                app.sh(&format!("echo line >{shared}/kept"));
                sidecar.sh(&format!(
                    "{end}; while grep -q VmSize /proc/$(cat /dev/shm/pid)/status || grep -q ' fuse ' /proc/mounts; do usleep 10000; done"
                ));
                [&app, &reader, &mapped]
                    .into_iter()
                    .for_each(|it| assert_not_connected(it, &shared));
                drop(agent);
                agent = node.start_agent();
            }
            if place.is_empty() {
                assert_contains(&sidecar.try_sh("touch /data/own").unwrap_err(), &["No space"]);
            }
            assert_eq!(sh(&format!("ls -A {}{place}", sidecar.empty_dir("data"))), "");
            assert_eq!(app.mounts_at(&shared).len(), 1 + usize::from(place.is_empty()));
            [sidecar, app, reader, mapped].iter().for_each(Bundle::delete);
        }
    });
}

#[test]
fn the_error_outlasts_restarts_and_a_reboot_but_init_containers_run_again() {
    on_node(|node| {
        for (way, place) in [(Way::ShimCrun, ""), (Way::HookRunc, "/mnt")] {
            let agent = node.start_agent();
            let (mut sidecar, mut app) = sidecar_and_app(node, way);
            let mut init = another(node, way, &sidecar, "init");
            let (own, shared) = (format!("/data{place}"), format!("/shared{place}"));
            let prepare = format!("mkdir -p {shared}; touch {shared}/probe; rm {shared}/probe");
            init.run(&prepare).unwrap();
            // It gave up waiting once, so it too has only run before the mount.
            app.run("true").unwrap();
            sidecar.start("sleep 600").unwrap();
            serve(&sidecar, "", &own);
            sidecar.delete();
            app.start("sleep 600").unwrap();
            assert_not_connected(&app, &shared);
            app.delete();

            drop(agent);
            sh("rm -r /run/mountwarden");
            for container in [&mut init, &mut sidecar, &mut app] {
                container.annotate("io.kubernetes.cri.sandbox-id", "after-the-reboot");
            }
            init.run(&prepare).unwrap();
            app.start("sleep 600").unwrap();
            assert_not_connected(&app, &shared);
            let _agent = node.start_agent();
            sidecar.start("sleep 600").unwrap();
            serve(&sidecar, "", &own);
            assert_served(&app, &shared);
            [sidecar, app].iter().for_each(Bundle::delete);
        }
    });
}

#[test]
fn when_all_containers_restart_each_init_container_finds_what_it_did_the_first_time() {
    on_node(|node| {
        let _agent = node.start_agent();
        let way = Way::ShimRunc;
        let (mut first, _) = sidecar_and_app(node, way);
        first.annotate("mountwarden/fuse", "sidecar,second");
        let [mut init, mut between, mut second, mut app] =
            ["init", "between", "second", "app"].map(|name| another(node, way, &first, name));
        let prepare =
            |dir| format!("mkdir -p /shared/{dir}; touch /shared/{dir}/x; rm /shared/{dir}/x");
        for round in 0..3 {
            init.run(&[prepare("a"), prepare("b")].join("\n")).unwrap();
            first.start("sleep 600").unwrap();
            serve(&first, "", "/data/a");
            between.run(&format!("cat /shared/a/greeting; {}", prepare("b"))).unwrap();
            second.start("sleep 600").unwrap();
            if round > 0 {
                app.start("sleep 600").unwrap();
                assert_not_connected(&app, "/shared/b");
            }
            serve(&second, "", "/shared/b");
            if round == 0 {
                app.start("sleep 600").unwrap();
            }
            assert_served(&app, "/shared/b");
            [&app, &second, &first].into_iter().for_each(Bundle::delete);
        }
    });
}

#[test]
fn the_history_that_an_earlier_release_wrote_still_tells_init_containers_from_others() {
    on_node(|node| {
        let (sidecar, mut app) = sidecar_and_app(node, Way::ShimRunc);
        let place = serde_json::json!({"path": sidecar.empty_dir("data"), "mounter": "sidecar"});
        let history =
            format!(r#"{{"format":1,"places":[{place}],"sandbox":"old","early":["a","b"]}}"#);
        write(format!("{}/mountwarden-fuse.json", sidecar.pod_dir), history);
        for name in ["b", "a"] {
            another(node, Way::ShimRunc, &sidecar, name).run("touch /shared/file").unwrap();
        }
        app.start("sleep 600").unwrap();
        assert_not_connected(&app, "/shared");
    });
}

#[test]
fn where_all_have_fuse_none_can_write_the_bare_directory_and_any_can_mount_next() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut first = bundle_with_fuse(node, Way::ShimRunc);
        let mut second = another(node, Way::ShimCrun, &first, "second");
        first.start("sleep 600").unwrap();
        second.start("sleep 600").unwrap();
        let cannot_write = |app: &Bundle, dir: &str| {
            assert_contains(&app.try_sh(&format!("touch {dir}/lost")).unwrap_err(), &["No space"]);
        };
        serve(&first, "", "/data/mnt");
        first.sh("fusermount -u /data/mnt");
        cannot_write(&second, "/shared/mnt");

        serve(&second, "", "/shared/mnt");
        assert_served(&first, "/data/mnt");
        second.delete();
        eventually("the dead copy is gone", || first.try_sh("ls /data/mnt").is_ok());
        cannot_write(&first, "/data/mnt");
        serve(&first, "", "/data/mnt");
    });
}

#[test]
fn what_cannot_follow_the_mount_fails_or_is_named_in_the_journal() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        let (mut sidecar, mut app) = sidecar_and_app(node, Way::ShimRunc);
        let volume = sidecar.empty_dir("data");
        let sub_path = format!("{}/volume-subpaths/data/below/0", sidecar.pod_dir);
        sh(&format!(
            "mkdir -p -m 777 {volume}/sub {sub_path}; mount --bind {volume}/sub {sub_path}"
        ));
        let mut below = another(node, Way::ShimRunc, &sidecar, "below");
        below.bind(mount(&sub_path, "/part")).start("sleep 600").unwrap();
        app.start(
            "cd /shared; echo early >early; until [ -e /dev/shm/go ]; do usleep 10000; done
                   touch late 2>/dev/shm/error || sleep 600",
        )
        .unwrap();
        sidecar.start("sleep 600").unwrap();
        app.sh("until [ -e /shared/early ]; do usleep 10000; done");

        serve(&sidecar, ",nonempty", "/data");
        journal.expect(&["hides files", &volume]);
        journal.expect(&["\"/part\" is a subPath inside"]);
        assert_not_connected(&below, "/part");
        let error = app.sh("touch /dev/shm/go; until [ -s /dev/shm/error ]; do usleep 10000; done; cat /dev/shm/error");
        assert_contains(&error, &["Read-only"]);
        assert_eq!(read(format!("{volume}/early")), "early\n");
    });
}

#[test]
fn a_pod_whose_app_waits_on_a_stopped_sidecar_can_be_deleted() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        node.grant("fuse = true");
        for way in [Way::ShimRunc, Way::HookCrun] {
            let pod = engine.pod(Pod::via(way).with_fuse("sidecar"));
            let data = mount(&pod.empty_dir("data"), "/data");
            let sidecar = pod.start(&Container::with_rclone().named("sidecar").with(data.clone()));
            // Unlike bindfs, rclone wants to hear of each close.
            sidecar.sh("mkdir /data/mnt; cp -r /srv/files /dev/shm
                        rclone --config /dev/null --cache-dir /dev/shm/cache mount /dev/shm/files /data/mnt >/dev/null 2>&1 &
                        echo $! >/dev/shm/pid; until [ -e /data/mnt/greeting ]; do usleep 10000; done");
            let reader = "exec </data/mnt/greeting; touch /data/open; exec sleep 600";
            let app = pod.start(&Container::hardened().running(reader).with(data));
            sidecar.sh("until [ -e /data/open ]; do usleep 10000; done; sleep 0.3; kill -STOP $(cat /dev/shm/pid)");
            app.remove();
            assert_eq!(sidecar.sh("cat /data/mnt/greeting"), "served over FUSE");
            pod.delete();
        }
    });
}
