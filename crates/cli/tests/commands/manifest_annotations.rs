//! What `check` makes of a pod's annotations, with all of its containers in view.

use serde_json::{Value, json};

use crate::desk::*;
use crate::objects::*;

const PATHS: &str = "mountwarden/union-paths";

/// An app with emptyDirs on `/run` and, read-only, on `/seen`, and a sidecar with none.
fn annotated(annotations: Value) -> Value {
    let mut spec = with_volume(json!({"emptyDir": {}}), json!({"mountPath": "/run"}));
    let read_only = json!({"name": "data", "mountPath": "/seen", "readOnly": true});
    spec["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(read_only);
    let mut object = pod(with(spec, "initContainers", json!([{"name": "sidecar"}])));
    object["metadata"]["annotations"] = annotations;
    object
}

#[test]
fn what_serves_one_container_gives_no_warning_for_the_others() {
    let desk = Desk::new();
    for paths in ["*", "/run", "/var/run/"] {
        let annotations =
            json!({PATHS: paths, "mountwarden/union": "seed", "mountwarden/fuse": "sidecar"});
        let result = desk.result(&grant("fuse = true"), &annotated(annotations), 0);
        assert_eq!(result["warnings"], json!([]));
        let union = result["plan"].as_array().unwrap().iter().find(|it| it["action"] == "union");
        assert_eq!(
            (&union.unwrap()["path"], &union.unwrap()["container"]),
            (&json!("/run"), &json!("app"))
        );
    }
}

#[test]
fn what_serves_none_gives_one_warning_at_its_annotation() {
    let desk = Desk::new();
    for (policy, key, value, cause) in [
        ("version = 1", PATHS, "/run,/seen", "\"/seen\" is not where a writable emptyDir"),
        ("version = 1", "mountwarden/fuse", "ap", "the pod has no container named \"ap\""),
        ("version = 1", "mountwarden/paths", "*", "the only annotations are"),
        ("defaults.union_paths = false", PATHS, "*", "union_paths = false"),
    ] {
        let warnings = &desk.result(policy, &annotated(json!({key: value})), 0)["warnings"];
        assert_eq!(each(warnings, "container"), ["-"], "{warnings}");
        assert_contains(each(warnings, "message")[0], &[cause]);
        assert_contains(each(warnings, "field")[0], &["metadata.annotations", key]);
    }
}

#[test]
fn an_annotation_on_a_workload_and_not_on_its_pods_gives_a_warning() {
    let (desk, mut object) = (Desk::new(), workload("Deployment", "web", ordinary()));
    object["metadata"]["annotations"] = json!({"mountwarden/union": "off"});
    let warnings = &desk.result("version = 1", &object, 0)["warnings"];
    assert_contains(each(warnings, "message")[0], &["belongs in the pod's template"]);

    object["spec"]["template"]["metadata"] = json!({"annotations": {"mountwarden/union": "off"}});
    assert_eq!(desk.result("version = 1", &object, 0)["warnings"], json!([]));
}

#[test]
fn a_copy_into_an_empty_dir_with_a_size_limit_gives_a_warning() {
    let warnings = |empty_dir: Value, path: &str, annotations: Value| {
        let mut object =
            pod(with_volume(json!({"emptyDir": empty_dir}), json!({"mountPath": path})));
        object["metadata"]["annotations"] = annotations;
        each(&Desk::new().result("version = 1", &object, 0)["warnings"], "message").concat()
    };
    let (limited, all) = (json!({"sizeLimit": "10Mi"}), json!({PATHS: "*"}));
    let warning = warnings(limited.clone(), "/data/", all.clone());
    assert_contains(&warning, &["\"/data\"", "sizeLimit", "mountwarden/union: overlay"]);
    assert_eq!(warnings(json!({"sizeLimit": 1000}), "/data", all.clone()), warning);
    for (empty_dir, path, annotations) in [
        (json!({}), "/data", all.clone()),
        (json!({"sizeLimit": "10Mi", "medium": "Memory"}), "/data", all),
        (limited.clone(), "/data", json!({PATHS: "*", "mountwarden/union": "overlay"})),
        (limited, "/var/log", json!({})),
    ] {
        assert_eq!(warnings(empty_dir, path, annotations), "");
    }
}
