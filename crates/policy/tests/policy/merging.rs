//! How files add to the built-in policy and to each other.

use mountwarden_policy::language::compile;
use mountwarden_policy::{Compiled, Mode, Policy, Problem, Profile, Propagation, Strategy};

use crate::fixture::*;

fn both(a: &str, b: &str) -> Result<Compiled, Vec<Problem>> {
    compile(&[source("a.toml", a), source("b.toml", format!("\n{b}"))])
}

fn names(policy: &Policy) -> Vec<&str> {
    policy.grants.iter().map(|grant| &*grant.value.name).collect()
}

#[test]
fn a_first_grant_keeps_the_built_in_ones() {
    let policy = policy(&grant("fuse = true"));
    assert_eq!(names(&policy), ["local-path-volumes", "standalone-volumes", "system", "test"]);
    assert_eq!(policy.unions, Policy::builtin().unions);
}

#[test]
fn defaults_are_overridden_key_by_key() {
    let policy = both("defaults.mode = 'audit'", "defaults.propagation = 'none'").unwrap().policy;
    assert_eq!(
        (policy.mode.value, policy.profile.value, policy.propagation.value),
        (Mode::Audit, Profile::Baseline, Propagation::None)
    );
    assert_eq!(policy.propagation.origin.to_string(), "b.toml:2");
}

#[test]
fn a_built_in_grant_is_replaced_by_name_and_a_union_by_path() {
    let text = grant("fuse = true").replace("test", "system");
    let system = Case::pod().containerd_keys("kube-system").privileged();
    system.breaks(&text, &[mountwarden_policy::Rule::Privileged]);

    let unions = policy("[[union]]\npath = '/var/log'\nstrategy = 'seed'").unions;
    assert_eq!(Vec::from_iter(unions.iter().map(|union| union.value.strategy)), [Strategy::Seed]);
}

#[test]
fn builtin_false_drops_the_grants_and_unions_and_keeps_the_defaults() {
    let policy = both(&grant("fuse = true"), "builtin = false").unwrap().policy;
    assert_eq!(names(&policy), ["test"]);
    assert_eq!(policy.unions, []);
    assert_eq!(policy.profile, Policy::builtin().profile);
}

#[test]
fn two_values_for_one_thing_are_an_error_and_the_same_twice_a_warning() {
    let union = "[[union]]\npath = '/logs'\n";
    for (first, other) in [
        ("builtin = true", "builtin = false"),
        ("defaults.mode = 'audit'", "defaults.mode = 'enforce'"),
        (&grant("fuse = true"), &grant("privileged = true")),
        (union, &format!("{union}collect = true")),
    ] {
        let errors = both(first, other).unwrap_err();
        assert_contains(&errors[0].to_string(), &["b.toml:2: ", "conflicts with", "a.toml:1"]);
        let warnings = both(first, first).unwrap().warnings;
        assert_contains(&warnings[0].to_string(), &["b.toml:2: ", "repeats", "a.toml:1"]);
    }
}

#[test]
fn each_wrong_file_is_reported() {
    let errors = both("mode = 'audit'", "version = 2").unwrap_err();
    let places: Vec<_> = errors.iter().map(|error| error.origin.to_string()).collect();
    assert_eq!(places, ["a.toml:1", "b.toml:2"]);
}

#[test]
fn a_teams_grant_gives_way_where_its_name_is_taken() {
    let vpn =
        |file: &str| source(file, grant(&format!("devices = ['/{file}']")).replace("test", "vpn"));
    let files = ["chart-b@x.toml", "chart-a@x.toml", "own.toml"].map(vpn);
    for (files, wanted) in
        [(&files[..], &["vpn", "vpn@a", "vpn@b"][..]), (&files[..2], &["vpn", "vpn@b"])]
    {
        assert_eq!(names(&compile(files).unwrap().policy)[3..], *wanted);
    }
    compile(&["chart-a@x.toml", "chart-a@y.toml"].map(vpn)).unwrap_err();
}
