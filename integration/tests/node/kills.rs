//! The hook, the shim and the agent are killed at each system call that changes something.

use std::collections::BTreeMap;

use mountwarden_integration::node::{BIN, agent_answers, is_long_run};
use mountwarden_integration::*;
use serde_json::json;

const TRACE: &str = "/run/trace";
const CHANGES: &str = "/^(mkdir|rename|unlink|rmdir|f?chown|f?chmod|mknod|symlink|.?setxattr|utimens|ftruncate|\
                       write|copy_file_range|sendfile|fsync|fsmount|move_mount|mount_setattr|umount|bind|sendmsg)";

/// Calls `attempt` with strace's words: first to watch a whole run, then to kill at each of its
/// steps. Returns how many kills came about.
fn at_each_step(mut attempt: impl FnMut(&[String])) -> usize {
    let strace = |extra: Option<String>| {
        let words = ["/usr/bin/strace", "-f", "--detach-on=execve", "-o", TRACE].map(String::from);
        Vec::from_iter(words.into_iter().chain([format!("--trace={CHANGES}")]).chain(extra))
    };
    attempt(&strace(None));

    // strace counts each call apart, and on each thread.
    // It also shows the calls that it has no name for, which change nothing here.
    let is_named = |call: &str| !call.contains(' ') && !call.starts_with("syscall_");
    let mut on_thread = BTreeMap::<(String, String), usize>::new();
    for line in read(TRACE).lines() {
        let (thread, rest) = line.split_once(' ').unwrap();
        if let Some((call, _)) =
            rest.trim_start().split_once('(').filter(|(call, _)| is_named(call))
        {
            *on_thread.entry((call.into(), thread.into())).or_default() += 1;
        }
    }
    let steps = on_thread
        .into_iter()
        .flat_map(|((call, _), count)| (1..=count).map(move |nth| (call.clone(), nth)));
    let steps = std::collections::BTreeSet::from_iter(steps);
    let chosen = steps.into_iter().filter(|(_, nth)| is_long_run() || *nth <= 3);
    let kills = chosen.filter(|(call, nth)| {
        eprintln!("killing at {call} number {nth}");
        attempt(&strace(Some(format!("--inject={call}:signal=KILL:when={nth}"))));
        was_killed()
    });
    kills.count()
}

fn was_killed() -> bool {
    read(TRACE).contains("killed by SIGKILL")
}

fn run_with_traced_hook(
    bundle: &mut Bundle,
    stage: &str,
    strace: &[String],
    script: &str,
) -> shell::Outcome {
    let plain = bundle.spec["hooks"][stage][0].clone();
    let rest = plain["args"].as_array().unwrap()[1..].iter().cloned();
    let args = strace.iter().map(|word| json!(word)).chain([plain["path"].clone()]).chain(rest);
    bundle.spec["hooks"][stage][0] = json!({"path": strace[0], "args": Vec::from_iter(args)});
    let outcome = bundle.run(script);
    bundle.spec["hooks"][stage][0] = plain;
    outcome
}

const SHOW_LOGS: &str = "cd /var/log; cat old.log build.log; stat -c %g nginx/access.log";
const WHOLE_LOGS: &str = "kept\nfrom the image\n4";

#[test]
fn a_killed_hook_starts_no_container_loses_no_log_and_the_next_start_works() {
    on_node(|node| {
        let _agent = node.start_agent();
        node.set_policy(
            "[[union]]\npath = '/var/cache'\ncollect = true\n\
             [[grant]]\nname = 'all'\nmatch.namespace = 'tenant'\nfuse = true\nmake_writable = '/srv/host.log'",
        );
        for (strategy, stage) in
            [("overlay", "createRuntime"), ("seed", "createRuntime"), ("overlay", "poststop")]
        {
            let mut bundle = Bundle::new(node, Way::HookCrun);
            let volume = bundle.empty_dir("logs");
            bundle
                .annotate("mountwarden/union", strategy)
                .annotate("mountwarden/fuse", "*")
                .as_user(1001);
            bundle.bind(mount(&volume, "/var/log")).bind(mount("/srv/host.log", "/host.log"));
            let script =
                format!("{SHOW_LOGS}; : >>/host.log; touch /var/cache/x; fusermount -V >/dev/null");
            let kills = at_each_step(|strace| {
                sh(&format!(
                    "rm -rf {volume}/* /srv/host.log; echo kept | tee {volume}/old.log >/srv/host.log"
                ));
                let outcome = run_with_traced_hook(&mut bundle, stage, strace, &script);
                assert_eq!(outcome.is_err(), was_killed() && stage != "poststop", "{outcome:?}");

                assert_eq!(bundle.run(&script).unwrap(), WHOLE_LOGS);
                assert_eq!(read("/srv/host.log"), "kept\n");
                assert_eq!(node.container_state(), "");
            });
            assert!(kills > 3, "{kills}");
        }
    });
}

