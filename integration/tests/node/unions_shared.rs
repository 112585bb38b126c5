//! A union is one directory for all the containers that mount its volume.

use mountwarden_integration::*;

const WRITER: &str = "exec 3>>/var/app/held.log; n=0
    until [ -e /tmp/stop ]; do
      n=$((n + 1)); echo $n >>/var/app/nginx/access.log; echo $n >&3; usleep 500
    done; echo $n >/tmp/count.new; mv /tmp/count.new /tmp/count; exec sleep 600";

const PATHS: &str = "mountwarden/union-paths";

fn container() -> Container {
    let layer = "mkdir -p var/app/nginx; cd var/app; touch nginx/{access,error}.log; echo from the image >build.log";
    Container { image: Image::default().with_layer(layer), ..Container::default() }
}

fn numbers(text: &str) -> Vec<u32> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_sidecar_that_starts_later_rotates_the_log_and_no_line_is_lost() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        let cases = [("", "overlay"), ("app", "overlay"), ("app", "auto"), ("", "auto")];
        for (way, (sub_path, strategy)) in Way::EACH.into_iter().zip(cases) {
            let pod = Pod::via(way).annotated(PATHS, "/var/app");
            let pod = engine.pod(pod.annotated("mountwarden/union", strategy));
            let volume = pod.empty_dir("logs");
            let source =
                if sub_path.is_empty() { volume.clone() } else { pod.sub_path(&volume, sub_path) };
            let app = pod.start(&container().running(WRITER).with(mount(&source, "/var/app")));
            app.sh(
                "rm /var/app/nginx/error.log; until [ -s /var/app/held.log ]; do usleep 1000; done",
            );

            let sidecar = pod.start(&container().named("rotate").with(mount(&volume, "/logs")));
            assert_eq!(app.file_system_at("/var/app") == "overlay", strategy == "overlay");
            sidecar.sh(&format!(
                "cd /logs/{sub_path}/nginx; for n in 1 2 3; do mv access.log access.log.$n; until [ -s access.log ]; do usleep 1000; done; done"
            ));
            let count =
                app.sh("touch /tmp/stop; until cat /tmp/count; do usleep 1000; done 2>/dev/null");
            let expected: Vec<u32> = (1..=count.parse().unwrap()).collect();
            assert_eq!(
                numbers(&sh(&format!("cd {source}/nginx; cat access.log.[123] access.log"))),
                expected
            );
            assert_eq!(numbers(&read(format!("{source}/held.log"))), expected);

            app.sh("mv /var/app/build.log /var/app/renamed.log");
            assert_eq!(sidecar.sh(&format!("cat /logs/{sub_path}/renamed.log")), "from the image");
            assert_eq!(sidecar.sh("find /logs -name error.log"), "");
            pod.delete();
        }
    });
}

/// Its image has more in `/app` than may be copied.
fn with_large_content(mut app: Bundle) -> Bundle {
    write("/etc/mountwarden/node.toml", "seed_max_size = '64KiB'");
    write(format!("{}/app/big", app.rootfs()), [1; 128 << 10]);
    sh(&format!("cd {}/app; mkdir db m; echo image | tee small gone >db/table", app.rootfs()));
    let volume = app.empty_dir("app");
    app.annotate(PATHS, "/app").bind(mount(&volume, "/app"));
    app
}

fn sidecar_of(app: &Bundle, node: &Node, way: Way) -> Bundle {
    let mut sidecar = app.sibling(node, way);
    sidecar.bind(mount(&app.empty_dir("app"), "/mnt"));
    sidecar
}

#[test]
fn an_overlay_of_large_content_outlives_the_container_that_made_it() {
    on_node(|node| {
        let _agent = node.start_agent();
        for way in Way::EACH {
            let mut app = with_large_content(Bundle::new(node, way));
            let mut sidecar = sidecar_of(&app, node, way);
            app.as_user(1001).start("sleep 600").unwrap();
            sidecar.as_user(1001).start("sleep 600").unwrap();
            assert_eq!(sidecar.file_system_at("/mnt"), "overlay");
            app.delete();
            sidecar.sh("cd /mnt; echo sidecar >>small; rm gone");

            app.start("sleep 600").unwrap();
            assert_eq!(app.sh("stat -c %d:%i /app/small"), sidecar.sh("stat -c %d:%i /mnt/small"));
            sidecar.delete();
            let seen = app.sh("cd /app; echo app >>db/table; ls; cat small db/table");
            assert_eq!(seen, "big\ndb\nm\nsmall\nimage\nsidecar\nimage\napp");
            app.delete();
            assert_eq!(node.container_state(), "");
        }
    });
}

