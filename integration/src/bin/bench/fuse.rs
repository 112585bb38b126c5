//! Reads through a brokered mount.

use std::fs::File;
use std::io::Read;

use mountwarden_integration::*;

use crate::measure::{Target, beside, medians, milliseconds};

const MEBIBYTES: usize = 64;

pub fn run(node: &Node) {
    let (engine, _agent) = (Containerd::start(node), node.start_agent());
    node.grant("fuse = true");
    throughput(&engine);
}

fn throughput(engine: &Containerd) {
    let system = || Pod { namespace: "kube-system", privileged: true, ..Pod::via(Way::Bare) };
    let root = Container { image: Image::with_fuse_daemons(), ..Container::default() };
    // Mounts by itself like a privileged one, and has the same seccomp profile.
    let filtered = Container {
        add_capabilities: vec!["SYS_ADMIN"],
        devices: vec![("/dev/fuse".into(), "/dev/fuse".into())],
        default_seccomp: true,
        ..root.clone()
    };
    let sides = [
        (Pod::via(Way::ShimRunc).with_fuse("app"), Container::with_fuse_daemons()),
        (system(), Container { privileged: true, ..root }),
        (system(), filtered),
    ];
    let sides = sides.map(|(pod, app)| {
        let pod = engine.pod(pod);
        let app = pod.start(&app.with(mount(&pod.empty_dir("data"), "/data")));
        // With direct_io, every read reaches the daemon.
        app.sh(&format!(
            "cd /data; mkdir files mnt; dd if=/dev/zero of=files/big bs=1M count={MEBIBYTES}
             bindfs -o direct_io files mnt"
        ));
        (pod, format!("/proc/{}/root/data/mnt/big", app.pid()))
    });
    // Read from here, since an exec would add the time that it takes to load a seccomp profile.
    let mut buffer = vec![0; 128 << 10];
    let [ours, privileged, filtered] = medians(400, |side| {
        let mut file = File::open(&sides[side].1).unwrap();
        let read = || while file.read(&mut buffer).unwrap() > 0 {};
        (MEBIBYTES << 20) as f64 / milliseconds(read) / 1000.0
    });
    beside(
        "reading bindfs, beside a privileged container",
        [ours, privileged],
        "MB/s",
        Target::AtLeast(0.97),
    );
    beside("  beside one with SYS_ADMIN and seccomp", [ours, filtered], "MB/s", Target::None);
    sides.into_iter().for_each(|(pod, _)| pod.delete());
}
