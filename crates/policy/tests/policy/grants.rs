//! Whom a grant matches, for how long, and what audit mode changes.

use std::path::Path;

use mountwarden_policy::Rule::{Capabilities, HostNamespaces};
use mountwarden_policy::{Allowance, Host, Verdict};

use crate::fixture::*;

fn net_admin() -> Case {
    Case::pod().capability("NET_ADMIN")
}

fn matching(keys: &str) -> String {
    let allows = "capabilities = 'NET_ADMIN'\nhost_namespaces = 'network'";
    format!("[[grant]]\nname = 'test'\nmatch = {{ {keys} }}\n{allows}")
}

#[test]
fn every_key_of_a_match_must_fit_and_any_of_its_patterns_may() {
    for keys in [
        "namespace = '*'",
        "namespace = ['bank', 'sh*']",
        "namespace = 'shop', pod = 'web-*', container = 'app', image = 'example.com/*'",
    ] {
        net_admin().passes(&matching(keys));
    }
    for keys in [
        "standalone = true",
        "namespace = 'sho'",
        "namespace = 'shop', pod = 'web'",
        "namespace = 'shop', container = 'sidecar'",
        "namespace = 'shop', image = 'example.com/shop/web'",
    ] {
        net_admin().breaks(&matching(keys), &[Capabilities]);
    }
}

#[test]
fn a_standalone_container_is_in_no_namespace() {
    let case = Case::standalone().capability("NET_ADMIN");
    case.breaks(&matching("namespace = '*'"), &[Capabilities]);
    case.passes(&matching("standalone = true"));
}

#[test]
fn a_sandbox_is_matched_by_namespace_and_pod_alone() {
    let sandbox = Case::pod().sandbox().without_namespace("network");
    sandbox.passes(&matching("namespace = 'shop', container = 'other', image = 'other'"));
    sandbox.breaks(&matching("namespace = 'shop', pod = 'other'"), &[HostNamespaces]);
}

#[test]
fn matching_grants_add_up() {
    let second = grant("capabilities = 'SYS_TIME'").replace("test", "second");
    let case = net_admin().capability("SYS_TIME");
    case.breaks(&second, &[Capabilities]);
    case.passes(&(grant("capabilities = 'NET_ADMIN'") + &second));
}

#[test]
fn a_grant_ends_at_its_instant_and_the_refusal_says_so() {
    let until = |time| grant(&format!("capabilities = 'NET_ADMIN'\nexpires = {time}"));
    net_admin().passes(&until("2030-01-01T00:00:01Z"));
    let reason = net_admin().reason(&until("2030-01-01"));
    assert_contains(&reason, &["refused", r#"grant "test" expired at 2030-01-01T00:00:00Z"#]);
}

#[test]
fn an_expired_grant_that_would_not_have_helped_goes_unmentioned() {
    let reason = net_admin().reason(&grant("fuse = true\nexpires = 2020-01-01"));
    assert!(reason.contains("refused") && !reason.contains("expired"), "{reason}");
}

#[test]
fn audit_mode_reports_the_same_violations_and_refuses_nothing() {
    for policy in ["[defaults]\nmode = 'audit'".to_owned(), grant("mode = 'audit'")] {
        let decision = net_admin().under(&policy);
        assert_eq!(decision.verdict, Verdict::Audit);
        assert_eq!(decision.violations, net_admin().under("").violations);
        Case::pod().passes(&policy);
    }
    net_admin().breaks(&grant("mode = 'audit'").replace("shop", "bank"), &[Capabilities]);
}

#[test]
fn a_grant_leaves_a_need_exactly_where_the_rules_still_refuse() {
    let socket = Case::pod()
        .bind("/run/app/socket", "/socket", "rw")
        .on(|node| node.system_links.push(("/var/run".into(), "/run".into())));
    let disk = Case::pod().device("/dev/mapper/data", "b", 253, 0);
    let no_seccomp = Case::hardened().set("/linux/seccomp", serde_json::Value::Null);
    for (case, defaults, allows, is_covered) in [
        (&socket, "", "host_paths = { path = '/var/run/app', write = true }", true),
        (&socket, "", "host_paths = '/var/run/app'", false),
        (&socket, "", "make_writable = '/var/run/app/socket'", true),
        (&socket, "", "make_writable = '/run/app'", false),
        (&socket, "", "profile = 'privileged'", true),
        (&disk, "", "devices = '/dev/mapper/*'", true),
        (&disk, "", "devices = '/dev/mapper'", false),
        (&disk, "", "privileged = true", true),
        (&no_seccomp, RESTRICTED, "profile = 'baseline'", true),
        (&no_seccomp, RESTRICTED, "privileged = true", true),
        (&no_seccomp, RESTRICTED, "fuse = true", false),
    ] {
        let text = format!("{defaults}{}", grant(allows));
        let given = policy(&text).allowance_for(&case.identity(), NOW);
        let links = |path: &Path| case.host.follow_system_links(path);
        let rest = case.under(defaults).needs().without(&given, Some("shop"), &links);
        assert_eq!(rest, case.under(&text).needs(), "{allows}");
        assert_eq!(rest == Allowance::default(), is_covered, "{allows}");
    }
}
