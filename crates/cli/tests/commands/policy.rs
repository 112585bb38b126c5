//! `mountwarden policy lint`, `show` and `schema`.

use serde_json::{Value, json};

use crate::desk::*;

#[test]
fn lint_passes_narrow_grants_even_when_strict() {
    let desk = Desk::new();
    for text in [
        grant("capabilities = 'NET_ADMIN'\nhost_paths = '/etc/ssl/certs'\nexpires = 2999-01-01"),
        grant("privileged = true\npropagation = 'bidirectional'"),
        grant("host_paths = '/srv/{namespace}'").replace("shop", "*"),
        "[[union]]\npath = '/var/log'\ncollect = true".into(),
    ] {
        desk.write("etc/policy.toml", text);
        assert_eq!(desk.run("policy lint --strict etc", 0).stdout, "The policy is valid.\n");
    }
}

#[test]
fn lint_warns_of_what_is_wider_or_narrower_than_it_looks() {
    let desk = Desk::new();
    std::os::unix::fs::symlink("etc", desk.path("link")).unwrap();
    for (text, finding) in [
        (grant("fuse = true\nexpires = 2020-01-01"), "expired at 2020-01-01"),
        (grant("capabilities = 'SYS_ADMIN'"), "as good as privileged, through SYS_ADMIN"),
        (grant("host_paths = '/run'"), "as good as privileged"),
        (grant("host_paths = { path = '/usr/bin/ls', write = true }"), "as good as privileged"),
        (grant("devices = '/dev/*'"), "as good as privileged"),
        (grant("mode = 'audit'"), "lets every violation through"),
        (grant("fuse = true").replace("shop", "*"), "open to every namespace"),
        (grant("fuse = true").replace("shop", "Shop"), "fits no namespace"),
        (grant("match.pod = 'web'\nprivileged = true"), "all who can make a pod in \"shop\""),
        (grant("propagation = 'bidirectional'"), "also needs a grant of privileged"),
        (grant("profile = 'restricted'"), "grants only loosen"),
        (grant(""), "allows nothing"),
        (grant("sysctls = 'vm.max_map_count'"), "need node_sysctls"),
        (grant(&format!("host_paths = {:?}", desk.path("link"))), "grants do not follow"),
        (grant("host_paths = { path = '/etc', make_writable = true }"), "as good as privileged"),
        (grant("host_paths = { path = '/etc/passwd', make_writable = true }"), "for directories"),
        (grant("fuse = true").repeat(2), "repeats"),
        ("[[union]]\npath = '/var/log'\nmatch.namespace = 'shop'".into(), "replaces the built-in"),
    ] {
        desk.write("etc/policy.toml", text);
        let found = desk.run("policy lint etc", 0).stdout;
        assert_contains(&found, &["warning: etc/policy.toml:", finding]);
        assert_eq!(desk.run("policy lint --strict --policy etc", 1).stdout, found);
    }
}

#[test]
fn lint_says_where_a_host_namespace_also_lifts_selinux() {
    let desk = Desk::new();
    for (settings, allows, is_lifted) in [
        ("selinux = true\nengine = 'cri-o'", "host_namespaces = 'network'", true),
        ("selinux = true\nengine = 'podman'", "host_namespaces = 'ipc'", true),
        ("selinux = true\nengine = 'podman'", "host_namespaces = 'network'", false),
        ("selinux = true\nengine = 'containerd'", "host_namespaces = 'pid'", false),
        ("engine = 'cri-o'", "host_namespaces = 'network'", false),
        ("selinux = true\nengine = 'cri-o'", "host_namespaces = 'pid'\nprivileged = true", false),
        (
            "selinux = true\nengine = 'cri-o'",
            "host_namespaces = 'pid'\nwaive = 'security-module'",
            false,
        ),
    ] {
        desk.write("etc/node.toml", settings);
        desk.write("etc/policy.toml", grant(allows));
        let found = desk.run("policy lint --strict etc", is_lifted.into()).stdout;
        assert_eq!(found.contains("also lifts SELinux"), is_lifted, "{settings} {allows}: {found}");
    }
}

#[test]
fn lint_reports_the_errors_of_every_file_as_json() {
    let desk = Desk::new();
    desk.write("etc/policy.toml", "defaults.mode = 'audit'");
    desk.write("etc/policy.d/a.toml", "\ndefaults.mode = 'enforce'");
    desk.write("etc/node.toml", "runtime = 'runc'");
    let findings = desk.run("policy lint --json etc", 2).json();
    let places = findings.iter().map(|found| json!([found["level"], found["file"], found["line"]]));
    let expected = json!([["error", "etc/policy.d/a.toml", 2], ["error", "etc/node.toml", 1]]);
    assert_eq!(Value::from_iter(places), expected);
    assert_contains(findings[0]["message"].as_str().unwrap(), &["conflicts", "etc/policy.toml:1"]);
}

#[test]
fn show_names_each_settings_file_and_reads_back_to_the_same_verdicts() {
    let desk = Desk::new();
    desk.write("etc/policy.toml", "defaults.propagation = 'none'");
    let allows = "host_paths = { path = \"/srv/caf\u{e9}\\u001b\", write = true }";
    desk.write("etc/policy.d/a.toml", grant(allows));
    let expired = grant("capabilities = 'NET_ADMIN'\nexpires = 2020-01-01").replace("test", "old");
    desk.write("etc/policy.d/b\n.toml", expired);
    desk.write("granted.json", binding("/srv/caf\u{e9}\x1b/a", "/a"));
    desk.write("local.json", binding("/opt/local-path-provisioner/pvc-1_shop_a", "/a"));
    desk.write("admin.json", net_admin());

    let shown = desk.run("policy show --policy etc", 0).stdout;
    let origins =
        ["\"none\" # etc/policy.toml:1", "\"enforce\" # built-in", "# etc/policy.d/a.toml:1"];
    assert_contains(&shown, &origins);
    let verdicts = desk.check("--json granted.json local.json admin.json", 1).json();
    assert_eq!(
        Vec::from_iter(verdicts.iter().map(|it| &it["verdict"])),
        ["allow", "allow", "deny"]
    );

    std::fs::remove_dir_all(desk.path("etc/policy.d")).unwrap();
    desk.write("etc/policy.toml", shown);
    assert_eq!(desk.check("--json granted.json local.json admin.json", 1).json(), verdicts);
}

#[test]
fn show_and_schema_print_json() {
    let desk = Desk::new();
    desk.write(
        "etc/policy.toml",
        grant("capabilities = 'cap_net_admin'") + "[defaults]\nmode = 'audit'",
    );
    let shown = desk.run("policy show --json --policy etc", 0).json().remove(0);
    let origin = json!({"file": "etc/policy.toml", "line": 6});
    assert_eq!(shown["defaults"]["mode"], json!({"value": "audit", "origin": origin}));
    let mut grants = shown["grants"].as_array().unwrap().iter();
    let own = grants.find(|grant| grant["name"] == "test").unwrap();
    assert_eq!(own["allows"]["capabilities"], json!(["NET_ADMIN"]));

    let schema: Value = serde_json::from_str(&desk.run("policy schema", 0).stdout).unwrap();
    assert_eq!(schema["title"], "mountwarden policy");
}
