//! `scripts/demo`: the main job under a real containerd. Each step checks what it shows.

use std::process::ExitCode;

use mountwarden_integration::nginx::{assert_logs_request, nginx, serves_a_request};
use mountwarden_integration::node::main_on_node;
use mountwarden_integration::servers::POSTGRESQL;
use mountwarden_integration::*;

fn main() -> ExitCode {
    main_on_node(|node| {
        let (engine, _journal, _agent) =
            (Containerd::start(node), Journal::start(node), node.start_agent());
        println!("A throwaway node, with {}.", sh("containerd --version | cut -d ' ' -f 1,3"));
        union(&engine);
        hardened(node, &engine);
        collection(node, &engine);
        refusal_and_grant(node, &engine);
        owner(node, &engine);
        fuse(node, &engine);
        healing(&engine);
        println!("\nThe node is gone, and this machine's engines and mounts are as they were.");
        true
    })
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(what: &str, text: &str) {
    println!("{what}");
    text.lines().for_each(|line| println!("    {line}"));
}

fn guarded(name: &'static str) -> Pod {
    Pod { name, ..Pod::via(Way::ShimRunc) }
}

fn union(engine: &Containerd) {
    step("nginx, with a subPath of an emptyDir on /var/log");
    let start = |pod: &RunningPod| {
        let volume = pod.empty_dir("knative-var-log");
        let source = pod.sub_path(&volume, "tenant_web_app");
        (pod.start(&nginx().with(mount(&source, "/var/log"))), format!("{volume}/tenant_web_app"))
    };
    let bare = engine.pod(Pod::via(Way::Bare));
    let (app, _) = start(&bare);
    assert_eq!(app.wait(), 1);
    show("Without mountwarden it dies:", &app.output());
    bare.delete();

    let pod = engine.pod(guarded("web"));
    let (app, logs) = start(&pod);
    serves_a_request(&app);
    assert_logs_request(&logs);
    show("With mountwarden it answers:", &app.sh("wget -qO- http://127.0.0.1:8080/"));
    show(
        "Its log is a plain file on the node:",
        &sh(&format!("ls {logs}/nginx/access.log; head -1 {logs}/nginx/access.log")),
    );
    pod.delete();
}

fn hardened(node: &Node, engine: &Containerd) {
    let Some(image) = Image::with_servers() else { return };
    step("Debian's PostgreSQL under the restricted profile, with a read-only root");
    node.set_policy("defaults.profile = \"restricted\"");
    let (bare, app) = POSTGRESQL.start(engine, guarded("db"), &image);
    assert_ne!(app.wait(), 0);
    show(&format!("With emptyDirs on {} it dies:", POSTGRESQL.paths), &app.output());
    bare.delete();

    let annotated = guarded("db").annotated("mountwarden/union-paths", "*");
    let (pod, app) = POSTGRESQL.start(engine, annotated, &image);
    show("With the annotation mountwarden/union-paths: \"*\" it answers:", &POSTGRESQL.ask(&app));
    let data = format!("{}/*/main", pod.empty_dir("var-lib-postgresql"));
    show(
        "The image's cluster was copied into the emptyDir:",
        &sh(&format!("stat -c '%A %n' {data}")),
    );
    pod.delete();
}

fn collection(node: &Node, engine: &Containerd) {
    step("nginx with no volume at all, and a read-only root");
    let policy = "[[union]]\npath = \"/var/log\"\ncollect = true\n";
    node.set_policy(policy);
    show("/etc/mountwarden/policy.toml:", policy);
    let pod = engine.pod(guarded("web"));
    let app = pod.start(&Container { command: nginx().command, ..Container::hardened() });
    serves_a_request(&app);
    let logs = format!("/var/lib/mountwarden/logs/tenant_web_{}/app", pod.uid);
    assert_logs_request(&logs);
    show(
        "Its /var/log is a union mount of the image and a directory on the node:",
        &app.sh(
            "grep '^mountwarden /var/log overlay' /proc/mounts | cut -d ' ' -f 1-3; ls /var/log",
        ),
    );
    show(
        "That directory holds only what nginx wrote:",
        &sh(&format!("find {logs} -type f | sort; head -1 {logs}/nginx/access.log")),
    );
    pod.delete();
}

fn refusal_and_grant(node: &Node, engine: &Containerd) {
    let privileged = Container { privileged: true, ..Container::default() };
    let start = |name, bidirectional: bool| {
        let pod = engine.pod(Pod { privileged: true, ..guarded(name) });
        let shared = mount(&pod.empty_dir("shared"), "/mnt").bidirectional();
        let container = Container {
            mounts: Vec::from_iter(bidirectional.then_some(shared)),
            ..privileged.clone()
        };
        let outcome = pod.try_start(&container).map(|app| app.sh("echo running"));
        pod.delete();
        outcome
    };
    step("A privileged pod and a Bidirectional one");
    show("The first one's events would say:", &start("debug", false).unwrap_err());
    show("The second one's:", &start("mounter", true).unwrap_err());
    let query = "journalctl -t mountwarden MOUNTWARDEN_VERDICT=deny";
    eventually("both are in the journal", || sh(&format!("{query} -q")).contains("tenant/mounter"));
    show(&format!("$ {query}"), &sh(&format!("{query} -q --no-pager")));

    step("The same pods, with a grant that names them");
    let grant = "[[grant]]\nname = \"storage\"\nmatch = { namespace = \"tenant\", pod = [\"debug\", \"mounter\"] }\n\
                 privileged = true\npropagation = \"bidirectional\"\n";
    node.set_policy(grant);
    show("/etc/mountwarden/policy.toml:", grant);
    for (name, bidirectional) in [("debug", false), ("mounter", true)] {
        println!("tenant/{name} is {}.", start(name, bidirectional).unwrap());
    }
}

fn owner(node: &Node, engine: &Containerd) {
    step("A claim that holds root's files, with no init container to chown it");
    node.grant("own_volumes = true");
    let append = |pod: Pod| {
        let pod = engine.pod(pod);
        let claim = format!("{}/volumes/kubernetes.io~local-volume/data", pod.dir);
        write(format!("{claim}/db/table"), "");
        let app = pod.start(&Container::hardened().with(mount(&claim, "/data")));
        let outcome = app.try_sh("echo row >>/data/db/table; stat -c '%U %n' /data /data/db/table");
        pod.delete();
        outcome
    };
    show("Its user cannot write:", append(guarded("db")).unwrap_err().lines().next().unwrap());
    show(
        "With the annotation mountwarden/own-paths: /data, and a grant of own_volumes, it can:",
        &append(guarded("db").annotated("mountwarden/own-paths", "/data")).unwrap(),
    );
}

fn fuse(node: &Node, engine: &Containerd) {
    step("FUSE with no privilege: the annotation mountwarden/fuse, and a grant of fuse");
    node.grant("fuse = true");
    let pod = engine.pod(guarded("uploader").with_fuse("app"));
    let app =
        pod.start(&Container::with_fuse_daemons().with(mount(&pod.empty_dir("data"), "/data")));
    for command in [
        "grep -E '^(Uid|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status",
        "squashfuse /srv/files.squashfs /data && grep ' /data fuse' /proc/mounts",
        "cat /data/greeting",
    ] {
        show(&format!("$ {command}"), &app.sh(command));
    }
    pod.delete();
}

fn healing(engine: &Containerd) {
    step("A CSI volume whose FUSE driver restarts");
    write("/srv/bucket/report", "all is well");
    let pod = engine.pod(guarded("reader"));
    let volume = pod.csi_path("bucket");
    let driver = Driver::mount("/srv/bucket", &volume);
    let app = pod.start(&Container::hardened().with(mount(&volume, "/data")));
    driver.crash_and_unmount();
    show(
        "The driver has crashed:",
        app.try_sh("cat /data/report").unwrap_err().lines().next().unwrap(),
    );

    let _driver = Driver::mount("/srv/bucket", &volume);
    eventually("the volume heals", || app.try_sh("cat /data/report").is_ok());
    show("It has mounted again, and the same container reads:", &app.sh("cat /data/report"));
    pod.delete();
}
