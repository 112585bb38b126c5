//! A wrong policy neither opens a node nor stops it, and a spec that cannot be read is refused.

use mountwarden_integration::node::BIN;
use mountwarden_integration::shell::run;
use mountwarden_integration::*;

fn starts_with(node: &Node, way: Way, capability: &str) -> bool {
    Bundle::new(node, way).add_capability(capability).run("true").is_ok()
}

#[test]
fn the_node_goes_on_with_the_last_valid_policy_even_after_a_reboot() {
    on_node(|node| {
        let journal = Journal::start(node);
        for way in [Way::ShimCrun, Way::HookRunc] {
            for (mistake, complaint) in [
                ("echo 'capabilites = []' >>policy.toml", &["policy.toml:10", "capabilities"][..]),
                (": >policy.toml", &["has become empty"]),
                ("printf '\\xef\\xbb\\xbf \\r\\n' >policy.toml", &["has become empty"]),
                ("chmod o+w policy.toml", &["others can write it"]),
                ("chown 1001 policy.toml", &["uid 1001"]),
                ("head -c 2M /dev/zero | tr '\\0' '#' >>policy.toml", &["1 MiB"]),
                ("rm policy.toml; mkfifo policy.toml", &["not a regular file"]),
            ] {
                node.grant("capabilities = 'NET_ADMIN'\n");
                assert!(starts_with(node, way, "CAP_NET_ADMIN"));
                node.grant("capabilities = 'SYS_PTRACE'");
                sh(&format!(
                    "cd /etc/mountwarden; echo >>policy.toml; {mistake}; rm -rf /run/mountwarden"
                ));

                assert!(starts_with(node, way, "CAP_NET_ADMIN"), "{mistake}");
                assert!(!starts_with(node, way, "CAP_SYS_PTRACE"), "{mistake}");
                let logged = journal.messages("PRIORITY=3").pop().unwrap();
                assert_contains(&logged, &[complaint, &["the last valid one"]].concat());
            }
        }
    });
}

#[test]
fn an_emptied_file_keeps_audit_mode_and_each_change_of_mode_and_lost_grant_is_logged_once() {
    on_node(|node| {
        let journal = Journal::start(node);
        let changes = || journal.messages("MESSAGE_ID=4c0f6d1e9a7b4e52b3d8a61f27c95e04");
        let starts = || starts_with(node, Way::ShimRunc, "CAP_NET_ADMIN");
        let (mesh, grant) = (
            "/etc/mountwarden/policy.d/mesh.toml",
            "[[grant]]\nname = 'mesh'\nmatch.namespace = 'mesh'\n",
        );
        node.set_policy("defaults.mode = 'audit'");
        write(mesh, grant);
        write("/etc/mountwarden/policy.d/new.toml", "");
        assert!(starts());

        node.set_policy("");
        assert!(starts() && starts());
        assert_contains(
            &node.mountwarden(&["policy", "lint"]).stdout,
            &["policy.toml:1", "become empty"],
        );
        assert_contains(&node.mountwarden(&["metrics"]).stdout, &["policy_stale 1"]);
        assert_eq!(changes(), [""; 0]);

        sh("rm /etc/mountwarden/policy.toml");
        assert!(!starts() && !starts());
        write(mesh, format!("{grant}mode = 'observe'"));
        assert!(!starts());
        sh(&format!("rm {mesh}"));
        assert!(!starts() && !starts());
        assert_eq!(
            changes(),
            [
                "the mode has changed from audit to enforce (built-in:5)".to_owned(),
                format!("the mode of grant \"mesh\" has changed from none to observe ({mesh}:1)"),
                format!("grant \"mesh\" has gone from the policy (it was at {mesh}:1)"),
            ]
        );
    });
}

#[test]
fn with_no_valid_policy_ever_or_a_damaged_copy_the_built_in_one_holds() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.set_policy("defaults.mode = 'audit'\n[[grant");
        for damage in [
            "true",
            "mkdir -p /var/lib/mountwarden; head -c 99 /bin/sh >/var/lib/mountwarden/last-valid-policy",
        ] {
            sh(damage);
            assert!(starts_with(node, Way::ShimRunc, "CAP_CHOWN"));
            assert!(!starts_with(node, Way::ShimRunc, "CAP_NET_ADMIN"));
            assert_contains(&journal.messages("PRIORITY=3").pop().unwrap(), &["the built-in one"]);
        }
    });
}

