//! What a copy costs a start, and an overlay a start and a writer, with the pods' volumes in memory and on a disk.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;

use mountwarden_integration::*;
use rustix::thread::move_into_link_name_space;
use serde_json::json;

use crate::measure::{Call, NOTHING, Target, beside, medians, milliseconds, time_calls};

pub fn copies(node: &Node) {
    let engine = Containerd::start(node);
    in_memory_and_on_disk(|| {
        copy(node);
        readiness(&engine);
    });
}

pub fn overlays(node: &Node) {
    in_memory_and_on_disk(|| {
        for files in [10, 10_000] {
            starts(node, files);
        }
        sizes(node);
        appends(node);
    });
}

pub fn in_memory_and_on_disk(work: impl Fn()) {
    let measure = || {
        println!("volumes on {}", sh("findmnt -no FSTYPE --target /var/lib/kubelet"));
        work();
    };
    let disk = std::env::current_exe().unwrap().with_file_name("bench-volumes");
    let disk = disk.display();
    sh(&format!("rm -rf '{disk}'; mkdir -p '{disk}' /var/lib/kubelet"));
    measure();
    sh(&format!("mount --bind '{disk}' /var/lib/kubelet"));
    measure();
    sh(&format!("umount /var/lib/kubelet; rm -r '{disk}'"));
}

/// The shim's whole `create` with a runtime that does nothing, so the verdict is in the figure.
fn copy(node: &Node) {
    let mut app = Bundle::new(node, Way::ShimRunc);
    let (image, volume) = (format!("{}/app", app.rootfs()), app.empty_dir("app"));
    (0..10_000)
        .for_each(|number| write(format!("{image}/{}/{number}", number / 100), [b'x'; 3000]));
    app.as_user(1001).annotate("mountwarden/union-paths", "/app").bind(mount(&volume, "/app"));
    assert_eq!(app.run("find /app -type f | wc -l").unwrap(), "10000");
    // The shim leaves the copy to the hook under any other name.
    sh(&format!("ln -sf {NOTHING} /run/node/runc"));
    write("/etc/mountwarden/node.toml", "runtime = '/run/node/runc'");
    let calls = [
        Call::new(&format!("{} create --bundle {} {}", Way::ShimRunc.program(), app.dir, app.id)),
        Call::new(&format!("cp -a {image}/. {volume}")),
    ];
    let figures = medians(15, |side| {
        sh(&format!("rm -rf {volume} {}/*.json; mkdir {volume}; sync -f {volume}", app.pod_dir));
        let taken = calls[side].once();
        assert!(std::fs::exists(format!("{volume}/99/9999")).unwrap());
        taken
    });
    beside("a copy of 10,000 files, beside cp -a", figures, "ms", Target::AtMost(1.2));
    sh("rm /etc/mountwarden/node.toml");
}

/// From when the sandbox is up until the app runs. A kubelet would also wait to notice that the
/// init container has ended.
fn readiness(engine: &Containerd) {
    let image =
        Image::default().with_layer("mkdir app; for n in {1..100}; do echo $n >app/$n; done");
    let base = Container { image, ..Container::hardened() };
    let figures = medians(30, |side| {
        let annotated = Pod::via(Way::ShimRunc).annotated("mountwarden/union-paths", "/app");
        let pod = engine.pod(if side == 0 { Pod::via(Way::Bare) } else { annotated });
        let (volume, mut app) = (pod.empty_dir("app"), None);
        let taken = milliseconds(|| {
            if side == 0 {
                let init = base.clone().named("init").running("cp -r /app/. /mnt");
                assert_eq!(pod.start(&init.with(mount(&volume, "/mnt"))).wait(), 0);
            }
            app = Some(pod.start(&base.clone().with(mount(&volume, "/app"))));
        });
        assert_eq!(app.unwrap().sh("cat /app/100"), "100");
        pod.delete();
        taken
    });
    beside(
        "100 files by an init container, beside the annotation",
        figures,
        "ms",
        Target::AtLeast(1.5),
    );
}

fn with_logs(node: &Node, way: Way, files: usize) -> Bundle {
    let mut app = Bundle::new(node, way);
    for number in 0..files {
        write(format!("{}/var/log/app/{number}.log", app.rootfs()), "a line\n");
    }
    let volume = app.empty_dir("logs");
    app.annotate("mountwarden/union", "overlay").bind(mount(&volume, "/var/log"));
    app
}

