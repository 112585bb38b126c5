//! Custom resources: judged if they hold a pod's template, and named if they hold pieces of one.

use serde_json::{Value, json};

use crate::desk::*;
use crate::objects::*;

#[test]
fn a_pod_template_is_judged_wherever_its_kind_keeps_it_and_a_suggested_grant_cures_it() {
    let desk = Desk::new();
    let template = json!({"template": {"spec": privileged()}});
    let mut with_no_image = template.clone();
    with_no_image["template"]["spec"]["containers"][0]["image"] = json!(" ");
    for (version, kind, spec, count) in [
        ("argoproj.io/v1alpha1", "Rollout", template.clone(), 1),
        ("keda.sh/v1alpha1", "ScaledJob", json!({"jobTargetRef": template}), 1),
        ("apps.kruise.io/v1alpha1", "CloneSet", template.clone(), 1),
        ("apps.kruise.io/v1beta1", "StatefulSet", template.clone(), 1),
        ("apps.openshift.io/v1", "DeploymentConfig", with_no_image, 1),
        ("train.test/v1", "Training", json!({"head": template, "workers": [template]}), 2),
    ] {
        desk.result("", &object(version, kind, "web", spec), 1);
        let results = desk.check("--strict --json in.json", 1).json();
        assert_eq!(results.len(), count, "{kind}");
        assert_eq!(
            (&results[0]["kind"], each(&results[0]["violations"], "rule")),
            (&json!(kind), vec!["privileged"])
        );
        desk.write("etc/policy.toml", desk.run("policy suggest --policy etc in.json", 0).stdout);
        desk.check("--strict in.json", 0);
    }
}

#[test]
fn pieces_of_a_pod_are_named_in_every_format_and_fail_only_with_strict() {
    let desk = Desk::new();
    let patch = |key: &str, container: Value| json!({"podTemplate": {"spec": {key: [container]}}});
    for (spec, field) in [
        (json!({"hostNetwork": true}), "spec.hostNetwork"),
        (json!({"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}), "spec.volumes"),
        (json!({"steps": [{"image": "a"}]}), "spec.steps"),
        (patch("initContainers", json!({"name": "a"})), "spec.podTemplate.spec.initContainers"),
        (patch("containers", json!({"name": "a"})), "spec.podTemplate.spec.containers"),
        (
            patch("containers", json!({"name": "*", "image": "a/*"})),
            "spec.podTemplate.spec.containers",
        ),
        (patch("containers", json!({"image": "a", "ports": "80"})), "spec.podTemplate"),
    ] {
        desk.write(
            "in.json",
            list(&[pod(ordinary()), object("db.test/v1", "Database", "main", spec)]),
        );
        let line = desk.check("--json in.json", 0).json().remove(1);
        assert_eq!((&line["verdict"], &line["name"]), (&json!("unjudged"), &json!("main")));
        assert_eq!(each(&line["warnings"], "field"), [field]);
        assert_contains(
            &desk.check("--strict in.json", 1).stdout,
            &["unjudged  in.json:", "Database \"shop/main\""],
        );
        let sarif = desk.check("--format sarif in.json", 0).json().remove(0);
        assert_contains(&sarif["runs"][0]["results"].to_string(), &["unjudged", field]);
    }
}

#[test]
fn an_object_that_only_speaks_of_pods_is_passed_over() {
    let desk = Desk::new();
    let schema = json!({"properties": {"securityContext": {"type": "object"}, "containers": {"type": "array"}}});
    desk.write(
        "in.json",
        list(&[
            pod(ordinary()),
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a", schema),
            object("policy/v1beta1", "PodSecurityPolicy", "a", json!({"privileged": true})),
            object("argoproj.io/v1alpha1", "Rollout", "a", json!({"workloadRef": {"name": "web"}})),
            with(
                object("db.test/v1", "Database", "a", json!({"size": 3})),
                "status",
                json!({"template": {"spec": privileged()}}),
            ),
        ]),
    );
    assert_eq!(desk.check("--strict --json in.json", 0).json().len(), 1);
}
