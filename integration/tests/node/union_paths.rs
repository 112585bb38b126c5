//! `mountwarden/union-paths`: a pod names the emptyDirs that are to show its image.

use mountwarden_integration::*;

const PATHS: &str = "mountwarden/union-paths";
const IMAGE: &str =
    "mkdir -p run/app var/cache/nginx/client_temp var/lib/app/{tls,cache}; ln -s /run var/run
    cd var/lib/app; echo default >default.conf; echo image >tls/key; echo cached >cache/entry";

fn bundle(node: &Node, way: Way, paths: &str) -> Bundle {
    let mut app = Bundle::new(node, way);
    sh(&format!("cd {}; {IMAGE}", app.rootfs()));
    app.as_user(1001).annotate(PATHS, paths).spec["root"]["readonly"] = true.into();
    app
}

fn with_empty_dir(app: &mut Bundle, path: &str) -> String {
    let volume = app.empty_dir(&path[1..].replace('/', "-"));
    app.bind(mount(&volume, path));
    volume
}

#[test]
fn a_hardened_pod_writes_the_images_files_into_its_empty_dirs_and_keeps_its_secrets() {
    on_node(|node| {
        let engine = Containerd::start(node);
        node.set_policy("defaults.profile = 'restricted'");
        let image = Image::default().with_layer(IMAGE);
        let listed = "/var/cache/nginx, /var/lib/app/,/var/run";
        let ways = Way::EACH.into_iter().zip(["*", listed, listed, "*"]);
        for ((way, paths), strategy) in ways.flat_map(|it| [(it, "auto"), (it, "overlay")]) {
            let pod = Pod::via(way).annotated(PATHS, paths);
            let pod = engine.pod(pod.annotated("mountwarden/union", strategy));
            let (data, secret) =
                (pod.empty_dir("app"), format!("{}/volumes/kubernetes.io~secret/tls", pod.dir));
            write(format!("{secret}/key"), "secret");
            sh(&format!("chmod -R a+w {secret}"));
            let container = Container { image: image.clone(), ..Container::hardened() }
                .with(mount(&pod.empty_dir("cache"), "/var/cache/nginx"))
                .with(mount(&pod.empty_dir("run"), "/run"))
                .with(mount(&data, "/var/lib/app"))
                .with(mount(&secret, "/var/lib/app/tls").read_only());

            let app = pod.start(&container);
            for path in ["/run", "/var/cache/nginx", "/var/lib/app"] {
                assert_eq!(
                    app.file_system_at(path) == "overlay",
                    strategy == "overlay",
                    "{way:?} {path}"
                );
            }
            app.sh("touch /var/cache/nginx/client_temp/x /run/app/pid
                    cd /var/lib/app; echo changed >>default.conf; rm cache/entry");
            assert_eq!(read(format!("{data}/default.conf")), "default\nchanged\n");
            assert_eq!(app.sh("cat /var/lib/app/tls/key /run/secrets/*/*/token"), "secrettoken");
            for read_only in ["/var/lib/app/tls/key", "/var/lib/x", "/run/secrets/*/*/token"] {
                let refusal = app.try_sh(&format!("touch {read_only}")).unwrap_err();
                assert_contains(&refusal, &["Read-only"]);
            }
            app.remove();

            let again = pod.start(&container);
            assert_eq!(again.sh("cd /var/lib/app; cat default.conf; ls cache"), "default\nchanged");
            pod.delete();
        }
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn what_the_pod_writes_takes_room_in_its_empty_dir_and_nowhere_else() {
    on_node(|node| {
        let mut app = bundle(node, Way::ShimRunc, "*");
        let (on_disk, in_memory) =
            (with_empty_dir(&mut app, "/var/lib/app"), with_empty_dir(&mut app, "/run"));
        sh(&format!("mount -t tmpfs -o size=1m tmpfs {in_memory}"));
        app.start("sleep 600").unwrap();
        let mebibytes = |dir: &str| sh(&format!("echo $(($(du -skx {dir} | cut -f 1) / 1024))"));

        app.sh("head -c 3m /dev/zero >>/var/lib/app/default.conf");
        assert_eq!(
            [&on_disk, &app.pod_dir, &format!("{}/upper", app.dir)].map(|dir| mebibytes(dir)),
            ["3", "3", "0"]
        );
        let overflow = app.try_sh("dd if=/dev/zero of=/run/app/big bs=1M count=2").unwrap_err();
        assert_contains(&overflow, &["No space left"]);
    });
}

#[test]
fn only_the_pods_own_writable_empty_dir_gets_a_union_and_any_other_path_a_warning() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant("host_paths = [{ path = '/srv', write = true }, { path = '/var/lib/kubelet', write = true }]");
        sh("mkdir -m 777 /srv/data");
        for way in Way::EACH {
            let paths = ["/a", "/b", "/c", "/d", "/e", "/f/sub", "/etc"];
            let mut app = bundle(node, way, &format!("*,{}", paths.join(",")));
            sh(&format!(
                "cd {}; mkdir -p a b c d e f/sub; touch {{a,b,c,d,e}}/file; ln -s e link",
                app.rootfs()
            ));
            let (own, csi) = (app.empty_dir("own"), app.csi_path("pv"));
            sh(&format!("mount -t tmpfs tmpfs {csi}"));
            let others = Bundle::new(node, way).empty_dir("others");
            app.bind(mount(&own, "/a").read_only()).bind(mount(&csi, "/b"));
            app.bind(mount("/srv/data", "/c")).bind(mount(&others, "/d"));
            app.bind(mount(&own, "/e")).bind(mount(&own, "/link").read_only());
            with_empty_dir(&mut app, "/f");

            let seen = app.run(
                "find /a /b /c /d /e -type f; touch /a/x /e/x /etc/x 2>&1 | grep -c Read-only",
            );
            assert_eq!(seen.unwrap(), "3", "{way:?}");
            let warnings =
                journal.messages(&format!("MOUNTWARDEN_CONTAINER_ID={} PRIORITY=4", app.id));
            let expected =
                paths.map(|path| format!("{path:?} is not where a writable emptyDir is mounted"));
            assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
            assert_contains(&warnings.concat(), &expected.each_ref().map(String::as_str));
        }
    });
}

#[test]
fn an_annotation_that_does_nothing_is_in_the_journal_and_one_that_works_is_not() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant("fuse = true");
        let warnings = |key: &str, value: &str| {
            let mut app = bundle(node, Way::ShimRunc, "/run");
            with_empty_dir(&mut app, "/run");
            with_empty_dir(&mut app, "/tmp");
            sh(&format!("mkdir -p {}/containers/sidecar", app.pod_dir));
            app.annotate(key, value).run("true").unwrap();
            journal.messages(&format!("MOUNTWARDEN_CONTAINER_ID={} PRIORITY=4", app.id)).join("\n")
        };
        for (key, value, cause) in [
            ("mountwarden/union-path", "/run", "the only annotations are"),
            (PATHS, "/tmp", "the image has nothing in \"/tmp\""),
            (PATHS, "/x\n\x1b[2J", r#""/x\n\u{1b}[2J" is not where"#),
            ("mountwarden/union", "off", "mountwarden/union is off"),
            ("mountwarden/fuse", "sidecar,sidcar", "no container named \"sidcar\""),
        ] {
            assert_contains(&warnings(key, value), &[cause]);
        }
        assert_eq!(warnings(PATHS, "*"), "");
        assert_eq!(warnings("mountwarden/fuse", "sidecar"), "");
    });
}