#[test]
fn a_typo_in_the_nodes_settings_cuts_no_container_off_from_its_runtime() {
    on_node(|node| {
        write("/etc/mountwarden/node.toml", format!("runtime = '{}'", Way::HookCrun.program()));
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        bundle.start("sleep 600").unwrap();
        write("/etc/mountwarden/node.toml", "runtme = ");
        assert_eq!(bundle.sh("echo entered"), "entered");
        assert_contains(&bundle.runtime(&["--version"]).unwrap(), &["crun"]);
        bundle.delete();
    });
}

/// Under caps on memory and time, with a runtime that would say if it were reached.
fn capped(script: &str) -> String {
    let limits = ["prlimit", "--as=134217728", "--cpu=5", "bash", "-c", script];
    let finished = run(limits);
    assert_eq!((finished.code, &*finished.stdout), (Some(1), ""), "{script}: {}", finished.stderr);
    assert_eq!(finished.stderr.lines().count(), 1, "{}", finished.stderr);
    finished.stderr
}

#[test]
fn a_spec_that_cannot_be_read_is_refused_with_its_cause() {
    on_node(|node| {
        node.copy_programs();
        write("/etc/mountwarden/node.toml", "runtime = '/bin/echo'");
        let with = |rest: &str| format!(r#"{{"root": {{"path": "rootfs"}}, {rest}}}"#);
        let many = |item: &str, count| vec![item; count].join(",");
        let spec = "/srv/bundle/config.json";
        let refused = |cause: &str| {
            let state = r#"{"id": "one", "pid": 1, "bundle": "/srv/bundle"}"#;
            for script in [
                format!("exec {BIN}/mountwarden-shim create --bundle /srv/bundle one"),
                format!("exec {BIN}/mountwarden-hook create-runtime <<<'{state}'"),
            ] {
                assert_contains(&capped(&script), &["mountwarden refused", spec, cause]);
            }
        };
        for (content, cause) in [
            (String::new(), "EOF"),
            ("[]".into(), "line 1"),
            (with(r#""mounts": 7"#), "invalid type"),
            (with(r#""Process": {}"#), "Process"),
            (with(r#""process": {}, "process": {}"#), "process"),
            (with(&format!(r#""a": {}"#, "[".repeat(100_000))), "levels of nesting"),
            (with(&format!(r#""a": [{}]"#, many("0", 1 << 20))), "values"),
            (
                with(&format!(r#""mounts": [{}]"#, many(r#"{"destination": "/a"}"#, 5000))),
                "5000 mounts",
            ),
        ] {
            write(spec, content);
            refused(cause);
        }
        for (make, cause) in [
            ("truncate -s 1T", "8 MiB"),
            ("mkfifo", "not a regular file"),
            ("ln -s /dev/zero", "not a regular file"),
            (":", "No such file"),
        ] {
            sh(&format!("rm {spec}; {make} {spec}"));
            refused(cause);
        }
    });
}

#[test]
fn a_state_that_cannot_be_read_is_refused_with_its_cause() {
    on_node(|node| {
        let mut bundle = Bundle::new(node, Way::HookRunc);
        let logs = bundle.empty_dir("logs");
        bundle.annotate("mountwarden/union", "auto").bind(mount(&logs, "/var/log")).save("true");
        let with = |pid: &str| format!(r#"<<<'{{"id": "one", "bundle": "{}"{pid}}}'"#, bundle.dir);
        for (input, cause) in [
            ("</dev/null".into(), "EOF"),
            ("</dev/zero".into(), "8 MiB"),
            ("<<<'{\"id\": \"one\"}'".into(), "bundle"),
            (with(""), "no pid"),
            (with(", \"pid\": 4000000"), "pid 4000000"),
            (with(", \"pid\": 1"), "no mount namespace of its own"),
        ] {
            assert_contains(
                &capped(&format!("exec {BIN}/mountwarden-hook create-runtime {input}")),
                &[cause],
            );
        }
        assert_eq!(sh(&format!("ls -A {logs}")) + &node.container_state(), "");
    });
}
