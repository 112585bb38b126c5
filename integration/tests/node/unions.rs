//! A volume on /var/log shows the image's content too.

use mountwarden_integration::nginx::{assert_logs_request, nginx, serves_a_request};
use mountwarden_integration::*;

#[test]
fn nginx_starts_on_an_overlay_of_a_whole_empty_dir_or_a_sub_path_and_nothing_is_left_behind() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        let before = node.mounts();
        for way in Way::EACH.into_iter().chain([Way::Both]) {
            for sub_path in [None, Some("tenant_web_app")] {
                let pod = engine.pod(Pod::via(way).annotated("mountwarden/union", "overlay"));
                let volume = pod.empty_dir("logs");
                let source = sub_path.map_or(volume.clone(), |name| pod.sub_path(&volume, name));
                let with_pod = node.mounts();
                let app = pod.start(&nginx().with(mount(&source, "/var/log")));

                serves_a_request(&app);
                assert_logs_request(&format!("{volume}/{}", sub_path.unwrap_or("")));
                assert_eq!(app.file_system_at("/var/log"), "overlay", "{way:?}");
                assert_eq!(
                    app.sh("grep -c '^mountwarden /var/log .*nosuid,nodev' /proc/mounts"),
                    "1"
                );
                let new: Vec<_> =
                    node.mounts().into_iter().filter(|point| !with_pod.contains(point)).collect();
                assert_eq!(new, [format!("{}/rootfs", app.bundle())]);

                app.remove();
                assert_eq!(node.container_state(), "", "{way:?}");
                pod.delete();
            }
        }
        assert_eq!(node.mounts(), before);
    });
}

#[test]
fn podman_gets_a_union_only_where_it_asks() {
    on_node(|node| {
        let _agent = node.start_agent();
        let podman = Podman::start(node);
        for way in Way::EACH {
            sh("rm -rf /srv/logs; mkdir -p /srv/logs");
            let plain = podman
                .run(&Pod::via(way), &Container::default().with(mount("/srv/logs", "/var/log")));
            assert_eq!(plain.sh("ls /var/log"), "");
            plain.remove();

            for (strategy, file_system) in
                [("overlay", "overlay"), ("auto", "tmpfs"), ("seed", "tmpfs")]
            {
                sh("rm -rf /srv/logs/*");
                let pod = Pod::via(way).annotated("mountwarden/union", strategy);
                let app = podman.run(&pod, &nginx().with(mount("/srv/logs", "/var/log")));
                serves_a_request(&app);
                assert_logs_request("/srv/logs");
                assert_eq!(app.file_system_at("/var/log"), file_system, "{way:?} {strategy}");
                app.remove();
                assert_eq!(node.container_state(), "", "{way:?} {strategy}");
            }
        }
    });
}

#[test]
fn without_mountwarden_or_with_the_opt_out_nginx_dies() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        let opted_out = Way::EACH.map(|way| Pod::via(way).annotated("mountwarden/union", "off"));
        for pod in opted_out.into_iter().chain([Pod::via(Way::Bare)]) {
            let pod = engine.pod(pod);
            let volume = pod.empty_dir("logs");
            let app = pod.start(&nginx().with(mount(&volume, "/var/log")));
            assert_eq!(app.wait(), 1);
            assert_contains(&app.output(), &["/var/log/nginx/error.log", "No such file"]);
            assert_eq!(sh(&format!("ls -A {volume}")), "");
            pod.delete();
        }
    });
}