#[test]
fn a_union_within_a_union_keeps_its_files_when_either_gets_a_second_writer() {
    on_node(|node| {
        for (way, shared) in Way::EACH.into_iter().zip([0, 0, 1, 1]) {
            let mut app = bundle(node, way, "*");
            let mut sidecar = app.annotate("mountwarden/union", "overlay").sibling(node, way);
            let volumes =
                ["/var/lib/app", "/var/lib/app/cache"].map(|it| with_empty_dir(&mut app, it));
            app.start("sleep 600").unwrap();
            assert_eq!(app.file_system_at("/var/lib/app/cache"), "overlay");
            app.sh("cd /var/lib/app; echo one >cache/new");

            sidecar.bind(mount(&volumes[shared], "/mnt")).run("true").unwrap();
            let seen =
                app.sh("cd /var/lib/app; echo two >>cache/new; cat default.conf cache/entry");
            assert_eq!(seen, "default\ncached", "{way:?}");
            assert_eq!(read(format!("{}/new", volumes[1])), "one\ntwo\n");
            app.delete();
        }
    });
}

#[test]
fn more_unions_take_no_more_of_the_nodes_inotify_watches() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        let mut app = bundle(node, Way::ShimRunc, "*");
        app.annotate("mountwarden/union", "overlay");
        for path in ["/run", "/var/lib/app"] {
            sh(&format!("mkdir {}/{{1..200}}", with_empty_dir(&mut app, path)));
        }
        app.start("sleep 600").unwrap();
        for path in ["\"/run\"", "\"/var/lib/app\""] {
            journal.expect(&["cannot watch all", path]);
        }
        assert_eq!(
            sh(&format!("grep -sh ^inotify /proc/{}/fdinfo/* | wc -l || true", agent.pid())),
            "128"
        );
    });
}
