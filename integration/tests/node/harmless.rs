//! A pod that never asked for anything loses nothing to mountwarden.

use mountwarden_integration::nginx::{assert_logs_request, nginx, serves_a_request};
use mountwarden_integration::*;

#[test]
fn no_line_is_lost_whatever_a_collector_does_to_the_log() {
    on_node(|node| {
        let _agent = node.start_agent();
        for way in Way::EACH {
            let mut app = Bundle::new(node, way);
            let volume = app.empty_dir("logs");
            app.bind(mount(&volume, "/var/log")).start("sleep 600").unwrap();
            for (number, collect) in [
                "cat nginx/access.log; rm nginx/access.log",
                "mv nginx/access.log nginx/access.log.1; cat nginx/access.log.1",
                "cat nginx/access.log; : >nginx/access.log",
                "cp nginx/access.log new; : >empty; mv empty nginx/access.log; cat new",
                "mv nginx old; mkdir nginx; cat old/access.log",
                "cat nginx/access.log",
            ]
            .iter()
            .enumerate()
            {
                app.sh(&format!("echo {number} >>/var/log/nginx/access.log"));
                assert_eq!(sh(&format!("cd {volume}; {collect}")), number.to_string(), "{way:?}");
            }
            app.delete();
        }
    });
}

#[test]
fn nginx_runs_as_any_user_under_either_strategy_with_or_without_a_root_init_container() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        for strategy in ["auto", "overlay"] {
            for has_init in [false, true] {
                let pod =
                    engine.pod(Pod::via(Way::ShimRunc).annotated("mountwarden/union", strategy));
                let volume = pod.empty_dir("logs");
                let logs = || mount(&volume, "/var/log");
                if has_init {
                    assert_eq!(
                        pod.start(&Container::default().running("true").with(logs())).wait(),
                        0
                    );
                }
                let app = pod.start(
                    &Container { command: nginx().command, ..Container::hardened() }.with(logs()),
                );
                serves_a_request(&app);
                assert_logs_request(&volume);
                app.sh("chmod 750 /var/log/nginx");
                assert_eq!(
                    sh(&format!("stat -c %u:%a {}/rootfs/var/log/nginx", app.bundle())),
                    "0:755"
                );
                pod.delete();
            }
        }
    });
}

#[test]
fn a_sidecar_of_another_user_reads_the_copies_and_gains_nothing_on_the_pods_own_files() {
    on_node(|node| {
        let _agent = node.start_agent();
        for sidecar_comes_first in [false, true] {
            let mut app = Bundle::new(node, Way::ShimRunc);
            let mut sidecar = app.sibling(node, Way::ShimRunc);
            let volume = app.empty_dir("logs");
            app.bind(mount(&volume, "/var/log"));
            sidecar.as_user(1002).bind(mount(&volume, "/mnt").read_only());
            if sidecar_comes_first {
                sidecar.start("sleep 600").unwrap();
            }
            app.run("cd /var/log; echo line >>nginx/access.log; chmod 600 build.log; umask 77; echo own >own").unwrap();
            if !sidecar_comes_first {
                sidecar.start("sleep 600").unwrap();
            }
            assert_eq!(
                sidecar.sh("cat /mnt/nginx/access.log; stat -c %u:%a /mnt/nginx/access.log"),
                "line\n33:640"
            );
            for private in ["own", "build.log"] {
                assert_contains(
                    &sidecar.try_sh(&format!("cat /mnt/{private}")).unwrap_err(),
                    &["denied"],
                );
            }
            sidecar.delete();
        }
    });
}

