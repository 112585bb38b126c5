//! `collect = true` keeps the logs of a container that has no volume for them.

use mountwarden_integration::nginx::{assert_logs_request, nginx, serves_a_request};
use mountwarden_integration::*;

const LOGS: &str = "/var/lib/mountwarden/logs";
const COLLECT: &str = "[[union]]\npath = '/var/log'\ncollect = true";

#[test]
fn logs_are_plain_files_in_a_guarded_directory_on_the_node() {
    on_node(|node| {
        let (engine, podman) = (Containerd::start(node), Podman::start(node));
        node.set_policy(COLLECT);
        for way in Way::EACH {
            let pod = engine.pod(Pod::via(way));
            let app = pod.start(&nginx());
            serves_a_request(&app);
            let dir = format!("{LOGS}/tenant_web_{}/app", pod.uid);
            app.sh("ln -s /etc/passwd /var/log/planted");
            pod.delete();
            assert_logs_request(&dir);
            assert_contains(
                &try_sh(&format!("cat {dir}/planted")).unwrap_err(),
                &["symbolic links"],
            );

            let standalone = podman.run(&Pod::via(way), &Container::hardened());
            standalone.sh(&format!("echo {way:?} >/var/log/app.log"));
            standalone.remove();
            sh(&format!("grep -x {way:?} {LOGS}/standalone__*/container/app.log"));
        }
        assert_eq!(node.mounts_below(LOGS), [LOGS]);
        assert_contains(
            &sh(&format!("findmnt -no OPTIONS {LOGS}; stat -c %a {LOGS}")),
            &["nosuid,nodev", "nosymfollow", "700"],
        );
        assert_eq!(node.container_state(), "");

        let uninstall = || node.mountwarden(&["uninstall"]).outcome().unwrap();
        uninstall();
        assert_eq!(node.mounts_below(LOGS), [""; 0]);
        sh(&format!("grep -r ShimRunc {LOGS}; mount -t tmpfs admins {LOGS}"));
        node.copy_programs();
        uninstall();
        assert_eq!(node.mounts_below(LOGS), [LOGS], "the admin's own disk stays");
    });
}

#[test]
fn the_path_is_writable_whatever_the_image_has_there_and_never_covers_the_kernels() {
    on_node(|node| {
        node.set_policy(COLLECT);
        for way in Way::SHIMS {
            for change in [
                "rm -r var",
                "rm -r var/log; touch var/log",
                "rm -r var/log; ln -s /srv/new/logs var/log",
                "rm -r var/log; ln -s log var/log",
            ] {
                let mut bundle = Bundle::new(node, way);
                sh(&format!("cd {}; {change}", bundle.rootfs()));
                bundle.spec["root"]["readonly"] = true.into();
                bundle.as_user(1001).run("echo line >/var/log/app.log").unwrap();
                assert_eq!(
                    read(format!("{LOGS}/tenant_web_{}/app/app.log", bundle.id)),
                    "line\n",
                    "{change}"
                );
            }
        }
        assert_eq!(sh("ls /srv"), "");
        for target in ["/proc", "/", "/dev"] {
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            sh(&format!("cd {}; rm -r var/log; ln -s {target} var/log", bundle.rootfs()));
            assert_eq!(
                bundle.run("grep -c ^mountwarden /proc/mounts || true").unwrap(),
                "0",
                "{target}"
            );
        }
    });
}

