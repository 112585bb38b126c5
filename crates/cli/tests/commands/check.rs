//! `mountwarden check`.

use serde_json::json;

use crate::desk::*;

const NET_ADMIN: &str = "capabilities = 'NET_ADMIN'";

#[test]
fn the_exit_status_is_the_worst_specs_and_every_spec_is_judged() {
    let desk = Desk::new();
    desk.write("plain.json", plain());
    desk.write("admin.json", net_admin());
    assert_contains(&desk.check("plain.json", 0).stdout, &["allow  plain.json", "\"shop/web\""]);
    let denied = desk.check("admin.json plain.json", 1);
    assert_contains(
        &denied.stdout,
        &["deny  admin.json", "[capabilities] it has NET_ADMIN", "allow"],
    );
    let missing = desk.check("missing.json admin.json plain.json", 2);
    assert_eq!(missing.stdout, denied.stdout);
    assert_contains(&missing.stderr, &["missing.json", "No such file"]);

    desk.write("etc/policy.toml", "defaults.mode = 'audit'");
    assert_contains(&desk.check("admin.json", 0).stdout, &["audit  admin.json", "NET_ADMIN"]);
}

#[test]
fn json_has_a_line_for_each_spec_or_bundle() {
    let desk = Desk::new();
    let volume = "/var/lib/kubelet/pods/uid-1/volumes/kubernetes.io~empty-dir/logs";
    desk.write("bundle/config.json", binding(volume, "/var/log"));
    desk.write("admin.json", net_admin());
    let lines = desk.check("--json bundle admin.json", 1).json();

    let union =
        json!({"action": "union", "path": "/var/log", "strategy": "auto", "volume": volume});
    let allowed = json!({"spec": "bundle", "verdict": "allow", "violations": [], "plan": [union], "warnings": []});
    let message = lines[1]["violations"][0]["message"].as_str().unwrap();
    let violation = json!({"rule": "capabilities", "message": message});
    let denied = json!({"spec": "admin.json", "verdict": "deny", "violations": [violation], "plan": [], "warnings": []});
    assert_eq!(lines, [allowed, denied]);
}

#[test]
fn an_unreadable_spec_is_bad_input_with_its_cause() {
    let desk = Desk::new();
    for (content, cause) in [
        ("", "EOF"),
        (&plain().to_string()[..200], "EOF"),
        ("[]", "expected an object"),
        ("{}", "missing field `root`"),
        (r#"{"root": {"path": "r"}, "mounts": 3}"#, "invalid type"),
        (r#"{"root": {"path": "r"}, "mounts": [], "mounts": []}"#, "duplicate field"),
        (r#"{"root": {"path": "r"}, "Mounts": []}"#, "runtimes disagree"),
    ] {
        desk.write("spec.json", content);
        let finished = desk.check("--json spec.json", 2);
        assert_contains(&finished.stderr, &["cannot read the spec \"spec.json\"", cause]);
        assert_eq!(finished.stdout, "");
    }
    assert_contains(&desk.check("etc", 2).stderr, &["etc/config.json"]);
}

#[test]
fn a_wrong_policy_is_bad_input_and_nothing_is_judged() {
    let desk = Desk::new();
    desk.write("plain.json", plain());
    desk.write("etc/policy.d/a.toml", grant("capabilites = []"));
    let finished = desk.check("plain.json", 2);
    assert_contains(&finished.stderr, &["etc/policy.d/a.toml:4: ", "\"capabilities\""]);
    assert_eq!(finished.stdout, "");
    assert_contains(&desk.run("check --policy nowhere plain.json", 2).stderr, &["nowhere"]);
}

#[test]
fn a_policy_is_named_by_its_directory_its_main_file_or_its_drop_ins() {
    let desk = Desk::new();
    desk.write("admin.json", net_admin());
    desk.write("etc/policy.d/a.toml", grant(NET_ADMIN));
    for path in ["etc", "etc/policy.toml", "etc/policy.d", "etc/policy.d/a.toml"] {
        desk.run(&format!("check --policy {path} admin.json"), 0);
    }
}

#[test]
fn editors_backups_among_the_drop_ins_are_ignored() {
    let desk = Desk::new();
    desk.write("admin.json", net_admin());
    for name in ["a.toml~", "a.toml.bak", "a.toml.dpkg-old", ".a.toml.swp", "#a.toml#", "._a.toml"]
    {
        desk.write(&format!("etc/policy.d/{name}"), grant(NET_ADMIN));
    }
    std::os::unix::fs::symlink("user@host.1", desk.path("etc/policy.d/.#a.toml")).unwrap();
    assert_eq!(desk.check("admin.json", 1).stderr, "");
}

#[test]
fn a_policy_that_anyone_can_write_is_refused_and_a_checkouts_is_not() {
    let desk = Desk::new();
    desk.write("plain.json", plain());
    desk.chmod("etc/policy.toml", 0o664);
    desk.check("plain.json", 0);
    desk.chmod("etc/policy.toml", 0o666);
    assert_contains(&desk.check("plain.json", 2).stderr, &["policy.toml", "chmod go-w"]);
}

#[test]
fn the_settings_beside_a_named_policy_count() {
    let desk = Desk::new();
    desk.write("plain.json", plain());
    desk.write("etc/node.toml", "apparmor = true");
    assert_contains(&desk.check("plain.json", 1).stdout, &["[security-module]"]);
    desk.write("etc/node.toml", "aparmor = true");
    assert_contains(&desk.check("plain.json", 2).stderr, &["node.toml:1: ", "\"apparmor\""]);
}

#[test]
fn naming_the_engine_settles_a_disputed_identity() {
    let (desk, mut spec) = (Desk::new(), net_admin());
    spec["annotations"]["io.kubernetes.pod.namespace"] = json!("kube-system");
    desk.write("spec.json", spec);
    desk.write("etc/policy.toml", grant(NET_ADMIN));
    assert_contains(&desk.check("spec.json", 1).stdout, &["contradict each other"]);
    desk.check("--engine containerd spec.json", 0);
}

#[test]
fn escape_codes_stay_text_and_arguments_and_environment_stay_out() {
    let hostile = "a\x1b[2J\n\u{9b}\u{202e}b";
    let (desk, mut spec) = (Desk::new(), binding(&format!("/{hostile}"), "/a"));
    spec["annotations"]["io.kubernetes.cri.sandbox-name"] = json!(hostile);
    spec["process"]["env"] = json!(["TOKEN=hunter2"]);
    spec["process"]["args"] = json!(["--token=hunter2"]);
    desk.write(hostile, spec);
    for (options, lines) in [("", 2), ("--json ", 1)] {
        let Finished { stdout, stderr } = desk.check(&format!("{options}{hostile} {hostile}2"), 2);
        assert_eq!((stdout.lines().count(), stderr.lines().count()), (lines, 1));
        let all = stdout + &stderr;
        assert!(all.chars().all(|c| matches!(c, '\n' | ' '..='~')), "{all:?}");
        assert!(!all.contains("hunter2"), "{all}");
    }
}
