//! A wrong or ambiguous policy is an error with its file, its line and its cause.

use mountwarden_policy::language::compile;

use crate::fixture::*;

#[track_caller]
fn error(text: impl AsRef<[u8]>) -> String {
    compile(&[source("p.toml", text)]).unwrap_err()[0].to_string()
}

#[test]
fn an_unknown_key_or_value_gets_the_nearest_valid_one() {
    for (text, place, nearest) in [
        ("[defualts]".into(), "p.toml:1: ", "\"defaults\""),
        ("[[grants]]".into(), "p.toml:1: ", "\"grant\""),
        ("\r\n[defaults]\r\nmode = 'enforcing'".into(), "p.toml:3: ", "\"enforce\""),
        (grant("hostPaths = []"), "p.toml:4: ", "\"host_paths\""),
        (grant("").replace("namespace", "namespaces"), "p.toml:3: ", "\"namespace\""),
        (grant("capabilities = [\n'CHOWN',\n'NET_ADMN']"), "p.toml:6: ", "\"NET_ADMIN\""),
        (grant("host_paths = { path = '/a', writable = true }"), "p.toml:4: ", "\"write\""),
        (grant("host_namespaces = 'net'"), "p.toml:4: ", "\"network\""),
    ] {
        assert_contains(&error(text), &[place, nearest]);
    }
}

#[test]
fn an_ambiguous_value_is_refused_with_its_cause() {
    for (line, cause) in [
        ("privileged = 'false'", "true or false, without quotes"),
        ("capabilities = 12", "text in quotes"),
        ("expires = '01/02/2031'", "year first"),
        ("expires = 12:00:00", "year first"),
        ("expires = 20310201", "year first"),
        ("host_paths = ''", "empty"),
        ("host_paths = 'srv/data'", "must start with /"),
        ("host_paths = '/srv/../etc'", "no .."),
        ("host_paths = '/srv/**'", "* stops at a slash"),
        ("host_paths = '/srv/{pod}'", "only placeholder"),
        ("host_paths = '/srv, /opt'", "not one path"),
        ("host_paths = '/srv:/data'", "not one path"),
        ("host_paths = { path = '/srv', write = false, make_writable = true }", "implies write"),
        ("host_paths = '/srv:rw'", "write = true"),
        ("devices = '/dev/sd[a-c]'", "only wildcard"),
        ("sysctls = 'net.a, net.b'", "not one name"),
        ("waive = 'host-path'", "not one of host-ports"),
        ("profile = \u{201c}baseline\u{201d}", "typographic quotes"),
        ("fuse\u{a0}= true", "no-break"),
        ("mode = '\u{430}udit'", "outside ASCII"),
        ("mode: audit", "looks like YAML"),
        ("```", "Markdown fence"),
        ("name = 'again'", "duplicate key"),
    ] {
        assert_contains(&error(grant(line)), &["p.toml:4: ", cause]);
    }
}

#[test]
fn a_match_that_tenants_could_fit_by_choice_or_that_could_mean_two_things_is_refused() {
    for (keys, cause) in [
        ("pod = 'web-*'", "needs namespace, namespace_labels or standalone"),
        ("standalone = false", "needs namespace, namespace_labels or standalone"),
        ("namespace = []", "all or none"),
        ("namespace = 'a,b'", "not one name"),
        ("standalone = true, image = 'nginx'", "section of its own"),
    ] {
        let text = grant("").replace("namespace = 'shop'", keys);
        assert_contains(&error(text), &["p.toml:3: ", cause]);
    }
}

#[test]
fn a_section_without_what_it_needs_is_refused() {
    assert_contains(&error("\n[[grant]]\nname = 'a'"), &["p.toml:2: ", "\"match\" is missing"]);
    assert_contains(&error("[[union]]\npath = '/var/*'"), &["p.toml:2: ", "one directory"]);
}

#[test]
fn another_encoding_is_named() {
    let utf_16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [utf_16("\u{feff}version = 1"), utf_16("version = 1"), b"# caf\xe9".into()] {
        assert_contains(&error(bytes), &["p.toml:1: ", "as UTF-8"]);
    }
}