#[test]
fn beside_a_container_on_the_plain_volume_a_union_is_a_copy_or_is_refused_with_the_reason() {
    on_node(|node| {
        for way in [Way::ShimRunc, Way::HookRunc] {
            let mut app = with_large_content(Bundle::new(node, way));
            // As one that started while the NRI plugin was away, it has no record.
            let mut sidecar = sidecar_of(&app, node, Way::Bare);
            sidecar.start("sleep 600").unwrap();
            let refusal = app.run("true").unwrap_err();
            assert_contains(&refusal, &["seed_max_size", "sidecar", "has the plain volume"]);
            assert_eq!(sidecar.sh("ls -A /mnt"), "");

            sh(&format!("rm {}/app/big", app.rootfs()));
            app.annotate("mountwarden/union", "overlay").run("rm /app/gone").unwrap();
            assert_eq!(sidecar.sh("cat /mnt/small"), "image");
            sidecar.delete();
            let seen = app.run("ls /app; grep -c ' /app overlay' /proc/mounts || true");
            assert_eq!(seen.unwrap(), "db\nm\nsmall\n0");
        }
    });
}

#[test]
fn what_was_deleted_in_an_overlay_stays_deleted_whoever_has_the_volume_in_between() {
    on_node(|node| {
        let journal = Journal::start(node);
        for way in [Way::ShimCrun, Way::HookRunc] {
            let mut app = with_large_content(Bundle::new(node, way));
            let mut sidecar = sidecar_of(&app, node, way);
            app.run("cd /app; rm -r gone small db; mkdir db; touch db/own").unwrap();
            assert_eq!(sidecar.run("ls /mnt; echo sidecar >/mnt/small").unwrap(), "db");
            journal.expect(&["sidecar", "shows only what the pod has written"]);
            let show = "cd /app; cat small; find * | sort | xargs";
            assert_eq!(app.run(show).unwrap(), "sidecar\nbig db db/own m small");

            sidecar.start("sleep 600").unwrap();
            write("/etc/mountwarden/node.toml", "seed_max_size = '1MiB'");
            assert_eq!(app.run(show).unwrap(), "sidecar\nbig db db/own m small");
            assert_eq!(sidecar.sh("ls /mnt | xargs"), "big db m small");
            sidecar.delete();
        }
    });
}

#[test]
fn a_container_that_outlives_the_whole_overlay_on_a_sub_path_still_shares_its_part() {
    on_node(|node| {
        let mut app = with_large_content(Bundle::new(node, Way::ShimRunc));
        let mut sidecar = app.sibling(node, Way::ShimCrun);
        app.start("sleep 600").unwrap();
        let part = sidecar.sub_path(&app.empty_dir("app"), "db");
        sidecar.bind(mount(&part, "/mnt").read_only()).start("sleep 600").unwrap();
        assert_eq!(sidecar.sh("ls /mnt"), "table");
        assert_contains(&sidecar.try_sh("touch /mnt/new").unwrap_err(), &["Read-only"]);

        app.delete();
        app.start("sleep 600").unwrap();
        app.sh("cd /app/db; mv table renamed; test -s ../big");
        assert_eq!(app.sh("stat -c %d:%i /app/db/renamed"), sidecar.sh("stat -c %d:%i /mnt/*"));
    });
}

#[test]
fn a_sidecars_fuse_mount_on_a_union_or_within_it_gets_the_apps_writes() {
    on_node(|node| {
        let _agent = node.start_agent();
        node.grant("fuse = true");
        for strategy in ["auto", "overlay"] {
            for point in ["/srv/files", "/srv/files/m"] {
                let mut app = Bundle::new(node, Way::ShimRunc);
                app.annotate(PATHS, "*").annotate("mountwarden/union", strategy);
                let mut sidecar =
                    app.annotate("mountwarden/fuse", "sidecar").sibling(node, Way::ShimRunc);
                let (volume, store) = (app.empty_dir("data"), app.empty_dir("store"));
                sidecar.bind(mount(&volume, "/srv/files")).bind(mount(&store, "/store"));
                sidecar.as_user(1001).start("sleep 600").unwrap();
                sidecar.sh(&format!("mkdir -p {point}; bindfs -o nonempty /store {point}"));
                app.as_user(1001).bind(mount(&volume, "/srv/files"));
                app.run(&format!("echo stored >{point}/upload")).unwrap();
                assert_eq!(read(format!("{store}/upload")), "stored\n", "{strategy} {point}");
                sidecar.delete();
            }
        }
    });
}
