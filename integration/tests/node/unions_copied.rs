//! A union that is a copy: what it keeps of the image's files, and where it may put them.

use mountwarden_integration::*;

const PATHS: &str = "mountwarden/union-paths";
const POSTGRES: u32 = 70;

/// With a database's private directory in its image, and an emptyDir over that.
fn with_database(mut app: Bundle, uid: u32) -> Bundle {
    sh(&format!(
        "mkdir -p {0}/db/main/wal; cd {0}/db; echo image | tee readme main/one >main/two
         chown -R {POSTGRES} main; chmod -R go= main",
        app.rootfs()
    ));
    let volume = app.empty_dir("db");
    app.as_user(uid).annotate(PATHS, "/db").bind(mount(&volume, "/db"));
    app
}

#[test]
fn a_directory_that_an_init_container_has_replaced_gets_none_of_the_images_files() {
    on_node(|node| {
        for way in Way::EACH {
            let mut init = with_database(Bundle::new(node, way), 0);
            let mut app = with_database(init.sibling(node, way), POSTGRES);
            write(format!("{}/db/newer", app.rootfs()), "");
            init.run("cd /db; rm -r main readme; mkdir main; touch main/restored").unwrap();
            for _ in 0..2 {
                assert_eq!(app.run("cd /db; find * | xargs").unwrap(), "main main/restored newer");
            }
            // A reboot empties a `Memory` volume, and leaves the pod's directory.
            sh(&format!("mount -t tmpfs tmpfs {}", app.empty_dir("db")));
            assert_eq!(app.run("cat /db/main/one").unwrap(), "image");
        }
    });
}

#[test]
fn the_logs_of_a_pod_with_the_annotation_and_a_seed_by_name_get_back_what_is_missing() {
    on_node(|node| {
        let mut app = with_database(Bundle::new(node, Way::ShimRunc), POSTGRES);
        let logs = app.empty_dir("logs");
        app.annotate(PATHS, "*").bind(mount(&logs, "/var/log"));
        let script =
            "ls -d /db/readme /var/log/nginx 2>/dev/null | xargs; rm -rf /db/readme /var/log/*";
        assert_eq!(app.run(script).unwrap(), "/db/readme /var/log/nginx");
        assert_eq!(app.run(script).unwrap(), "/var/log/nginx");
        app.annotate("mountwarden/union", "seed");
        assert_eq!(app.run(script).unwrap(), "/db/readme /var/log/nginx");
    });
}

#[test]
fn a_private_directory_keeps_its_mode_and_its_user_whoever_else_starts_and_in_any_order() {
    on_node(|node| {
        let owner = "stat -c %u:%a /db/main /db/main/one | xargs";
        for (uid, sidecar_is_first) in [(POSTGRES, true), (POSTGRES, false), (1001, false)] {
            let mut init = with_database(Bundle::new(node, Way::ShimRunc), 0);
            let mut sidecar = with_database(init.sibling(node, Way::HookRunc), 1002);
            let mut app = with_database(init.sibling(node, Way::ShimCrun), uid);
            app.annotate("io.kubernetes.cri.container-name", "db");
            sh(&format!("chgrp 2000 {0}; chmod g+s {0}", init.empty_dir("db")));
            init.run("true").unwrap();
            if !sidecar_is_first {
                app.start("sleep 600").unwrap();
            }
            sidecar.start("sleep 600").unwrap();
            for _ in 0..2 {
                sidecar.sh("echo sidecar >>/db/readme");
                app.delete();
                sidecar.delete();
                sidecar.start("sleep 600").unwrap();
                app.start("sleep 600").unwrap();
                assert_eq!(app.sh(owner), format!("{uid}:700 {uid}:600"));
            }
        }
    });
}

#[test]
fn the_way_to_a_mount_within_a_union_has_the_images_mode_under_the_hook_too() {
    on_node(|node| {
        for way in Way::EACH {
            let mut app = with_database(Bundle::new(node, way), POSTGRES);
            let wal = app.empty_dir("wal");
            let seen =
                app.bind(mount(&wal, "/db/main/wal")).run("stat -c %u:%a /db/main; ls /db/main");
            assert_eq!(seen.unwrap(), "70:700\none\ntwo\nwal", "{way:?}");
        }
    });
}

