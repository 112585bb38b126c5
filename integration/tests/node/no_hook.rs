//! While the agent runs, the shim spares most containers the hook. They get all that it would
//! have given them.

use mountwarden_integration::node::{BIN, agent_answers, rounds};
use mountwarden_integration::*;
use rustix::process::Signal;
use serde_json::{Value, json};

const STORAGE: &str = "/srv/storage";

/// With a log volume, and a CSI volume on `/data`.
fn ordinary_pod(node: &Node, way: Way) -> (Bundle, Driver) {
    write(format!("{STORAGE}/file"), "stored");
    let mut app = Bundle::new(node, way);
    let (logs, volume) = (app.empty_dir("logs"), app.csi_path("pv"));
    app.bind(mount(&logs, "/var/log")).bind(mount(&volume, "/data"));
    (app, Driver::mount(STORAGE, &volume))
}

fn restart(driver: Driver, app: &Bundle) -> Driver {
    driver.crash_and_unmount();
    Driver::mount(STORAGE, &app.csi_path("pv"))
}

fn is_adopted(app: &Bundle) {
    eventually("it is adopted", || app.record()["process"]["pid"] == app.pid());
}

fn leaves_nothing(node: &Node) {
    eventually("its record is gone", || !node.has_records());
}

#[test]
fn an_ordinary_pod_has_a_hook_only_where_no_agent_could_adopt_it() {
    on_node(|node| {
        for way in Way::SHIMS {
            let (mut app, _driver) = ordinary_pod(node, way);
            let mut needs_hook = || {
                sh(&format!("rm -rf {}/*", app.empty_dir("logs")));
                let script = "cat /var/log/build.log /data/file; : >>/var/log/nginx/access.log";
                assert_eq!(app.as_user(1001).run(script).unwrap(), "from the image\nstored");
                leaves_nothing(node);
                let as_written = app.spec.to_string();
                let is_edited = read(app.config()) != as_written;
                assert_eq!(is_edited, app.has_hook());
                is_edited
            };
            let agent = node.start_agent();
            assert!(!needs_hook());
            // As the agent of an earlier release leaves it.
            write("/run/mountwarden/agent.lock", "");
            assert!(needs_hook());
            drop(agent);
            drop(node.start_agent());
            assert!(needs_hook());

            let apart = format!("unshare -m --propagation unchanged {BIN}/mountwarden-agent");
            let _agent = Daemon::start("agent", &apart);
            eventually("the agent answers", agent_answers);
            assert!(needs_hook());
        }
    });
}

#[test]
fn what_needs_the_container_s_own_mounts_keeps_the_hook() {
    on_node(|node| {
        let _agent = node.start_agent();
        node.grant("capabilities = 'SYS_ADMIN'\nhost_paths = [{ path = '/srv/storage' }]");
        write("/etc/mountwarden/node.toml", "seed_max_size = '64KiB'");
        let changes: [fn(&mut Bundle); 6] = [
            |app| _ = app.add_capability("CAP_SYS_ADMIN"),
            |app| _ = app.in_user_namespace(),
            |app| _ = app.annotate("mountwarden/union", "overlay"),
            |app| write(format!("{}/var/log/big", app.rootfs()), [0; 128 << 10]),
            |app| _ = app.bind(mount(STORAGE, "/host").read_only()),
            |app| _ = app.bind(mount(&app.empty_dir("inner"), "/var/log/nginx")),
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let (mut app, _driver) = ordinary_pod(node, Way::ShimRunc);
            change(&mut app);
            assert_eq!(app.run("cat /var/log/build.log").unwrap(), "from the image");
            assert!(app.has_hook(), "{index}");
            assert!(!node.has_records());
        }
    });
}

#[test]
fn logs_that_another_seed_leaves_no_room_for_get_an_overlay() {
    on_node(|node| {
        let _agent = node.start_agent();
        let unions = "[[union]]\npath = '/var/log'\n[[union]]\npath = '/a'\nstrategy = 'seed'";
        node.set_policy(unions);
        write("/etc/mountwarden/node.toml", "seed_max_size = '256KiB'");
        let mut app = Bundle::new(node, Way::ShimRunc);
        for (name, path) in [("a", "/a"), ("logs", "/var/log")] {
            write(format!("{}{path}/big", app.rootfs()), [1; 160 << 10]);
            app.bind(mount(&app.empty_dir(name), path));
        }
        assert_eq!(app.run("cat /a/big /var/log/big | wc -c").unwrap(), (320 << 10).to_string());
    });
}

