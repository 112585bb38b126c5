//! What the FUSE broker refuses, and how it bears a daemon or a caller that misbehaves.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::fd::OwnedFd;

use mountwarden_integration::broker::{Call, MOUNT};
use mountwarden_integration::node::{BIN, agent_answers};
use mountwarden_integration::*;

use crate::fuse::bundle_with_fuse;

fn fuse_mounts(app: &impl Shell) -> String {
    app.sh("grep -c ' fuse[ .]' /proc/mounts || true")
}

#[test]
fn each_refusal_has_a_reason_a_journal_entry_and_no_mount() {
    on_node(|node| {
        let (_agent, journal) = (node.start_agent(), Journal::start(node));
        write("/etc/mountwarden/node.toml", "fuse_max_mounts = 2");
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        let (data, frozen) = (app.empty_dir("data"), app.empty_dir("frozen"));
        sh(&format!("cd {data}; mkdir -m 777 a b c; mkdir roots; ln -s /proc/fs link"));
        app.bind(mount(&frozen, "/frozen").read_only()).start("sleep 600").unwrap();
        let refused = |script: &str, reason: &str| {
            let before = fuse_mounts(&app);
            assert_contains(&app.try_sh(script).unwrap_err(), &[reason]);
            let entry =
                journal.entries("MOUNTWARDEN_RULE=fuse MOUNTWARDEN_VERDICT=deny").pop().unwrap();
            assert_contains(entry["MESSAGE"].as_str().unwrap(), &[reason]);
            assert_eq!(
                (&entry["MOUNTWARDEN_NAMESPACE"], fuse_mounts(&app)),
                (&"tenant".into(), before)
            );
        };
        let squashfuse = |rest: &str| format!("squashfuse /srv/files.squashfs {rest}");

        refused(&squashfuse("/data/roots"), "cannot write \"/data/roots\"");
        refused(&squashfuse("/frozen"), "Read-only");
        refused(&squashfuse("/tmp"), "sticky");
        refused(&squashfuse("/dev/shm"), "under /proc, /sys or /dev");
        refused(&squashfuse("/data/link"), "under /proc, /sys or /dev");
        refused(&squashfuse("/"), "root");
        // libfuse drops some of these by itself, so the stand-in is called as a daemon calls it.
        for option in ["blkdev", "context=x"] {
            refused(
                &format!("_FUSE_COMMFD=1 fusermount -o {option} /data/a"),
                &format!("\"{option}\": it is not allowed"),
            );
        }
        for place in ["/data", "/proc/sys"] {
            let error = app.try_sh(&format!("fusermount -uz {place}")).unwrap_err();
            assert_contains(&error, &["not a FUSE mount"]);
        }

        app.sh(&[squashfuse("/data/a"), squashfuse("/data/b")].join("\n"));
        refused(&squashfuse("/data/a"), "a FUSE mount already");
        refused(&squashfuse("/data/c"), "the limit is 2");
        let as_another =
            app.runtime(&["exec", "--user", "2002", &app.id, "fusermount", "-u", "/data/a"]);
        assert_contains(&as_another.unwrap_err(), &["another user"]);

        app.sh("fusermount -u /data/b");
        node.grant("fuse = true\nexpires = 2020-01-01");
        refused(&squashfuse("/data/c"), "expired or been removed");
        app.sh("fusermount -u /data/a");
    });
}

fn ask(app: &Bundle, request: &[u8], descriptor: &OwnedFd) -> String {
    Call::from_container(app.pid()).send(request, descriptor).reply()
}