#[test]
fn a_union_survives_a_restart_a_read_only_root_a_non_root_user_and_a_memory_volume() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        for way in Way::EACH {
            for (in_memory, sub_path) in [(false, false), (true, false), (true, true)] {
                let pod = engine.pod(Pod::via(way));
                let root = if in_memory {
                    pod.memory_empty_dir("logs", "8m")
                } else {
                    pod.empty_dir("logs")
                };
                let source = if sub_path { pod.sub_path(&root, "app") } else { root.clone() };
                let container =
                    Container { user: 33, command: nginx().command, ..Container::hardened() };
                for life in 1..=2 {
                    let app = pod.start(&container.clone().with(mount(&source, "/var/log")));
                    serves_a_request(&app);
                    let requests = || read(format!("{source}/nginx/access.log")).lines().count();
                    eventually("each life's request is logged", || requests() == life);
                    assert_eq!(app.file_system_at("/var/log"), "tmpfs");
                    assert_eq!(
                        app.sh("cat /var/log/build.log; stat -c %u:%g:%a /var/log/nginx/error.log"),
                        "from the image\n33:4:640"
                    );
                    app.remove();
                }
                pod.delete();
            }
        }
    });
}

#[test]
fn logs_that_are_links_to_stdout_stay_so() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        let image = Image::default()
            .with_layer("mkdir -p var/log/nginx; ln -s /dev/stdout var/log/nginx/access.log");
        for strategy in ["overlay", "seed"] {
            let pod = engine.pod(Pod::via(Way::ShimRunc).annotated("mountwarden/union", strategy));
            let app = pod.start(
                &Container { image: image.clone(), ..nginx() }
                    .with(mount(&pod.empty_dir("logs"), "/var/log")),
            );
            serves_a_request(&app);
            eventually("the request is in its output", || app.output().contains("GET /greeting"));
            pod.delete();
        }
    });
}

#[test]
fn a_collectors_host_path_and_a_read_only_volume_are_untouched() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        node.grant("host_paths = [{ path = '/var/log', write = true }]");
        for way in Way::EACH {
            let pod = engine.pod(Pod::via(way));
            let collector = pod.start(&Container::default().with(mount("/var/log", "/var/log")));
            assert_eq!(collector.sh("ls /var/log"), "pods");
            let reader = pod.start(
                &Container::default().with(mount(&pod.empty_dir("logs"), "/var/log").read_only()),
            );
            assert_eq!(reader.sh("ls /var/log"), "");
            pod.delete();
        }
    });
}

#[test]
fn an_overlay_keeps_the_volumes_flags_and_the_mounts_beneath_it() {
    on_node(|node| {
        let _agent = node.start_agent();
        for way in Way::EACH {
            let mut bundle = Bundle::new(node, way);
            let (logs, inner) = (bundle.empty_dir("logs"), bundle.empty_dir("inner"));
            write(format!("{inner}/note"), "inner");
            bundle.annotate("mountwarden/union", "overlay").bind(mount(&logs, "/var/log"));
            bundle.spec["mounts"].as_array_mut().unwrap().last_mut().unwrap()["options"] =
                ["rbind", "rprivate", "noexec"].into();
            bundle
                .bind(mount(&inner, "/var/log/nginx/inner").read_only())
                .start("sleep 600")
                .unwrap();
            assert_contains(
                &bundle.mounts_at("/var/log").pop().unwrap(),
                &["overlay", "nosuid,nodev,noexec"],
            );
            assert_eq!(
                bundle.sh("cat /var/log/nginx/inner/note; test -e /var/log/nginx/access.log"),
                "inner"
            );
            assert_contains(
                &bundle.try_sh("touch /var/log/nginx/inner/x").unwrap_err(),
                &["Read-only"],
            );
            bundle.delete();
        }
    });
}

