//! What editors and `explain` are told agrees with the parser.

use std::collections::BTreeSet;

use mountwarden_policy::language::{
    DEFAULTS_KEYS, FILE_KEYS, GRANT_KEYS, HOST_PATH_KEYS, MATCH_KEYS, UNION_KEYS,
};
use mountwarden_policy::{HostNamespace, Keyword, Mode, Profile, Propagation, Rule, Strategy};
use serde_json::{Value, json};

use crate::fixture::*;

#[track_caller]
fn schema_at(pointer: &str) -> Value {
    let text = include_str!("../../../../config/policy.schema.json");
    serde_json::from_str::<Value>(text).unwrap().pointer(pointer).unwrap().clone()
}

#[test]
fn the_schema_has_the_parsers_keys_and_no_others() {
    for (pointer, keys) in [
        ("", FILE_KEYS),
        ("/properties/defaults", DEFAULTS_KEYS),
        ("/definitions/grant", GRANT_KEYS),
        ("/definitions/host_path/anyOf/1", HOST_PATH_KEYS),
        ("/definitions/match", MATCH_KEYS),
        ("/definitions/union", UNION_KEYS),
    ] {
        let table = schema_at(pointer);
        let listed = table["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(BTreeSet::from_iter(listed), keys.iter().copied().collect(), "{pointer}");
        assert_eq!(table["additionalProperties"], false, "{pointer}");
    }
}

#[test]
fn the_schema_has_the_parsers_words() {
    for (pointer, words) in [
        ("mode", json!(Mode::ALL)),
        ("profile", json!(Profile::ALL)),
        ("propagation", json!(Propagation::ALL)),
        ("union/properties/strategy", json!(Strategy::ALL)),
        ("grant/properties/host_namespaces/anyOf/0", json!(HostNamespace::ALL)),
        ("grant/properties/host_namespaces/anyOf/1/items", json!(HostNamespace::ALL)),
        ("grant/properties/waive/anyOf/0", json!(Rule::waivable())),
        ("grant/properties/waive/anyOf/1/items", json!(Rule::waivable())),
    ] {
        assert_eq!(schema_at(&format!("/definitions/{pointer}/enum")), words, "{pointer}");
    }
}

#[test]
fn the_grant_that_a_guide_shows_is_valid_and_allows_something() {
    let allowance = |allows| policy(&grant(allows)).allowance_for(&Case::pod().identity(), NOW);
    for &rule in Rule::ALL.iter().filter(|&&rule| rule != Rule::MountLeak) {
        assert_ne!(allowance(rule.definition().grant), allowance(""), "{rule}");
    }
}