#[test]
fn a_descriptor_from_outside_a_bad_request_and_a_flood_harm_no_one_else() {
    on_node(|node| {
        let _agent = node.start_agent();
        let [mut rude, mut polite] = [(); 2].map(|()| bundle_with_fuse(node, Way::ShimRunc));
        rude.start("sleep 600").unwrap();
        polite.start("sleep 600").unwrap();
        let mounts = node.mounts();
        let open = |path: &str| OwnedFd::from(std::fs::File::open(path).unwrap());
        for outside in
            ["/srv".to_owned(), rude.empty_dir("data"), format!("/proc/{}/root/data", polite.pid())]
        {
            assert_contains(&ask(&rude, MOUNT, &open(&outside)), &["not this container's"]);
        }
        assert_contains(&ask(&rude, b"{{{", &open("/srv")), &["malformed"]);
        assert_contains(&ask(&rude, &[b' '; 100_000], &open("/srv")), &["over the limit"]);

        let mut silent: Vec<_> = (0..40).map(|_| Call::from_container(rude.pid())).collect();
        assert_eq!(polite.sh("bindfs /srv/files /data; cat /data/greeting"), "served over FUSE");
        silent[39].0.write_all(b"still waiting").unwrap();
        assert_eq!((node.mounts(), fuse_mounts(&rude)), (mounts, "0".into()));
    });
}

#[test]
fn what_enters_a_container_to_make_its_mount_is_shut_to_it_and_holds_nothing_of_the_hosts() {
    on_node(|node| {
        node.copy_programs();
        // It would be gone before anyone could look.
        let slow =
            "strace -D -f -o /dev/null -e trace=exit_group -e inject=exit_group:delay_enter=5s";
        let _agent = Daemon::start("agent", &format!("{slow} {BIN}/mountwarden-agent 7</srv"));
        eventually("the agent answers", agent_answers);
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        app.as_user(0).start("bindfs /srv/files /data; sleep 600").unwrap();

        let find = "cd $(dirname $(grep -l 'mount-in-containe[r]' /proc/[0-9]*/cmdline))";
        eventually("the visitor is there", || app.try_sh(&format!("{find}; test -e fd")).is_ok());
        let seen = app.sh(&format!("{find}; grep Seccomp: status; ls root/ 2>&1 || true"));
        assert_contains(&seen, &["Seccomp:\t2", "Permission denied"]);
        let held =
            sh("for pid in $(pgrep -f 'mount-in-containe[r]'); do readlink /proc/$pid/fd/*; done");
        let kinds = BTreeSet::from_iter(held.lines().map(|it| it.split(":[").next().unwrap()));
        assert_eq!(kinds, ["/dev/fuse", "anon_inode", "socket"].into(), "{held}");
    });
}

/// The second daemon waits on its own mount for a request that it has read and cannot answer.
const DEADLOCK: &str = "mkdir /data/stopped /data/loop
    bindfs -f /srv/files /data/stopped >/dev/null 2>&1 & until [ -e /data/stopped/greeting ]; do usleep 1000; done; kill -STOP $!
    bindfs --multithreaded /data /data/loop
    ls /data/loop/loop/stopped/x >/dev/null 2>&1 &
    until [ $(cat /proc/[0-9]*/task/*/wchan 2>/dev/null | grep -oE 'request_wait|fuse_' | wc -l) -ge 4 ]; do usleep 1000; done; sleep 0.2";

#[test]
fn a_deadlocked_daemon_stalls_no_one_and_its_pod_can_be_deleted() {
    on_node(|node| {
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        let mut agent = node.start_agent();
        node.grant("fuse = true");
        for (round, way) in [Way::ShimRunc, Way::HookCrun].into_iter().enumerate() {
            let pod = engine.pod(Pod::via(way).with_fuse("*"));
            let with_data =
                Container::with_fuse_daemons().with(mount(&pod.empty_dir("data"), "/data"));
            pod.start(&with_data).sh(DEADLOCK);
            drop(agent);
            agent = node.start_agent();

            let sibling = pod.start(&with_data.named("sibling"));
            assert_eq!(
                sibling.sh("mkdir /data/own; bindfs /srv/files /data/own; cat /data/own/greeting"),
                "served over FUSE"
            );
            pod.delete();
            let aborts = || {
                journal
                    .messages("")
                    .iter()
                    .filter(|message| message.contains("aborted FUSE connection"))
                    .count()
            };
            eventually("the abort is in the journal", || aborts() > round);
        }
    });
}
