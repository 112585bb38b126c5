//! From observe to enforce: what `install`, `scan` and `suggest` see of a node.

use mountwarden_integration::*;
use serde_json::Value;

use crate::admin::*;

const POLICY: &str = "/etc/mountwarden/policy.toml";

/// What is not allowed, as `pod/container state rules`.
fn offenders() -> Vec<String> {
    let report = try_mountwarden("scan --json").stdout;
    let all = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let describe = |one: Value| {
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let rules = one["violations"].as_array().unwrap().iter().map(|it| text(&it["rule"]));
        let [pod, container, state] = ["pod", "container", "state"].map(|key| text(&one[key]));
        format!("{pod}/{container} {state} {}", Vec::from_iter(rules).join(","))
    };
    all.filter(|one| one["verdict"] != "allow").map(describe).collect()
}

fn finish(pod: &RunningPod, name: &'static str, container: Container) {
    assert_eq!(pod.start(&container.named(name).running("true")).wait(), 0);
}

fn keep(grants: &str) {
    write("/etc/mountwarden/policy.d/apps.toml", grants);
}

#[test]
fn observe_leaves_a_container_as_it_is_and_never_overrides_a_mode() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        keep("[[grant]]\nname = 'a'\nmatch = { namespace = 'a' }\nfuse = true\n");
        assert_contains(
            &install("--observe"),
            &["in observe mode", "* observe", "  audit ", "  enforce "],
        );
        let web = engine.pod(pod("web"));
        let app = web.start(&with_net_admin().with(mount(&web.empty_dir("logs"), "/var/log")));
        assert_eq!(app.sh("ls -A /var/log"), "");
        assert_contains(&mountwarden("doctor"), &["in observe mode"]);
        assert_contains(&mountwarden("metrics"), &["mode=\"observe\"} 1", "mode=\"audit\"} 0"]);
        assert_contains(&install(""), &["in observe mode"]);
        install("--observe");

        for (policy, place) in [
            ("[defaults]\nmode = 'audit'\n", "policy.toml:2"),
            ("[defaults]\nmode = 'enforce'\n", "policy.toml:2"),
            ("version = 1\n", "under [defaults]"),
        ] {
            write(POLICY, policy);
            let refusal = try_mountwarden("install --observe --force");
            assert_contains(&refusal.stderr, &["does not override", place]);
            assert_eq!((refusal.code, read(POLICY)), (Some(2), policy.into()));
        }
    });
}

#[test]
fn finished_containers_count_from_before_the_install_until_their_pod_is_deleted() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let web = engine.pod(pod("web"));
        finish(&web, "init", with_net_admin());
        finish(&web, "mended", with_net_admin());
        finish(&web, "mended", Container::default());
        web.start(&Container::default());

        let job = engine.pod(Pod { host_pid: true, ..pod("job") });
        finish(&job, "app", Container::default());
        job.end();
        let deleted = engine.pod(Pod { host_pid: true, ..pod("deleted") });
        finish(&deleted, "app", with_net_admin());
        deleted.end();
        sh(&format!("rm -r {}", deleted.dir));

        // Its block volume is detached, and what its subPath was of is lost.
        let backup = engine.pod(pod("backup"));
        let disk = format!("{}/volumeDevices/kubernetes.io~csi/pv", backup.dir);
        sh(&format!(
            "mkdir -p $(dirname {disk}) /srv/host; mknod /srv/disk b 7 99; ln -s /srv/disk {disk}"
        ));
        let part = backup.sub_path("/srv/host", "part");
        let devices = vec![(disk.clone(), "/dev/xvda".into())];
        finish(
            &backup,
            "app",
            Container { devices, ..Container::default() }.with(mount(&part, "/part")),
        );
        assert_eq!(offenders()[0], "backup/app finished host-path");
        backup.end();
        sh(&format!("umount {part}; rm {disk}"));
        assert_contains(&try_mountwarden("scan").stderr, &["not seen", "tenant/backup", "subPath"]);

        let expected = [
            "job/- finished host-namespaces",
            "job/app finished host-namespaces",
            "web/init finished capabilities",
        ];
        assert_eq!(offenders(), expected);
        node.set_policy("");
        let refusal = try_mountwarden(&format!("install --restart-command '{RESTART}'"));
        assert_contains(&refusal.stdout, &["init", "job", "nothing was changed"]);
        install("--force");
        assert_eq!(offenders(), expected);
        assert_contains(&mountwarden("doctor"), &["that break it: 3"]);
        keep(&mountwarden("policy suggest"));
        assert_eq!(offenders(), [""; 0]);

        sh("kill $(cat /run/node/containerd.pid)");
        eventually("containerd is down", || {
            try_sh("test -S /run/containerd/containerd.sock").is_err()
        });
        let blind = try_mountwarden("scan");
        assert_contains(&blind.stderr, &["not seen: finished", "containerd does not answer"]);
        assert_contains(&blind.outcome().unwrap(), &["web", "running"]);
    });
}