#[test]
fn a_copy_that_a_power_cut_has_emptied_is_made_again_and_one_that_the_pod_has_emptied_is_not() {
    on_node(|node| {
        let mut app = with_database(Bundle::new(node, Way::ShimRunc), POSTGRES);
        app.run(": >/db/main/one; rm /db/main/two; touch /db/main/two").unwrap();
        let (image, volume) = (format!("{}/db", app.rootfs()), app.empty_dir("db"));
        sh(&format!(
            ": >{volume}/readme; for file in readme main/two; do touch -r {image}/$file {volume}/$file; done"
        ));
        assert_eq!(app.run("cd /db; grep -r . .").unwrap(), "./readme:image");
    });
}

#[test]
fn hard_links_stay_and_count_once() {
    on_node(|node| {
        write("/etc/mountwarden/node.toml", "seed_max_size = '128KiB'");
        let mut app = with_database(Bundle::new(node, Way::ShimRunc), 1001);
        write(format!("{}/db/a", app.rootfs()), [1; 100 << 10]);
        sh(&format!("cd {}/db; ln a b; ln a main/wal/c", app.rootfs()));
        let seen = app.run("cd /db; echo new >b; cat a main/wal/c; stat -c %h a");
        assert_eq!((seen.unwrap(), app.has_hook()), ("new\nnew\n3".into(), false));
    });
}

#[test]
fn on_a_host_path_a_union_goes_only_where_its_user_could_write() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant("host_paths = [{ path = '/srv/logs', write = true }]");
        let listing = || sh("cd /srv/logs; find . -type f | sort | xargs");
        for way in Way::EACH {
            sh("rm -rf /srv/logs; mkdir -m 700 /srv/logs; mkdir -m 777 /srv/logs/nginx");
            let mut app = Bundle::new(node, way);
            app.as_user(1001).bind(mount("/srv/logs", "/var/log"));
            assert!(app.annotate("mountwarden/union", "overlay").run("true").is_err());
            app.annotate("mountwarden/union", "seed").run("true").unwrap();
            assert_eq!(listing(), "");

            sh("chmod 755 /srv/logs");
            app.run("true").unwrap();
            assert_eq!(listing(), "./nginx/access.log ./nginx/error.log");

            sh(
                "rm /srv/logs/nginx/*; chmod 700 /srv/logs/nginx; chgrp 2000 /srv/logs; chmod 770 /srv/logs",
            );
            app.spec["process"]["user"]["additionalGids"] = [2000].into();
            app.run("true").unwrap();
            assert_eq!(listing(), "./build.log");
        }
        journal.expect(&["not copied", "cannot write", "/var/log/build.log"]);
        journal.expect(&["cannot overlay", "cannot write"]);

        node.grant("host_paths = [{ path = '/srv/logs', make_writable = true }]");
        sh("rm -rf /srv/logs; mkdir -m 700 /srv/logs");
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.as_user(1001)
            .annotate("mountwarden/union", "seed")
            .bind(mount("/srv/logs", "/var/log"));
        assert_eq!(app.run("cat /var/log/build.log").unwrap(), "from the image");
    });
}

#[test]
fn a_log_that_is_a_link_to_stdout_gives_a_warning_once_a_second_container_has_the_volume() {
    on_node(|node| {
        let journal = Journal::start(node);
        let warnings = || journal.messages("PRIORITY=4");
        for (index, sidecar_is_first) in [false, true].into_iter().enumerate() {
            let mut app = Bundle::new(node, Way::ShimRunc);
            let (mut sidecar, volume) = (app.sibling(node, Way::ShimRunc), app.empty_dir("logs"));
            sh(&format!("ln -sf /dev/stdout {}/var/log/nginx/access.log", app.rootfs()));
            app.bind(mount(&volume, "/var/log"));
            sidecar.bind(mount(&volume, "/logs").read_only());
            let mut order =
                if sidecar_is_first { [&mut sidecar, &mut app] } else { [&mut app, &mut sidecar] };
            for (earlier, container) in order.iter_mut().enumerate() {
                container.start("sleep 600").unwrap();
                assert_eq!(warnings().len(), index + earlier);
            }
            assert_contains(
                &warnings()[index],
                &["nginx/access.log", "mountwarden/union: \"off\""],
            );
            assert_eq!(sidecar.sh("readlink /logs/nginx/access.log"), "/dev/stdout");
        }
    });
}