#[test]
fn of_content_too_large_to_copy_it_gets_the_directories_and_empty_files_and_no_overlay() {
    on_node(|node| {
        let (journal, _agent) = (Journal::start(node), node.start_agent());
        write("/etc/mountwarden/node.toml", "seed_max_size = '1MiB'");
        let mut app = Bundle::new(node, Way::ShimRunc);
        let mut sidecar = app.sibling(node, Way::ShimRunc);
        let volume = app.empty_dir("logs");
        write(format!("{}/var/log/big", app.rootfs()), vec![b'x'; 2 << 20]);
        app.as_user(1001).bind(mount(&volume, "/var/log")).start("sleep 600").unwrap();
        assert_eq!((app.file_system_at("/var/log"), app.has_hook()), ("tmpfs".into(), false));
        assert_eq!(app.sh("cd /var/log; echo one >>nginx/error.log; ls"), "nginx");
        journal.expect(&["only the image's directories", "seed_max_size"]);

        sidecar.as_user(1002).bind(mount(&volume, "/mnt"));
        sidecar.run("echo two >>/mnt/nginx/access.log").unwrap();
        assert_eq!(app.sh("cd /var/log; cat nginx/error.log nginx/access.log"), "one\ntwo");
    });
}

#[test]
fn a_copy_never_fills_a_small_volume_and_a_union_that_fails_stops_no_pod() {
    on_node(|node| {
        let _agent = node.start_agent();
        let journal = Journal::start(node);
        let on_volume = |options: &str| {
            let mut app = Bundle::new(node, Way::ShimRunc);
            let volume = app.empty_dir("logs");
            sh(&format!("mount -t tmpfs -o {options} tmpfs {volume}"));
            write(format!("{}/var/log/big", app.rootfs()), vec![b'x'; 700 << 10]);
            app.bind(mount(&volume, "/var/log"));
            app
        };
        let filling = "cd /var/log; head -c 1000k /dev/zero >own; ls nginx";
        assert_eq!(on_volume("size=1m").run(filling).unwrap(), "access.log\nerror.log");
        journal.expect(&["only the image's directories", "free space"]);

        assert_eq!(on_volume("nr_inodes=3").run("cd /var/log; touch own; ls -A").unwrap(), "own");
        journal.expect(&["no union on", "No space left"]);
    });
}

#[test]
fn observe_mode_logs_as_audit_does_and_changes_nothing() {
    on_node(|node| {
        let _agent = node.start_agent();
        let journal = Journal::start(node);
        write("/srv/host.log", "");
        let grant = "[[grant]]\nname = 'g'\nmatch.namespace = 'tenant'\nfuse = true\nmake_writable = '/srv/host.log'
                     [[union]]\npath = '/var/log'\n[[union]]\npath = '/var/cache'\ncollect = true";
        let observe = |way| {
            let mut app = Bundle::new(node, way);
            let (logs, csi) = (app.empty_dir("logs"), app.csi_path("pv"));
            app.as_user(1001).add_capability("CAP_NET_ADMIN").annotate("mountwarden/fuse", "*");
            app.bind(mount(&logs, "/var/log")).bind(mount(&csi, "/mnt"));
            app.bind(mount("/srv/host.log", "/host.log")).start("sleep 600").unwrap();
            let seen = app.sh("cut -d ' ' -f 2,3 /proc/mounts; ls -A /var/log /dev /usr/bin; grep Seccomp: /proc/1/status");
            let written = app.spec.to_string();
            let is_as_written = read(app.config()) == written;
            let on_node = node.container_state() + &sh("getfacl --skip-base /srv/host.log");
            app.delete();
            (seen, is_as_written, on_node)
        };
        let bare = observe(Way::Bare);
        for (index, mode) in [
            format!("defaults.mode = 'observe'\n{grant}"),
            grant.replace("fuse = true", "fuse = true\nmode = 'observe'"),
        ]
        .iter()
        .enumerate()
        {
            node.set_policy(mode);
            assert_eq!(observe(Way::ShimRunc), bare);
            assert_eq!(observe(Way::HookRunc), bare);
            let audited =
                journal.messages("MOUNTWARDEN_VERDICT=audit MOUNTWARDEN_RULE=capabilities");
            assert_eq!(audited.len(), 2 * (index + 1));
        }

        let mut unreadable = Bundle::new(node, Way::ShimRunc);
        unreadable.spec["Hooks"] = serde_json::json!({});
        assert_contains(&unreadable.run("true").unwrap_err(), &["runtimes disagree"]);
        node.set_policy("defaults.mode = 'observe'");
        unreadable.run("true").unwrap();
        journal.expect(&["would refuse the container", "runtimes disagree"]);
    });
}