#[test]
fn seeding_keeps_owners_modes_links_and_holes_and_overwrites_nothing() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        let volume = bundle.empty_dir("logs");
        sh(&format!(
            "cd {}/var/log; truncate -s 1T lastlog; echo end >>lastlog; ln -s /etc/shadow link
             install -m 4755 /dev/null setuid; mknod disk b 8 0; mkfifo fifo; install -d -o 7 -g 8 -m 2750 private
             mkdir {volume}/nginx; echo mine >{volume}/nginx/access.log",
            bundle.rootfs()
        ));
        bundle
            .annotate("mountwarden/union", "seed")
            .bind(mount(&volume, "/var/log"))
            .run("true")
            .unwrap();
        let listing =
            sh(&format!("cd {volume}; find . -mindepth 1 -printf '%P %y %U:%G %m\\n' | sort"));
        let expected = "build.log f 0:0 644\nlastlog f 0:0 644\nlink l 0:0 777\nnginx d 0:0 755\nnginx/access.log f 0:0 644\n\
                        nginx/error.log f 33:4 640\nprivate d 7:8 2750\nsetuid f 0:0 755";
        assert_eq!(listing, expected);
        assert_eq!(read(format!("{volume}/nginx/access.log")), "mine\n");
        assert_eq!(
            sh(&format!("cd {volume}; tail -c 4 lastlog; du -k lastlog | cut -f 1; readlink link")),
            "end\n4\n/etc/shadow"
        );
    });
}

#[test]
fn no_symlink_in_an_image_or_a_volume_leads_to_the_host() {
    on_node(|node| {
        let _agent = node.start_agent();
        write("/srv/host/secret", "the host's");
        for strategy in ["overlay", "seed"] {
            for link in ["/srv/host", "../../../../../../../../srv/host"] {
                let mut bundle = Bundle::new(node, Way::ShimRunc);
                let volume = bundle.empty_dir("logs");
                sh(&format!(
                    "cd {}; mkdir -p srv/host/planted; touch srv/host/own srv/host/planted/file
                     rm -r var/log; ln -s {link} var/log; ln -s /srv/host {volume}/planted",
                    bundle.rootfs()
                ));
                bundle.annotate("mountwarden/union", strategy).bind(mount(&volume, "/var/log"));
                assert_eq!(bundle.run("ls /var/log/").unwrap(), "own\nplanted");
                assert_eq!(sh("ls -A /srv/host"), "secret");
            }
        }
    });
}

#[test]
fn a_union_that_was_asked_for_and_fails_is_refused_with_its_cause_and_leaves_the_volume_as_it_was()
{
    on_node(|node| {
        let _agent = node.start_agent();
        write("/etc/mountwarden/node.toml", "seed_max_size = '4MiB'");
        for (strategy, content, cause) in [
            ("overlay", "true", "the root of its own mount"),
            ("seed", "head -c 2M /dev/zero >nginx/big", "No space left"),
            ("auto", "head -c 5M /dev/zero >big", "seed_max_size"),
            ("auto", "mkdir -p $(printf 'd/%.0s' {1..70})", "directories deep"),
        ] {
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            let volume = bundle.empty_dir("logs");
            sh(&format!(
                "mount -t tmpfs -o size=1m tmpfs {volume}; echo kept >{volume}/old; cd {}/var/log; {content}",
                bundle.rootfs()
            ));
            bundle.annotate("mountwarden/union", strategy).bind(mount(&volume, "/var/log"));
            assert_contains(&bundle.run("true").unwrap_err(), &[cause, "mountwarden/union: off"]);
            assert_eq!(sh(&format!("cd {volume}; ls -A; cat old")), "old\nkept");
            assert_eq!(node.container_state(), "");

            node.set_policy("defaults.mode = 'audit'");
            assert_eq!(bundle.run("ls -A /var/log").unwrap(), "old");
            node.set_policy("version = 1");
        }
    });
}

#[test]
fn a_union_in_a_user_namespace_keeps_the_images_owners() {
    on_node(|node| {
        let _agent = node.start_agent();
        for strategy in ["overlay", "seed"] {
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            let volume = bundle.empty_dir("logs");
            bundle
                .in_user_namespace()
                .annotate("mountwarden/union", strategy)
                .bind(mount(&volume, "/var/log"));
            assert_eq!(
                bundle
                    .run("echo more >>/var/log/build.log; stat -c %u /var/log/build.log")
                    .unwrap(),
                "0"
            );
            assert_eq!(read(format!("{volume}/build.log")), "from the image\nmore\n");
        }
    });
}