#[test]
fn a_hook_that_is_killed_while_it_joins_an_overlay_leaves_that_whole() {
    on_node(|node| {
        let mut app = Bundle::new(node, Way::ShimCrun);
        let mut sidecar = app.sibling(node, Way::HookCrun);
        let volume = app.empty_dir("logs");
        app.annotate("mountwarden/union", "overlay").bind(mount(&volume, "/var/log"));
        sidecar.bind(mount(&volume, "/logs"));
        let kills = at_each_step(|strace| {
            sh(&format!("rm -rf {volume}/*"));
            app.start("sleep 600").unwrap();
            app.sh("echo kept >/var/log/old.log; rm /var/log/nginx/error.log");
            let outcome = run_with_traced_hook(&mut sidecar, "createRuntime", strace, "true");
            assert_eq!((outcome.is_err(), app.sh(SHOW_LOGS)), (was_killed(), WHOLE_LOGS.into()));

            assert_eq!(sidecar.run("ls /logs/nginx").unwrap(), "access.log");
            app.sh("echo more >>/var/log/build.log");
            app.delete();
            assert_eq!(node.container_state(), "");
        });
        assert!(kills > 4, "{kills}");
    });
}

#[test]
fn a_killed_shim_starts_no_container_and_damages_neither_the_spec_nor_the_stored_policy() {
    on_node(|node| {
        for capability in ["CAP_NET_ADMIN", "CAP_SYS_PTRACE"] {
            let mut bundle = Bundle::new(node, Way::ShimCrun);
            let volume = bundle.empty_dir("logs");
            write(format!("{volume}/old.log"), "kept\n");
            bundle.add_capability(capability).bind(mount(&volume, "/var/log"));
            let run = format!("{} run -b {} {}", Way::ShimCrun.program(), bundle.dir, bundle.id);
            let expected = (capability == "CAP_NET_ADMIN").then(|| WHOLE_LOGS.to_owned());
            node.grant("capabilities = 'NET_ADMIN'");
            assert_eq!(bundle.run(SHOW_LOGS).ok(), expected);
            let kills = at_each_step(|strace| {
                node.grant(&format!("capabilities = 'NET_ADMIN' # {}", fastrand::u64(..)));
                bundle.save(SHOW_LOGS);
                // The pipe waits for the runtime, which strace lets go of.
                let output =
                    try_sh(&format!("'{}' {run} 2>/dev/null | cat || true", strace.join("' '")))
                        .unwrap();
                assert_eq!(output, expected.clone().filter(|_| !was_killed()).unwrap_or_default());

                node.set_policy("wrong, so the stored one counts");
                assert_eq!(try_sh(&run).ok(), expected);
            });
            assert!(kills > 5, "{kills}");
        }
    });
}

#[test]
fn a_shim_that_is_killed_while_it_seeds_loses_no_log_and_the_next_start_works() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut bundle = Bundle::new(node, Way::ShimCrun);
        let volume = bundle.empty_dir("logs");
        bundle.as_user(1001).bind(mount(&volume, "/var/log")).save(SHOW_LOGS);
        let run = format!("{} run -b {} {}", Way::ShimCrun.program(), bundle.dir, bundle.id);
        sh(&format!("touch {volume}/old.log; {run}"));
        let kills = at_each_step(|strace| {
            sh(&format!("rm -rf {volume}/*; echo kept >{volume}/old.log"));
            let output = sh(&format!("'{}' {run} 2>/dev/null | cat || true", strace.join("' '")));
            assert_eq!(output, if was_killed() { "" } else { WHOLE_LOGS });
            assert_eq!((sh(&run), bundle.has_hook()), (WHOLE_LOGS.into(), false));
        });
        assert!(kills > 8, "{kills}");
        assert!(!node.has_records());
    });
}