#[test]
fn containers_and_sandboxes_that_are_being_refused_count_and_doctors_probe_does_not() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        node.set_policy("");
        install("");
        let router = engine.pod(pod("router"));
        let secretive =
            Container { env: vec![("KEY".into(), "hunter2".into())], ..with_net_admin() };
        router.try_start(&secretive).unwrap_err();
        router.try_start(&secretive).unwrap_err();
        let on_host = || engine.run_pod(Pod { host_network: true, ..pod("exporter") });
        assert!(on_host().is_err());
        assert_contains(&mountwarden("doctor"), &["through containerd, refused"]);

        let expected = ["exporter/- refused host-namespaces", "router/app refused capabilities"];
        assert_eq!(offenders(), expected);
        assert_eq!(sh("grep -rl hunter2 /run/mountwarden || true"), "");
        assert_eq!(try_mountwarden("install").code, Some(1));

        write("/srv/same.toml", "version = 1\n");
        write("/srv/strict.toml", "[defaults]\nprofile = 'restricted'\n");
        engine.pod(pod("web")).start(&Container::default());
        mountwarden("scan --newly-refused --policy /srv/same.toml");
        let strict = try_mountwarden("scan --newly-refused --policy /srv/strict.toml");
        assert!(strict.stdout.contains("web") && !strict.stdout.contains("router"));
        assert_eq!(strict.code, Some(1));

        let grants = mountwarden("policy suggest");
        let uid = sh("dirname /run/mountwarden/refused/*/_sandbox | xargs basename");
        sh(&format!("rm -r /var/lib/kubelet/pods/{uid}"));
        assert_eq!(offenders(), expected[1..]);
        keep(&grants);
        router.start(&secretive);
        assert!(on_host().is_ok());
    });
}

#[test]
fn suggest_gives_one_file_for_the_journal_other_nodes_and_a_second_run() {
    on_node(|node| {
        let (engine, journal) = (containerd_with(node, ""), Journal::start(node));
        install("--observe");
        engine.pod(pod("web-x7k2p")).start(&with_net_admin());
        engine.pod(pod("web-b9z4q")).start(&with_net_admin());
        engine.admits(pod("nightly"), &with_net_admin()).unwrap();
        journal.expect(&["tenant/nightly"]);
        let mut proxy = Bundle::new(node, Way::Bare);
        let name = format!("proxy-{}", sh("uname -n").to_lowercase());
        proxy.annotate("io.kubernetes.cri.sandbox-name", &name);
        proxy.annotate("io.kubernetes.cri.sandbox-uid", "9f86d081884c7d659a2feaa0c55ad015");
        proxy.add_capability("CAP_NET_ADMIN").start("sleep 600").unwrap();

        let other_node = "[[grant]]\nname = 'tenant/web/app'\n\
            match = { namespace = 'tenant', pod = 'web-*', container = 'app' }\ncapabilities = 'SYS_TIME'\n";
        write("/srv/other.toml", other_node);
        let grants = mountwarden("policy suggest --all --merge - </srv/other.toml");
        assert_eq!(grants.matches("[[grant]]").count(), 3, "{grants}");
        assert_contains(&grants, &["\"proxy-*\"", "\"nightly\"", "[\"NET_ADMIN\", \"SYS_TIME\"]"]);

        keep(&grants);
        let lint = try_mountwarden("policy lint");
        assert!(lint.code == Some(0) && !(lint.stdout + &lint.stderr).contains("repeats"));
        let again = "policy suggest --all --merge /etc/mountwarden/policy.d/apps.toml";
        assert_eq!(mountwarden(again), grants);
        assert_eq!(mountwarden("policy suggest --journal"), "# No grant is needed.");
        let with_defaults = try_mountwarden(&format!("policy suggest --merge {POLICY}"));
        assert_contains(&with_defaults.stderr, &["has defaults"]);
        proxy.delete();
    });
}
