//! `check` and the API server, on generated policies and pods.

use std::collections::BTreeSet;

use mountwarden_integration::cluster::admission::{
    Answer, GROUP, POLICY_FILE, Request, add_namespace, export, send_all, settle,
};
use mountwarden_integration::cluster::api::{items, text};
use mountwarden_integration::node::rounds;
use mountwarden_integration::*;
use mountwarden_policy::{Keyword, Rule};
use serde_json::{Value, json};

use crate::generate::{Draw, namespaces};

const OBJECTS_FOR_EACH_POLICY: usize = 120;
const PROFILES: [&str; 7] =
    ["baseline", "restricted", "baseline", "restricted", "privileged", "baseline", "restricted"];

#[test]
fn check_and_the_api_server_give_the_same_verdict_for_the_same_rules() {
    crate::on_api_server(&[compare]);
}

struct Trial {
    policy: String,
    objects: Vec<Value>,
    checked: Vec<Value>,
}

/// Installs the policy for the objects with its seed as a label, so that many are in force at once.
fn prepare(node: &Node, seed: usize) -> Trial {
    let mut draw = Draw::new(seed as u64);
    let policy = draw.policy(PROFILES[seed % PROFILES.len()]);
    let label = json!({"app": "it", "seed": seed.to_string()});
    let list: Value =
        serde_json::from_str(&export(node, &policy, &["--json"]).outcome().unwrap()).unwrap();
    let requests = items(&list["items"]).cloned().map(|mut object| {
        let name = json!(format!("{}-{seed}", text(&object["metadata"]["name"])));
        object["metadata"]["name"] = name.clone();
        let mut resource = "validatingadmissionpolicies";
        if object["kind"] == "ValidatingAdmissionPolicyBinding" {
            object["spec"]["policyName"] = name;
            object["spec"]["matchResources"] = json!({"objectSelector": {"matchLabels": label}});
            resource = "validatingadmissionpolicybindings";
        }
        Request::new("POST", &format!("{GROUP}/{resource}"), &object)
    });
    for answer in send_all(&Vec::from_iter(requests)) {
        assert_eq!(answer.code, 201, "{}\n{policy}", answer.message);
    }

    let mut objects = Vec::from_iter((0..OBJECTS_FOR_EACH_POLICY).map(|_| draw.object()));
    objects.iter_mut().for_each(|object| object["metadata"]["labels"] = label.clone());
    let file = "/run/node/objects.json";
    let all = [objects.clone(), namespaces()].concat();
    write(file, json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string());
    let check = node.mountwarden(&["check", "--json", "--policy", POLICY_FILE, file]);
    let checked =
        Vec::from_iter(check.stdout.lines().map(|line| serde_json::from_str(line).unwrap()));
    assert_eq!(checked.len(), objects.len(), "{}", check.stderr);
    Trial { policy, objects, checked }
}

fn verdict_of(answer: &Answer) -> &'static str {
    match answer.code {
        201 if answer.warnings.is_empty() => "allow",
        201 => "audit",
        403 => "deny",
        _ => "invalid",
    }
}

fn compare(node: &Node) {
    for namespace in namespaces() {
        add_namespace(
            text(&namespace["metadata"]["name"]),
            namespace["metadata"]["labels"].clone(),
        );
    }
    let trials = Vec::from_iter((0..rounds(14, 140)).map(|seed| prepare(node, seed)));
    settle();
    let (mut verdicts, mut broken) = (BTreeSet::new(), BTreeSet::new());
    for Trial { policy, objects, checked } in &trials {
        let request =
            |object: &Value| Request::dry_run(text(&object["metadata"]["namespace"]), object);
        let answers = send_all(&Vec::from_iter(objects.iter().map(request)));
        for ((object, checked), answer) in objects.iter().zip(checked).zip(answers) {
            let verdict = match text(&checked["verdict"]) {
                "deny" if object["kind"] != "Pod" => "audit",
                verdict => verdict,
            };
            let rules =
                BTreeSet::from_iter(items(&checked["violations"]).map(|it| text(&it["rule"])));
            let said = answer.message.clone() + &answer.warnings.concat();
            let words = Rule::ALL.iter().map(|rule| rule.word());
            let named =
                BTreeSet::from_iter(words.filter(|rule| said.contains(&format!("[{rule}]"))));
            assert!(
                verdict_of(&answer) == verdict && (named == rules || said.ends_with("...")),
                "{policy}\n{object}\n\ncheck: {checked}\n\n{answer:?}"
            );
            verdicts.insert(verdict);
            broken.extend(named);
        }
    }
    assert_eq!(verdicts.len(), 3);
    let unseen = Rule::ALL.iter().filter(|rule| !broken.contains(rule.word()));
    assert_eq!(Vec::from_iter(unseen), [&Rule::Restore, &Rule::MountLeak]);
}
