//! A policy as people type it reads the same as a clean one.

use mountwarden_policy::language::writer;

use crate::fixture::*;

const CLEAN: &str = r#"[[grant]]
name = "uploader"
match = { namespace = "media" }
expires = 2031-03-01T00:00:00Z
propagation = "host-to-container"
capabilities = ["NET_ADMIN"]
host_namespaces = ["network"]
host_paths = [{ path = "/etc/ssl" }]
sysctls = ["net.core.somaxconn"]
"#;

#[track_caller]
fn reads_as_clean(text: &str) {
    let policy = policy(text);
    let read = policy.grants.iter().find(|grant| grant.origin.file == "policy.toml").unwrap();
    assert_eq!(writer::grant(&read.value), CLEAN, "{text}");
}

#[test]
fn line_ends_a_byte_order_mark_and_indentation_do_not_matter() {
    reads_as_clean(CLEAN);
    reads_as_clean(CLEAN.trim_end());
    reads_as_clean(&format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")));
    reads_as_clean(&CLEAN.replace('\n', " \n\n\t"));
}

#[test]
fn each_usual_spelling_of_a_value_means_the_same() {
    let date = "2031-03-01T00:00:00Z";
    for (clean, typed) in [
        ("NET_ADMIN", "cap_net_admin"),
        ("NET_ADMIN", "CAP_NET_ADMIN"),
        (r#"["NET_ADMIN"]"#, "'net_admin'"),
        (r#"["NET_ADMIN"]"#, "['NET_ADMIN', 'CAP_NET_ADMIN',]"),
        (date, "2031-03-01"),
        (date, "'2031-03-01'"),
        (date, "2031-03-01 00:00:00"),
        (date, "'2031-03-01 00:00'"),
        (date, "'2031-03-01T00:00:00.000Z'"),
        (date, "2031-03-01T02:00:00+02:00"),
        (date, "2031-02-28T19:00:00-05:00"),
        ("/etc/ssl", "/etc/ssl/"),
        ("/etc/ssl", "//etc/./ssl"),
        (r#"[{ path = "/etc/ssl" }]"#, "'/etc/ssl'"),
        (r#"[{ path = "/etc/ssl" }]"#, "{ path = '/etc/ssl', write = false }"),
        (r#""media""#, "[' media ']"),
        (r#"match = { namespace = "media" }"#, "match.namespace = 'media'"),
        ("host-to-container", "HostToContainer"),
        (r#"["network"]"#, "'Network'"),
        ("net.core.somaxconn", "net/core/somaxconn"),
        ("[[grant]]", "[grant]"),
    ] {
        assert!(CLEAN.contains(clean), "{clean}");
        reads_as_clean(&CLEAN.replace(clean, typed));
    }
}