#[test]
fn the_next_agent_finishes_the_healing_and_serves_the_fuse_that_a_killed_one_began() {
    on_node(|node| {
        write("/srv/storage/file", "whole");
        let mut app = crate::fuse::bundle_with_fuse(node, Way::ShimCrun);
        let volume = app.csi_path("pv");
        let mut driver = Some(Driver::mount("/srv/storage", &volume));
        app.bind(mount(&volume, "/csi").read_only());
        let kills = at_each_step(|strace| {
            app.start("mkdir -p /data/one /data/two; sleep 600").unwrap();
            driver.take().unwrap().crash_and_unmount();
            driver = Some(Driver::mount("/srv/storage", &volume));
            let is_healed = || app.try_sh("cat /csi/file").is_ok();

            // With -D, the agent itself is our child.
            let mut agent = Daemon::start(
                "agent",
                &format!("'{}' -D {BIN}/mountwarden-agent", strace.join("' '")),
            );
            eventually("it heals or is killed", || {
                agent.has_exited() || agent_answers() && is_healed()
            });
            app.sh("rm -f /data/done; { set +e
                    squashfuse /srv/files.squashfs /data/one && cat /data/one/greeting && fusermount -u /data/one
                    echo $? >/data/done; } >/data/log 2>&1 &");
            let outcome = || app.try_sh("cat /data/done").ok().filter(|code| !code.is_empty());
            eventually("it serves or is killed", || agent.has_exited() || outcome().is_some());
            if !agent.has_exited() {
                agent.signal(rustix::process::Signal::TERM);
            }
            eventually("the trace is whole", || {
                agent.has_exited() && try_sh("pgrep -x strace -r R,S,D").is_err()
            });

            let _agent = node.start_agent();
            eventually("it heals, with nothing stacked", || {
                is_healed() && app.mounts_at("/csi").len() == 1
            });
            eventually("the daemon has mounted and unmounted", || outcome().is_some());
            assert_eq!(outcome().unwrap(), "0", "{}", app.sh("cat /data/log"));
            assert_eq!(app.mounts_at("/data/one").len(), 0);
            assert_contains(&app.mounts_at("/csi")[0], &["fuse ro,"]);
            assert_eq!(
                app.sh("squashfuse /srv/files.squashfs /data/two; cat /data/two/greeting"),
                "served over FUSE"
            );
            app.delete();
        });
        assert!(kills > 8, "{kills}");
    });
}

#[test]
fn a_record_that_cannot_be_read_is_no_sign_that_its_container_has_ended() {
    on_node(|node| {
        let _agent = node.start_agent();
        let mut app = crate::fuse::bundle_with_fuse(node, Way::ShimRunc);
        app.start("sleep 600").unwrap();
        let record = sh("echo /run/mountwarden/pods/*/*");
        let (whole, held) = (read(&record), node.container_state());
        let mut sibling = app.sibling(node, Way::HookCrun);
        sibling.bind(mount(&app.empty_dir("data"), "/data"));

        for path in [record.clone(), format!("/proc/{}", app.pid())] {
            let strace =
                ["/usr/bin/strace", "-o", TRACE, "-P", &path, "--inject=openat:error=EMFILE"];
            let strace = strace.map(String::from);
            run_with_traced_hook(&mut sibling, "createRuntime", &strace, "true").unwrap();
            assert_contains(&read(TRACE), &["INJECTED"]);
            assert_eq!(node.container_state(), held, "{path}");
        }
        write(&record, whole.replace("\"format\":1", "\"format\":2"));
        sibling.run("true").unwrap();
        assert_eq!(node.container_state(), held);

        write(&record, whole);
        assert_eq!(app.sh("bindfs /srv/files /data; cat /data/greeting"), "served over FUSE");
    });
}