fn starts(node: &Node, files: usize) {
    let [mut ours, mut idle, mut by_runc] = [(); 3].map(|()| with_logs(node, Way::HookRunc, files));
    for stage in ["createRuntime", "poststop"] {
        idle.spec["hooks"][stage] = json!([{"path": NOTHING, "timeout": 60}]);
    }
    // The kernel's share: the same overlay, mounted by the runtime.
    by_runc.spec["hooks"] = idle.spec["hooks"].clone();
    let options = [
        format!("lowerdir={}/var/log", by_runc.rootfs()),
        format!("upperdir={}", by_runc.empty_dir("logs")),
        format!("workdir={}", by_runc.empty_dir("work")),
    ];
    let overlay = json!({"type": "overlay", "source": "overlay", "destination": "/var/log", "options": options});
    *by_runc.spec["mounts"].as_array_mut().unwrap().last_mut().unwrap() = overlay;

    let [ours, idle, by_runc] =
        [(&mut ours, 1), (&mut idle, 0), (&mut by_runc, 1)].map(|(app, overlays)| {
            let found = app.run("grep -c ' /var/log overlay' /proc/mounts || true");
            assert_eq!(found, Ok(overlays.to_string()));
            app.save("true");
            Call::new(&format!("runc run --bundle {} {}", app.dir, app.id))
        });
    let [ours, idle, by_runc] = time_calls(200, [&ours, &idle, &by_runc]);
    beside(&format!("runc run, an overlay on {files} files"), [ours, idle], "ms", Target::None);
    beside("  with no mountwarden, and runc's own overlay", [by_runc, idle], "ms", Target::None);
}

/// A hardened pod's own path, by who owns the image's files there.
fn sizes(node: &Node) {
    let with_files = |change: &str, files: usize| {
        let mut app = Bundle::new(node, Way::HookRunc);
        let dir = format!("{}/app", app.rootfs());
        (0..files)
            .for_each(|number| write(format!("{dir}/{}/{number}", number / 1000), "a line\n"));
        sh(&format!("{change} {dir}"));
        let volume = app.empty_dir("app");
        app.as_user(1001).annotate("mountwarden/union-paths", "/app").bind(mount(&volume, "/app"));
        app.annotate("mountwarden/union", "overlay");
        let last = format!("/app/{}/{}", (files - 1) / 1000, files - 1);
        app.run(&format!("grep ' /app overlay' /proc/mounts; echo more >>{last}")).unwrap();
        app.save("true");
        Call::new(&format!("runc run --bundle {} {}", app.dir, app.id))
    };
    for (what, change, files, target) in [
        ("root's", "chown -R 0", 100_000, Target::AtMost(1.1)),
        ("its own", "chown -R 1001", 100_000, Target::AtMost(1.1)),
        // Each is copied, as on a kernel that cannot id-map the image.
        ("read-only", "chmod -R a-w", 10_000, Target::None),
    ] {
        let [many, few] = [files, 10].map(|files| with_files(change, files));
        let rounds = if many.once() > 5.0 * few.once() { 5 } else { 200 };
        let what = format!("non-root, {files} files beside 10, {what}");
        beside(&what, time_calls(rounds, [&many, &few]), "ms", target);
    }
}

fn appends(node: &Node) {
    let mut apps = [Way::HookRunc, Way::Bare].map(|way| with_logs(node, way, 10));
    let logs = apps.each_mut().map(|app| {
        app.start("mkdir -p /var/log/nginx; exec nginx").unwrap();
        nginx::serves_a_request(app);
        let path = format!("/proc/{}/root/var/log/bench.log", app.pid());
        File::options().create(true).append(true).open(path).unwrap()
    });
    assert_eq!(apps[0].file_system_at("/var/log"), "overlay");
    // A bare loop of writes, with no other work to hide a difference.
    for (bytes, writes) in [(200, 20_000), (4096, 5000), (65_536, 500)] {
        let line = vec![b'x'; bytes];
        let rates = medians(100, |side| {
            logs[side].set_len(0).unwrap();
            let append = || (0..writes).for_each(|_| (&logs[side]).write_all(&line).unwrap());
            (bytes * writes) as f64 / milliseconds(append) / 1000.0
        });
        beside(&format!("appending {bytes} bytes at a time"), rates, "MB/s", Target::AtLeast(0.95));
    }
    let rates = medians(60, |side| nginx_requests_per_second(&apps[side]));
    beside("nginx, logging each request", rates, "/s", Target::AtLeast(0.95));
    apps.iter().for_each(Bundle::delete);
}

/// Pipelined, so that nginx does little else but answer and log.
fn nginx_requests_per_second(app: &Bundle) -> f64 {
    const CONNECTIONS: usize = 20;
    const REQUESTS: usize = 200;
    let network = File::open(format!("/proc/{}/ns/net", app.pid())).unwrap();
    let requests =
        "GET / HTTP/1.1\r\nHost: app\r\n\r\n".repeat(REQUESTS - 1) + "GET / HTTP/1.0\r\n\r\n";
    let converse = |_| {
        let (mut stream, mut answers) =
            (TcpStream::connect("127.0.0.1:8080").unwrap(), String::new());
        stream.write_all(requests.as_bytes()).unwrap();
        stream.read_to_string(&mut answers).unwrap();
        assert_eq!(answers.matches("200 OK").count(), REQUESTS);
    };
    let in_pod = || {
        move_into_link_name_space(network.as_fd(), None).unwrap();
        milliseconds(|| (0..CONNECTIONS).for_each(converse))
    };
    let taken = std::thread::scope(|scope| scope.spawn(in_pod).join().unwrap());
    (CONNECTIONS * REQUESTS) as f64 / taken * 1000.0
}