#[test]
fn the_agent_keeps_the_logs_within_their_size_and_their_retention_time() {
    on_node(|node| {
        node.set_policy(COLLECT);
        write("/etc/mountwarden/node.toml", "collect_max_size = '1MiB'\ncollect_retention = '1s'");
        write("/srv/host/big", vec![b'x'; 2 << 20]);
        let _agent = node.start_agent();
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        bundle.start("sleep 600").unwrap();
        bundle.sh("cd /var/log; ln -s /srv/host/big link; ln -s /srv/host dir; head -c 700k /dev/zero >old.log
                   touch -d 2020-01-01 old.log; mkdir -p $(seq -s / 100); head -c 700k /dev/zero >$(seq -s / 100)/new.log");
        let sizes = || {
            try_sh(&format!("find {LOGS} -name '*.log' -printf '%f %s\\n' | sort"))
                .unwrap_or_default()
        };
        eventually("the oldest log is emptied", || sizes() == "new.log 716800\nold.log 0");
        bundle.sh("echo still >>/var/log/old.log");

        // Long past its retention time, a running container keeps its logs.
        std::thread::sleep(std::time::Duration::from_secs(4));
        assert_eq!(sizes(), "new.log 716800\nold.log 6");
        bundle.delete();
        eventually("its logs are gone", || sh(&format!("ls -A {LOGS}")).is_empty());
        assert_eq!(read("/srv/host/big").len(), 2 << 20);
    });
}

/// The container's overlay on `/var/log`, by `collect` or by name, and its upper directory.
fn with_overlay(node: &Node, collected: bool) -> (Bundle, String) {
    node.set_policy(COLLECT);
    let mut app = Bundle::new(node, Way::ShimRunc);
    let mut upper = format!("{LOGS}/tenant_web_{}/app", app.id);
    if !collected {
        upper = app.empty_dir("logs");
        app.annotate("mountwarden/union", "overlay").bind(mount(&upper, "/var/log"));
    }
    app.start("sleep 600").unwrap();
    (app, upper)
}

fn await_watch(agent: &Daemon, dir: &str) {
    let watch = format!("^inotify.* ino:$(printf %x $(stat -c %i {dir})) ");
    eventually("the agent watches", || {
        try_sh(&format!("grep -qs \"{watch}\" /proc/{}/fdinfo/*", agent.pid())).is_ok()
    });
}

#[test]
fn a_file_removed_behind_an_overlay_is_named_and_the_next_lines_reach_a_new_one() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        for (collected, file, change) in [
            (true, "app.log", "rm app.log"),
            (true, "new/app.log", "mv new/app.log new/app.log.1"),
            (true, "nginx/access.log", "rm -r nginx"),
            (false, "build.log", "rm build.log"),
        ] {
            let (app, upper) = with_overlay(node, collected);
            app.sh("mkdir /var/log/new");
            await_watch(&agent, &format!("{upper}/new"));
            sh(&format!(
                "echo first >>/proc/{}/root/var/log/{file}; cd {upper}; {change}",
                app.pid()
            ));
            journal.expect(&[&upper, "removed or renamed behind the overlay"]);
            app.sh(&format!("echo second >>/var/log/{file}"));
            assert_contains(&read(format!("{upper}/{file}")), &["second"]);
            app.delete();
        }

        let (app, upper) = with_overlay(node, true);
        await_watch(&agent, &upper);
        app.sh("(exec >>/var/log/held.log; until [ -e /dev/shm/go ]; do usleep 10000; done) >/dev/null 2>&1 &
                until [ -e /var/log/held.log ]; do usleep 10000; done");
        sh(&format!("rm {upper}/held.log"));
        journal.expect(&[&upper, "held.log"]);
        app.sh("touch /dev/shm/go");
        eventually("a file that was held open is made anew once it is closed", || {
            app.sh("echo line >>/var/log/held.log");
            std::path::Path::new(&format!("{upper}/held.log")).exists()
        });
    });
}

#[test]
fn a_containers_own_changes_raise_no_warning_and_the_watch_sleeps_when_idle() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        let (app, upper) = with_overlay(node, false);
        app.sh("touch /var/log/nginx/access.log");
        await_watch(&agent, &format!("{upper}/nginx"));
        app.sh("cd /var/log; mv build.log built; mv built build.log; rm build.log; mkdir build.log
                rm nginx/*; sleep 0.1; rmdir nginx; mkdir nginx
                for n in $(seq 40); do mkdir -p d/e; touch a d/e/f; usleep $((n * 1000)); mv a b; mv d g; rm -r b g; done");
        let wake_ups =
            || sh(&format!("cat /proc/{}/task/*/status | grep ^voluntary || true", agent.pid()));
        eventually("the agent sleeps", || {
            let before = wake_ups();
            std::thread::sleep(std::time::Duration::from_secs(2));
            wake_ups() == before
        });
        let warnings = journal.messages("PRIORITY=4");
        assert!(warnings.is_empty(), "{warnings:?}");

        app.sh("touch /var/log/nginx/last");
        sh(&format!("rm {upper}/nginx/last"));
        journal.expect(&["nginx/last", "behind the overlay"]);
        app.delete();
        eventually("the watches are gone", || {
            try_sh(&format!("grep -qs ^inotify /proc/{}/fdinfo/*", agent.pid())).is_err()
        });
    });
}
