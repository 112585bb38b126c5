//! Input at each stated limit is judged, and past it refused, within [`Desk::run`]'s caps.

use mountwarden_policy::MAX_FILE_BYTES;
use mountwarden_policy::spec::{MAX_BYTES, MAX_MOUNTS, MAX_NESTING, MAX_PATH_BYTES, MAX_VALUES};
use serde_json::{Value, json};

use crate::desk::*;

fn padded(text: &str, length: usize) -> String {
    text.to_owned() + &" ".repeat(length - text.len())
}

#[track_caller]
fn holds(limit: usize, status_at_limit: i32, refusal: &str, spec: impl Fn(usize) -> String) {
    let desk = Desk::new();
    desk.write("spec.json", spec(limit));
    let judged = desk.check("spec.json", status_at_limit).stdout;
    assert!(judged.len() < 16 << 10, "the verdict has {} bytes", judged.len());
    desk.write("spec.json", spec(limit + 1));
    assert_contains(&desk.check("spec.json", 2).stderr, &[refusal]);
}

fn with_mounts(mounts: impl Iterator<Item = Value>) -> String {
    let mut spec = plain();
    spec["mounts"] = mounts.collect();
    spec.to_string()
}

#[test]
fn a_specs_size_is_limited() {
    holds(MAX_BYTES, 0, "limit of 8 MiB", |size| padded(&plain().to_string(), size));
    assert_contains(&Desk::new().check("/dev/zero", 2).stderr, &["limit of 8 MiB"]);
}

#[test]
fn a_specs_nesting_is_limited_even_in_a_field_that_is_not_read() {
    holds(MAX_NESTING, 0, "64 levels of nesting", |depth| {
        let nested = "[".repeat(depth - 1) + &"]".repeat(depth - 1);
        plain().to_string().replacen('{', &format!("{{\"new\":{nested},"), 1)
    });
}

#[test]
fn a_specs_values_are_limited() {
    holds(MAX_VALUES, 1, "200000 values", |commas| {
        let mut spec = net_admin();
        let more = commas - spec.to_string().matches(',').count();
        let names = (0..=more).map(|index| format!("CAP_{index}"));
        spec["process"]["capabilities"]["ambient"] = names.collect();
        spec.to_string()
    });
}

#[test]
fn a_specs_mounts_are_limited() {
    holds(MAX_MOUNTS, 1, "limit of 4096", |count| {
        with_mounts((0..count).map(|index| bind(&format!("/srv/{index}"), &format!("/{index}"))))
    });
}

#[test]
fn a_mounts_paths_are_limited_however_deep_and_alike_they_are() {
    holds(MAX_PATH_BYTES, 1, "limit of 4096 bytes", |length| {
        with_mounts((100..300).map(|index| {
            let path = format!("{}/{index}", "/a".repeat(length).split_at(length - 5).0) + "z";
            json!({"source": path, "destination": path, "options": ["rbind", "rshared"]})
        }))
    });
}

#[test]
fn a_policy_file_of_1_mib_of_grants_is_read_and_a_longer_one_refused() {
    let desk = Desk::new();
    desk.write("admin.json", net_admin());
    let one = |index| grant("capabilities = 'NET_ADMIN'").replace("test", &format!("{index:05}"));
    let grants: String = (0..MAX_FILE_BYTES / one(0).len()).map(one).collect();
    desk.write("etc/policy.toml", padded(&grants, MAX_FILE_BYTES));
    desk.check("admin.json", 0);
    desk.write("etc/policy.toml", padded(&grants, MAX_FILE_BYTES + 1));
    assert_contains(&desk.check("admin.json", 2).stderr, &["etc/policy.toml", "over 1 MiB"]);
}

#[test]
fn a_whole_policys_size_and_files_are_limited() {
    for (count, size, refusal) in [(8, MAX_FILE_BYTES, "over 8 MiB"), (2048, 1, "2048 files")] {
        let desk = Desk::new();
        desk.write("etc/policy.toml", "");
        for index in 0..count {
            desk.write(&format!("etc/policy.d/{index}.toml"), padded("#", size));
        }
        desk.run("policy lint etc", 0);
        desk.write("etc/policy.d/last.toml", "#");
        assert_contains(&desk.run("policy lint etc", 2).stdout, &[refusal]);
    }
}

#[test]
fn a_policy_of_nothing_but_nesting_is_refused() {
    let desk = Desk::new();
    for (start, level, end) in [("a = ", "[", ""), ("a = ", "{a=", ""), ("", "a.", "a = 1")] {
        desk.write("etc/policy.toml", format!("{start}{}{end}", level.repeat(300_000)));
        assert_contains(&desk.run("policy lint etc", 2).stdout, &["etc/policy.toml:1: "]);
    }
}
