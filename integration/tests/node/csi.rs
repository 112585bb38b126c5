//! CSI volumes heal in running containers when their driver mounts again.

use mountwarden_integration::node::{agent_answers, rounds};
use mountwarden_integration::*;

const STORAGE: &str = "/srv/storage";

fn stock_storage() {
    write(format!("{STORAGE}/file"), "whole");
    write(format!("{STORAGE}/sub/file"), "part");
    sh(&format!("mkdir -p {STORAGE}/inner"));
}

/// Read from outside, which is quick enough to repeat a hundred times.
fn reads(pid: u64, path: &str) -> bool {
    std::fs::read(format!("/proc/{pid}/root{path}")).is_ok()
}

fn heals(app: &RunningContainer, paths: &[&str]) {
    eventually(&format!("{paths:?} can be read"), || {
        paths.iter().all(|path| reads(app.pid().into(), path))
    });
}

fn propagation_at(app: &impl Shell, path: &str) -> String {
    app.sh(&format!(
        "awk '$5 == \"{path}\" {{ sub(/:.*/, \"\", $7); print $7 }}' /proc/self/mountinfo"
    ))
}

#[test]
fn a_volume_heals_a_hundred_times_with_its_flags_sub_paths_and_inner_mounts() {
    on_node(|node| {
        let (engine, journal, _agent) =
            (Containerd::start(node), Journal::start(node), node.start_agent());
        stock_storage();
        for (way, times) in Way::EACH.into_iter().zip([100, 2, 2, 2]) {
            let pod = engine.pod(Pod::via(way));
            let (volume, scratch) = (pod.csi_path("pv"), pod.empty_dir("scratch"));
            write(format!("{scratch}/file"), "inner");
            let mut driver = Driver::mount(STORAGE, &volume);
            let container = Container::default()
                .with(mount(&volume, "/data"))
                .with(mount(&scratch, "/data/inner").read_only())
                .with(mount(&volume, "/frozen").read_only())
                .with(mount(&volume, "/follows").host_to_container())
                .with(mount(&pod.sub_path(&volume, "sub"), "/part"))
                .with(mount(&pod.sub_path(&volume, "sub/file"), "/single"));
            let app = pod.start(&container);
            let paths = ["/data", "/data/inner", "/frozen", "/follows", "/part", "/single"];
            // Runtimes drop a driver's nosuid and nodev from some binds; healing does not.
            let flags_at = |path| app.mounts_at(path).join("\n").replace(",nosuid,nodev", "");
            let describe = || paths.map(|path| (flags_at(path), propagation_at(&app, path)));
            let before = describe();
            for _ in 0..times {
                driver.crash_and_unmount();
                assert!(!reads(app.pid().into(), "/data/file"));
                driver = Driver::mount(STORAGE, &volume);
                heals(
                    &app,
                    &[
                        "/data/file",
                        "/data/inner/file",
                        "/frozen/file",
                        "/follows/file",
                        "/part/file",
                        "/single",
                    ],
                );
            }
            assert_eq!(describe(), before);
            assert_eq!(
                app.sh("cat /data/file /part/file /single /data/inner/file; touch /data/new"),
                "wholepartpartinner"
            );
            assert_contains(&app.try_sh("touch /frozen/new").unwrap_err(), &["Read-only"]);
            assert_eq!(node.mounts_below(&volume), [volume.as_str()]);
            pod.delete();
        }
        journal.expect(&["healed the CSI volume at \"/frozen\"", "tenant/web"]);
    });
}

#[test]
fn a_mount_stacked_on_the_dead_one_heals_and_what_propagation_healed_stays_read_only() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        stock_storage();
        let pod = engine.pod(Pod::via(Way::ShimRunc));
        let volume = pod.csi_path("pv");
        let mut driver = Driver::mount_over(STORAGE, &volume);
        let container = Container::default()
            .with(mount(&volume, "/data"))
            .with(mount(&volume, "/follows").host_to_container().read_only())
            .with(mount(&pod.sub_path(&volume, "sub"), "/part").host_to_container());
        let app = pod.start(&container);
        for stacked in 2..=4 {
            driver.crash();
            driver = Driver::mount_over(STORAGE, &volume);
            heals(&app, &["/data/file", "/follows/file", "/part/file"]);
            eventually("the propagated mount is read-only", || {
                app.try_sh("touch /follows/new").is_err()
            });
            assert_eq!(
                ["/data", "/follows", "/part"].map(|path| app.mounts_at(path).len()),
                [1, stacked, 1]
            );
        }
        driver.crash();
        sh(&format!("while umount --lazy {volume}; do :; done 2>/dev/null"));
        let _driver = Driver::mount(STORAGE, &volume);
        heals(&app, &["/data/file", "/follows/file", "/part/file"]);
        assert_contains(&app.mounts_at("/follows").join("\n"), &["fuse ro,"]);
        assert_eq!(app.mounts_at("/follows").len(), 1);
    });
}

#[test]
fn healing_goes_on_across_restarts_of_the_container_and_of_the_agent() {
    on_node(|node| {
        let (engine, mut agent) = (Containerd::start(node), node.start_agent());
        stock_storage();
        let pod = engine.pod(Pod::via(Way::HookRunc));
        let volume = pod.csi_path("pv");
        let mut driver = Driver::mount(STORAGE, &volume);
        for _ in 0..rounds(2, 20) {
            let app = pod.start(&Container::default().with(mount(&volume, "/data")));
            driver.crash_and_unmount();
            driver = Driver::mount(STORAGE, &volume);
            heals(&app, &["/data/file"]);

            drop(agent);
            driver.crash_and_unmount();
            driver = Driver::mount(STORAGE, &volume);
            assert_contains(&app.try_sh("cat /data/file").unwrap_err(), &["not connected"]);
            agent = node.start_agent();
            heals(&app, &["/data/file"]);
            app.remove();
        }
    });
}

