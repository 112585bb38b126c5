//! A start reads no mount table, which on a full node is long, however often other mounts change.
//! Where the kernel gives no other answer, it does, with the same result.

use std::collections::BTreeSet;
use std::sync::mpsc::{TryRecvError, channel};

use mountwarden_integration::node::{BIN, checkout};
use mountwarden_integration::*;
use rustix::mount::{MountFlags, mount_remount};

const OLD_KERNEL: &str = "/run/node/no_statmount";

fn build_old_kernel() {
    let source = checkout().join("integration/peers/no_statmount.c");
    sh(&format!("cc -o {OLD_KERNEL} '{}'", source.display()));
}

fn has_statmount() -> bool {
    try_sh("{ echo 6.11; uname -r; } | sort -CV").is_ok()
}

/// The kernel drops any cached walk that a change of mounts falls within.
fn while_mounts_change<T>(work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.try_recv() == Err(TryRecvError::Empty) {
                mount_remount("/var/cache", MountFlags::BIND, "").unwrap();
            }
        });
        work()
    })
}

/// What the container prints, and how many mount tables the shim and the hook have opened.
fn traced_life(app: &mut Bundle, wrapper: &str, script: &str) -> (String, usize) {
    app.save(script);
    let run = format!("{BIN}/mountwarden-shim run --bundle {} {}", app.dir, app.id);
    let traced = format!("{wrapper} strace -f -o /run/trace --trace=execve,openat {run}");
    let output = while_mounts_change(|| sh(&traced));
    let (trace, mut ours, mut tables) = (read("/run/trace"), BTreeSet::new(), 0);
    for (pid, call) in trace.lines().filter_map(|line| line.split_once(' ')) {
        match call.split_once("execve(\"") {
            Some((_, program)) if program.starts_with(BIN) => drop(ours.insert(pid)),
            Some(_) => drop(ours.remove(pid)),
            None => tables += usize::from(ours.contains(pid) && call.contains("mountinfo")),
        }
    }
    assert_eq!(trace.contains("create-runtime"), app.has_hook());
    (output, tables)
}

#[test]
fn an_ordinary_pod_reads_no_mount_table_on_any_kernel() {
    on_node(|node| {
        build_old_kernel();
        write("/srv/storage/file", "stored");
        let mut app = Bundle::new(node, Way::ShimRunc);
        let (scratch, volume) = (app.empty_dir("scratch"), app.csi_path("pv"));
        let _driver = Driver::mount("/srv/storage", &volume);
        sh(&format!("ln -s /srv {}/link", app.rootfs()));
        app.bind(mount(&scratch, "/link/scratch")).bind(mount(&volume, "/data"));
        for wrapper in ["", OLD_KERNEL] {
            for has_agent in [true, false] {
                let _agent = has_agent.then(|| node.start_agent());
                assert_eq!(traced_life(&mut app, wrapper, "cat /data/file"), ("stored".into(), 0));
                assert!(!app.has_hook());
            }
        }
    });
}

#[test]
fn a_union_and_a_host_path_need_the_tables_only_on_an_old_kernel() {
    on_node(|node| {
        build_old_kernel();
        node.grant("host_paths = [{ path = '/srv/a b' }]");
        write("/srv/a b/file", ", and the host");
        for (strategy, file_system) in [("seed", "tmpfs"), ("overlay", "overlay")] {
            for wrapper in ["", OLD_KERNEL] {
                let mut app = Bundle::new(node, Way::ShimRunc);
                let logs = app.empty_dir("logs");
                app.annotate("mountwarden/union", strategy)
                    .bind(mount(&logs, "/var/log"))
                    .bind(mount("/srv/a b", "/host").read_only());
                let script =
                    "cat /var/log/build.log /host/file; grep ' /var/log ' /proc/mounts | tail -1";
                let (output, tables) = traced_life(&mut app, wrapper, script);
                assert_contains(&output, &["from the image\n, and the host", file_system]);
                assert_eq!(tables == 0, has_statmount() && wrapper.is_empty(), "{tables}");
            }
        }
    });
}

#[test]
fn a_host_path_that_the_kernel_never_caches_needs_the_table_only_on_an_old_kernel() {
    on_node(|node| {
        build_old_kernel();
        node.grant("host_paths = [{ path = '/sys/devices/virtual' }]");
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.bind(mount("/sys/devices/virtual/mem/null", "/null").read_only());
        for wrapper in ["", OLD_KERNEL] {
            let (output, tables) = traced_life(&mut app, wrapper, "cat /null/dev");
            assert_eq!((&*output, tables == 0), ("1:3", has_statmount() && wrapper.is_empty()));
        }
    });
}

#[test]
fn a_sub_path_needs_the_table_only_on_an_old_kernel_or_where_it_is_not_in_its_volume() {
    on_node(|node| {
        build_old_kernel();
        let mut app = Bundle::new(node, Way::ShimRunc);
        let config = format!("{}/volumes/kubernetes.io~configmap/config", app.pod_dir);
        write(format!("{config}/..2026/app.conf"), "set");
        let logs = app.empty_dir("logs");
        app.bind(mount(&app.sub_path(&config, "..2026/app.conf"), "/app.conf").read_only());
        app.bind(mount(&app.sub_path(&logs, "app"), "/var/log"));
        for wrapper in ["", OLD_KERNEL] {
            let (output, tables) = traced_life(&mut app, wrapper, "cat /app.conf");
            assert_eq!((&*output, tables == 0), ("set", has_statmount() && wrapper.is_empty()));
            sh(&format!("rm {logs}/app/build.log"));
        }

        // On the volume's file system, and named after it.
        write("/var/lib/logs/secret", "the node's");
        app.bind(mount(&app.sub_path("/var/lib/logs", "secret"), "/secret"));
        assert_contains(&app.run("true").unwrap_err(), &["host_path", "/var/lib/logs/secret"]);
    });
}

#[test]
fn a_verdict_waits_for_no_stopped_daemon_though_it_has_a_disks_number() {
    on_node(|node| {
        build_old_kernel();
        write("/srv/storage/file", "stored");
        sh("mkdir /srv/fuse /srv/disk");
        let plain = Driver::mount("/srv/storage", "/srv/fuse");
        let as_disk = Driver::mount_as_disk("/srv/storage", "/srv/disk");
        assert_contains(&sh("findmnt --noheadings --output FSTYPE /srv/disk"), &["fuseblk"]);
        plain.hang();
        as_disk.hang();
        for source in ["/srv/fuse/never/seen", "/srv/disk/never/seen"] {
            let mut app = Bundle::new(node, Way::ShimRunc);
            app.bind(mount(source, "/host")).save("true");
            let run = format!("{BIN}/mountwarden-shim run --bundle {} {}", app.dir, app.id);
            for wrapper in ["", OLD_KERNEL] {
                let refusal = try_sh(&format!("timeout -s KILL 20 {wrapper} {run}")).unwrap_err();
                assert_contains(&refusal, &["host_path", source]);
            }
        }
    });
}