#[test]
fn the_shim_records_each_volume_where_the_runtime_then_puts_it() {
    const PLACES: [&str; 14] = [
        "/a",
        "/a/b",
        "/b",
        "/relative",
        "/relative/b",
        "/absolute/c",
        "/dangling",
        "/above/d",
        "/chain/e",
        "/to-dev/f",
        "/dev/linked",
        "/dev/shm/g",
        "//a/./h/",
        "/relative/../i",
    ];
    on_node(|node| {
        let mut random = fastrand::Rng::with_seed(13);
        let alone = PLACES.map(|place| vec![place]);
        let pair = |_| random.choose_multiple(PLACES, 2).into_iter().rev().collect();
        let layouts = Vec::from_iter(alone.into_iter().chain((0..rounds(12, 150)).map(pair)));
        for way in Way::SHIMS {
            let record_all = || {
                Vec::from_iter(layouts.iter().map(|places| {
                    let mut app = Bundle::new(node, way);
                    sh(&format!(
                        "cd {}; mkdir -p a/b dev; ln -s a/b relative; ln -s /a absolute
                         ln -s /no/where dangling; ln -s ../../a above; ln -s relative/.. chain
                         ln -s /dev to-dev; ln -s /b dev/linked",
                        app.rootfs()
                    ));
                    for (index, place) in places.iter().enumerate() {
                        app.bind(mount(&app.empty_dir(&index.to_string()), place));
                    }
                    // crun cannot make the target of a link.
                    let points = app.start("exec sleep 600").ok().map(|_| {
                        let binds = app.record()["binds"].as_array().unwrap().clone();
                        app.delete();
                        Value::from_iter(binds.iter().map(|bind| bind["mount_point"].clone()))
                    });
                    (points, app.has_hook())
                }))
            };
            let seen = record_all();
            let _agent = node.start_agent();
            let told = record_all();
            for ((places, seen), told) in layouts.iter().zip(&seen).zip(&told) {
                assert_eq!((&told.0, seen.1), (&seen.0, true), "{way:?} {places:?}");
            }
            assert_eq!(told[4], (Some(json!(["/a/b/b"])), false));
            let spared = told.iter().filter(|(points, has_hook)| points.is_some() && !has_hook);
            assert!(spared.count() > PLACES.len(), "{told:?}");
        }
    });
}

#[test]
fn a_volume_heals_even_if_the_agent_and_the_driver_died_before_the_adoption() {
    on_node(|node| {
        for way in Way::SHIMS {
            let (mut app, driver) = ordinary_pod(node, way);
            let agent = node.start_agent();
            agent.signal(Signal::STOP);
            app.start("exec sleep 600").unwrap();
            assert_eq!((app.has_hook(), &app.record()["ready"]), (false, &json!(false)));
            drop(agent);
            let driver = restart(driver, &app);
            assert!(app.try_sh("cat /data/file").is_err());

            let _agent = node.start_agent();
            eventually("it heals", || app.try_sh("cat /data/file").is_ok());
            let _driver = restart(driver, &app);
            eventually("it heals again", || app.try_sh("cat /data/file").is_ok());
            app.delete();
            leaves_nothing(node);
        }
    });
}

#[test]
fn nothing_is_mounted_in_a_root_or_a_namespace_that_the_tenant_chose() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        for (name, leave) in [("chroot", "chroot /own"), ("unshare", "unshare -Um")] {
            let (mut app, driver) = ordinary_pod(node, Way::ShimRunc);
            let own = app.empty_dir("own");
            sh(&format!("mkdir {own}/data; cp /bin/busybox {own}/sleep"));
            app.annotate("io.kubernetes.cri.sandbox-name", name).bind(mount(&own, "/own"));
            let sleep = if name == "chroot" { "/sleep" } else { "/own/sleep" };
            agent.signal(Signal::STOP);
            app.start(&format!("exec busybox {leave} {sleep} 600")).unwrap();
            let process = format!("/proc/{}", app.pid());
            eventually("it has left", || read(format!("{process}/comm")) == "sleep\n");
            agent.signal(Signal::CONT);
            is_adopted(&app);
            assert_eq!((app.has_hook(), &app.record()["mount_namespace"]), (false, &json!(0)));

            let before = read(format!("{process}/mountinfo"));
            let _driver = restart(driver, &app);
            journal.expect(&[name, "cannot heal \"/data\"", "has left its root or its mount"]);
            assert_eq!(read(format!("{process}/mountinfo")), before);
        }
    });
}

#[test]
fn a_container_that_is_not_adopted_yet_counts_as_its_pod_s() {
    on_node(|node| {
        let agent = node.start_agent();
        agent.signal(Signal::STOP);
        for way in Way::SHIMS {
            let mut first = Bundle::new(node, way);
            let (mut second, volume) = (first.sibling(node, way), first.empty_dir("shared"));
            first.as_user(1001).bind(mount(&volume, "/logs")).start("exec sleep 600").unwrap();
            assert!(!first.has_hook());

            second.annotate("mountwarden/union-paths", "/var/log/nginx").as_user(1002);
            second.bind(mount(&volume, "/var/log/nginx")).start("exec sleep 600").unwrap();
            // An overlay would not see the first one's changes.
            assert_eq!(second.file_system_at("/var/log/nginx"), "tmpfs");
            first.sh("echo first >>/logs/access.log");
            assert_eq!(second.sh("cat /var/log/nginx/access.log"), "first");
        }
    });
}

#[test]
fn a_create_that_fails_leaves_no_record_and_takes_none() {
    on_node(|node| {
        let _agent = node.start_agent();
        for way in Way::SHIMS {
            let (mut app, driver) = ordinary_pod(node, way);
            app.spec["process"]["cwd"] = json!("/var/log/build.log");
            assert!(app.run("true").is_err() && !app.has_hook());
            leaves_nothing(node);

            app.spec["process"]["cwd"] = json!("/");
            app.start("exec sleep 600").unwrap();
            assert_contains(&app.start("exec sleep 600").unwrap_err(), &["exist"]);
            is_adopted(&app);
            let _driver = restart(driver, &app);
            eventually("it heals", || app.try_sh("cat /data/file").is_ok());
            app.delete();
            leaves_nothing(node);
        }
    });
}