#[test]
fn a_sub_path_that_has_become_a_symlink_and_a_read_only_user_namespace_are_left_dead() {
    on_node(|node| {
        let (engine, journal, _agent) =
            (Containerd::start(node), Journal::start(node), node.start_agent());
        stock_storage();
        write("/srv/host/file", "the host's");
        let pod = engine.pod(Pod::via(Way::ShimRunc));
        let mut mapped = Bundle::new(node, Way::ShimRunc);
        let volumes = [pod.csi_path("pv"), mapped.csi_path("pv")];
        let drivers = volumes.each_ref().map(|volume| Driver::mount(STORAGE, volume));
        let app = pod
            .start(&Container::default().with(mount(&pod.sub_path(&volumes[0], "sub"), "/part")));
        mapped
            .in_user_namespace()
            .bind(mount(&volumes[1], "/data"))
            .bind(mount(&volumes[1], "/frozen"));
        mapped.spec["mounts"].as_array_mut().unwrap().last_mut().unwrap()["options"] =
            ["rbind", "rprivate", "ro", "nosuid", "nodev"].into();
        mapped.start("sleep 600").unwrap();

        drivers.into_iter().for_each(Driver::crash_and_unmount);
        sh(&format!("rm -r {STORAGE}/sub; ln -s /srv/host {STORAGE}/sub"));
        let _drivers = volumes.each_ref().map(|volume| Driver::mount(STORAGE, volume));
        journal.expect(&["cannot heal \"/part\"", "subPath"]);
        journal.expect(&["cannot heal \"/frozen\"", "user namespace"]);
        assert!(!reads(app.pid().into(), "/part/file") && !reads(mapped.pid(), "/frozen/file"));
        assert!(reads(mapped.pid(), "/data/file"));
    });
}

#[test]
fn a_dead_a_hung_and_an_unmounted_volume_are_named_and_hold_up_nothing() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        stock_storage();
        let mut app = Bundle::new(node, Way::ShimRunc);
        let [dead, hung, healthy, absent] =
            ["dead", "hung", "healthy", "absent"].map(|name| app.csi_path(name));
        let [dies, hangs, restarts] =
            [&dead, &hung, &healthy].map(|volume| Driver::mount(STORAGE, volume));
        for (index, volume) in [&dead, &hung, &healthy, &absent].into_iter().enumerate() {
            app.bind(mount(volume, &format!("/v{index}")));
        }
        app.start("sleep 600").unwrap();
        journal.expect(&[&absent, "not mounted", "the node's disk"]);

        dies.crash();
        hangs.hang();
        restarts.crash_and_unmount();
        let _restarted = Driver::mount(STORAGE, &healthy);
        eventually("the healthy volume heals", || reads(app.pid(), "/v2/file"));
        journal.expect(&[&dead, "is dead"]);
        journal.expect(&[&hung, "is hung"]);
        assert!(agent_answers());

        // The runtime itself would wait for the volume, so a program that does nothing stands in.
        write("/etc/mountwarden/node.toml", "runtime = '/bin/true'");
        node.grant(&format!("host_paths = [{{ path = '{hung}', write = true }}]"));
        app.bind(mount(&format!("{hung}/never/looked/up"), "/deep")).run("true").unwrap();
        drop(agent);
    });
}

#[test]
fn seeding_a_volume_that_hangs_is_given_up() {
    on_node(|node| {
        stock_storage();
        let mut app = Bundle::new(node, Way::HookRunc);
        let volume = app.csi_path("pv");
        let driver = Driver::mount(STORAGE, &volume);
        app.annotate("mountwarden/union", "auto").bind(mount(&volume, "/var/log"));
        assert_eq!(app.run("cat /var/log/build.log").unwrap(), "from the image");

        // Stops the daemon after the runtime has mounted, just before our hook.
        let stop = serde_json::json!({"path": "/bin/sh", "args": ["sh", "-c", format!("kill -STOP {}", driver.pid())]});
        app.spec["hooks"]["createRuntime"].as_array_mut().unwrap().insert(0, stop);
        assert_contains(&app.run("true").unwrap_err(), &["did not answer"]);
        driver.crash_and_unmount();
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn a_healthy_btrfs_volume_is_left_alone() {
    on_node(|node| {
        if try_sh("command -v mkfs.btrfs && grep -w btrfs /proc/filesystems").is_err() {
            return node::skip("it needs mkfs.btrfs, and btrfs in the kernel");
        }
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        stock_storage();
        let mut app = Bundle::new(node, Way::ShimRunc);
        let (disk, restarts) = (app.csi_path("disk"), app.csi_path("restarts"));
        driver::make_loop_devices();
        sh(&format!(
            "truncate -s 128M /srv/disk; mkfs.btrfs -q /srv/disk; mount -o loop /srv/disk {disk}"
        ));
        let driver = Driver::mount(STORAGE, &restarts);
        app.bind(mount(&disk, "/a")).bind(mount(&restarts, "/b")).start("sleep 600").unwrap();

        // A container's volumes are looked at in the order of its spec.
        driver.crash_and_unmount();
        let _driver = Driver::mount(STORAGE, &restarts);
        journal.expect(&["healed the CSI volume at \"/b\""]);
        assert!(!journal.messages("").concat().contains("\"/a\""), "{:?}", journal.messages(""));
    });
}
