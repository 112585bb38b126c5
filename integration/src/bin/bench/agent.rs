//! A full node: each container in a pod of its own, with an overlay, FUSE and a live CSI volume.

use std::thread::sleep;
use std::time::Duration;

use mountwarden_integration::node::{BIN, agent_answers};
use mountwarden_integration::*;
use rustix::mount::{self, MountFlags, UnmountFlags};

use crate::measure::{Call, Target, alone, beside, in_turns, medians, milliseconds, time_calls};

/// Past the agent's look at the volumes after the last mount.
const SETTLING: Duration = Duration::from_secs(15);
const WATCHING: Duration = Duration::from_secs(20);

fn container(node: &Node) -> Bundle {
    let mut app = Bundle::new(node, Way::ShimRunc);
    let (logs, volume) = (app.empty_dir("logs"), app.csi_path("pv"));
    rustix::mount::mount_bind("/srv/driver", &volume).unwrap();
    app.annotate("mountwarden/fuse", "*")
        .annotate("mountwarden/union", "overlay")
        .bind(mount(&logs, "/var/log"))
        .bind(mount(&volume, "/csi"));
    app
}

/// The sum of the numbers on the lines of these files that start so.
fn sum(files: &str, start: &str) -> f64 {
    sh(&format!("awk '/^{start}/ {{ sum += $2 }} END {{ print sum }}' {files}")).parse().unwrap()
}

fn mount_event() {
    mount::mount("tmpfs", "/srv/event", "tmpfs", MountFlags::empty(), None).unwrap();
    mount::unmount("/srv/event", UnmountFlags::empty()).unwrap();
}

/// Milliseconds of processor time for one event: at once, and with the look at each volume that
/// follows. The first is the main thread's alone, which the kernel counts more finely.
fn work_for_an_event(agent: u32) -> [f64; 2] {
    const LONE_EVENTS: usize = 8;
    let number = |file, index: usize| -> f64 {
        read(format!("/proc/{agent}/{file}")).split(' ').nth(index).unwrap().parse().unwrap()
    };
    let spent = |clock: &dyn Fn() -> f64, pause| {
        let before = clock();
        mount_event();
        sleep(pause);
        clock() - before
    };
    let of_all_threads = || (number("stat", 13) + number("stat", 14)) * 10.0;
    let in_all: f64 = (0..LONE_EVENTS).map(|_| spent(&of_all_threads, SETTLING / 2)).sum();
    let of_main_thread = || number("schedstat", 0) / 1e6;
    let [at_once] = medians(30, |_| spent(&of_main_thread, Duration::from_millis(300)));
    sleep(SETTLING);
    [at_once, in_all / LONE_EVENTS as f64]
}

/// Milliseconds from a driver's mount call to the first read that works, the quickest first.
fn times_to_heal(node: &Node) -> Vec<f64> {
    write("/srv/storage/file", "whole");
    let mut app = Bundle::new(node, Way::ShimRunc);
    let volume = app.csi_path("pv");
    let mut driver = Some(Driver::mount("/srv/storage", &volume));
    app.bind(mount(&volume, "/data")).start("exec sleep 3600").unwrap();
    let file = format!("/proc/{}/root/data/file", app.pid());
    let [times] = in_turns(20, |_| {
        drop(driver.take());
        sh(&format!("umount --lazy {volume}"));
        let next = sh("mktemp -d /srv/next.XXXXXX");
        driver = Some(Driver::mount("/srv/storage", &next));
        assert!(std::fs::read(&file).is_err());
        milliseconds(|| {
            mount::mount_bind(&next, &volume).unwrap();
            eventually("it heals", || std::fs::read(&file).is_ok());
        })
    });
    app.delete();
    times
}

pub fn run(node: &Node) {
    let agent = node.start_agent();
    let status = format!("/proc/{}/status", agent.pid());
    node.grant("fuse = true");
    sh("mkdir -p /srv/storage /srv/driver /srv/event");
    let _driver = Driver::mount("/srv/storage", "/srv/driver");
    let mut passing = container(node);
    passing.save("true");
    let life = Call::new(&format!("{BIN}/mountwarden-shim run --bundle {} passing", passing.dir));
    let scan = Call::new(&format!("{BIN}/mountwarden scan"));

    let mut apps = Vec::new();
    let [few, many] = [50, 500].map(|count| {
        while apps.len() < count {
            let mut app = container(node);
            app.start("squashfuse /srv/files.squashfs /mnt; exec sleep 3600").unwrap();
            apps.push(app);
        }
        assert!(agent_answers());
        let [life, scan] = time_calls(20, [&life, &scan]);
        sleep(SETTLING);
        let [at_once, in_all] = work_for_an_event(agent.pid());
        [life, scan, sum(&status, "VmHWM:") / 1024.0, node.mounts().len() as f64, at_once, in_all]
    });
    assert_contains(&sh(&format!("{BIN}/mountwarden metrics")), &["mountwarden_fuse_mounts 500\n"]);
    let healing = times_to_heal(node);
    let peak = sum(&status, "VmHWM:") / 1024.0;
    sleep(SETTLING);
    let switches = || sum(&format!("/proc/{}/task/*/status", agent.pid()), "(non)?voluntary_ctxt");
    let before = switches();
    sleep(WATCHING);

    alone("agent, wake-ups in 20 idle seconds", switches() - before, "", Target::AtMost(0.0));
    alone("agent, peak memory with 500 containers", peak, "MiB", Target::AtMost(10.0));
    alone("healing among 500, the median of 20", healing[10], "ms", Target::None);
    alone("healing among 500, the slowest of 20", healing[19], "ms", Target::AtMost(1000.0));
    let rows = [("one more container's life", "ms"), ("scan", "ms"), ("agent, peak memory", "MiB")];
    for (index, (what, unit)) in rows.into_iter().enumerate() {
        let what = format!("{what}, among 500 beside 50");
        beside(&what, [many[index], few[index]], unit, Target::AtMost(10.0));
    }
    let as_the_table = Target::AtMost((many[3] / few[3] * 10.0).round() / 10.0);
    beside("the mount table, among 500 beside 50", [many[3], few[3]], "mounts", Target::None);
    beside("  the agent's work at one mount event", [many[4], few[4]], "ms", as_the_table);
    beside("  with its look at each volume afterwards", [many[5], few[5]], "ms", as_the_table);
    apps.iter().for_each(Bundle::delete);
}
