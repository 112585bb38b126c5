//! What an ordinary pod pays in all, on an empty node and on a full one.

use std::fs::File;
use std::io::Write;

use mountwarden_integration::*;

use crate::crowd::{Crowd, NODES};
use crate::measure::{Call, EXEC_RUNC, Target, beside, in_turns, milliseconds, trimmed_mean};

const ROUNDS: usize = 400;

pub fn run(node: &Node) {
    node.set_policy("version = 1\n\n[defaults]\nmode = \"enforce\"\n");
    write("/srv/storage/file", "stored");
    for (size, mounts) in NODES {
        let _crowd = Crowd::of(mounts);
        println!("{size}, with no agent");
        ordinary(node);
        let _agent = node.start_agent();
        println!("{size}, with the agent");
        ordinary(node);
        logging(node);
    }
    appends(node);
}

/// With the volumes that a kubelet gives every container, and an emptyDir at `path`.
fn pod(node: &Node, way: Way, path: &str) -> (Bundle, String) {
    let mut app = Bundle::new(node, way);
    let (hosts, volume) = (format!("{}/etc-hosts", app.pod_dir), app.empty_dir("scratch"));
    let token = format!("{}/volumes/kubernetes.io~projected/token", app.pod_dir);
    write(&hosts, "127.0.0.1 localhost\n");
    write(format!("{token}/token"), "token");
    let message = format!("{}/containers/app/0", app.pod_dir);
    write(&message, "");
    app.bind(mount(&hosts, "/etc/hosts"))
        .bind(mount(&message, "/dev/termination-log"))
        .bind(mount(&token, "/var/run/secrets/kubernetes.io/serviceaccount").read_only())
        .bind(mount(&volume, path));
    (app, volume)
}

fn ordinary(node: &Node) {
    let ways = [Way::ShimRunc, Way::Bare, Way::Bare];
    let mut ordinary = ways.map(|way| (way.program(), pod(node, way, "/scratch")));
    let drivers = ordinary.each_mut().map(|(_, (app, _))| {
        let volume = app.csi_path("pv");
        let driver = Driver::mount("/srv/storage", &volume);
        assert_eq!(app.bind(mount(&volume, "/data")).run("cat /data/file").unwrap(), "stored");
        driver
    });
    ordinary[2].0 = EXEC_RUNC.into();
    let [ours, bare, exec] = lives(&mut ordinary);
    beside("  an emptyDir and a CSI volume", [ours, bare], "ms", Target::AtMost(1.04));
    beside("    no mountwarden, and a shim that only execs", [exec, bare], "ms", Target::None);
    drivers.into_iter().for_each(Driver::crash_and_unmount);
}

fn logging(node: &Node) {
    let mut logging =
        [Way::ShimRunc, Way::Bare].map(|way| (way.program(), pod(node, way, "/var/log")));
    let shown = logging.each_mut().map(|(_, (app, _))| app.run("cat /var/log/build.log").is_ok());
    assert_eq!(shown, [true, false]);
    beside("  a union on /var/log", lives(&mut logging), "ms", Target::AtMost(1.10));
}

/// Each life is a new pod's first: the spec is as the engine wrote it, and the emptyDir is new.
fn lives<const N: usize>(sides: &mut [(String, (Bundle, String)); N]) -> [f64; N] {
    let calls = sides.each_ref().map(|(program, (app, _))| {
        Call::new(&format!("{program} run --bundle {} {}", app.dir, app.id))
    });
    in_turns(ROUNDS, |side| {
        let (_, (app, volume)) = &mut sides[side];
        std::fs::remove_dir_all(&volume).and_then(|()| std::fs::create_dir(&volume)).unwrap();
        let _ = std::fs::remove_file(format!("{}/mountwarden-copies.json", app.pod_dir));
        app.save("true");
        calls[side].once()
    })
    .map(trimmed_mean)
}

fn appends(node: &Node) {
    const WRITES: usize = 20_000;
    let mut apps = [Way::ShimRunc, Way::Bare].map(|way| pod(node, way, "/var/log").0);
    let logs = apps.each_mut().map(|app| {
        app.start("exec sleep 3600").unwrap();
        format!("/proc/{}/root/var/log/bench.log", app.pid())
    });
    assert_eq!(apps[0].sh("cat /var/log/build.log"), "from the image");
    let line = [b'x'; 200];
    let rates = in_turns(ROUNDS, |side| {
        // A new file each time, so that the figure does not rest on where one file happens to lie.
        let mut log = File::options().create_new(true).append(true).open(&logs[side]).unwrap();
        let taken = milliseconds(|| (0..WRITES).for_each(|_| log.write_all(&line).unwrap()));
        std::fs::remove_file(&logs[side]).unwrap();
        (line.len() * WRITES) as f64 / taken / 1000.0
    })
    .map(trimmed_mean);
    beside("appending 200 bytes at a time to a log", rates, "MB/s", Target::AtLeast(0.98));
    apps.iter().for_each(Bundle::delete);
}
