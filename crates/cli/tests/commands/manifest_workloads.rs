//! Workloads, their pods' names, and whole clusters.

use serde_json::{Value, json};

use crate::desk::*;
use crate::objects::*;

fn for_pods(pattern: &str) -> String {
    grant(&format!("match.pod = '{pattern}'\nprivileged = true"))
}

fn owned(mut object: Value, kind: &str, name: &str) -> Value {
    object["metadata"]["ownerReferences"] =
        json!([{"kind": kind, "name": name, "controller": true}]);
    object["metadata"]["labels"] = json!({"pod-template-hash": "7d4b9c6f5d"});
    object
}

#[test]
fn each_kind_of_workload_is_matched_by_its_pods_names() {
    let desk = Desk::new();
    for (kind, fitting, too_narrow) in [
        ("Pod", "web", "web-*"),
        ("Deployment", "web-*-*", "web-7d4b9c6f5d-*"),
        ("StatefulSet", "web-0", "web"),
        ("DaemonSet", "web-*", "web-*-*"),
        ("ReplicaSet", "web-*", "web"),
        ("ReplicationController", "web-*", "web-b*"),
        ("Job", "web-*", "web-0-*"),
        ("CronJob", "web-*-*", "web"),
        ("Service", "web-*-deployment-*", "web-00001-*"),
    ] {
        let object = workload(kind, "web", privileged());
        assert_eq!(desk.result(&for_pods(fitting), &object, 0)["kind"], kind);
        desk.result(&for_pods(too_narrow), &object, 1);
    }
}

#[test]
fn a_generated_name_loses_the_end_of_a_long_prefix() {
    let (desk, name) = (Desk::new(), "a".repeat(60));
    let generated =
        with(pod(privileged()), "metadata", json!({"namespace": "shop", "generateName": name}));
    for object in [workload("DaemonSet", &name, privileged()), generated] {
        desk.result(&for_pods(&format!("{name}*")), &object, 1);
        desk.result(&for_pods(&format!("{}*", &name[..58])), &object, 0);
    }
}

#[test]
fn a_grant_that_fits_only_some_ordinals_is_named() {
    let (desk, mut set) = (Desk::new(), workload("StatefulSet", "db", privileged()));
    set["spec"]["replicas"] = json!(2);
    let refused = desk.result(&for_pods("db-0"), &set, 1);
    assert_contains(each(&refused["warnings"], "message")[0], &["only some", "\"db-1\""]);
    set["spec"]["ordinals"] = json!({"start": 10});
    desk.result(&for_pods("db-1*"), &set, 0);
}

#[test]
fn every_kind_of_container_is_judged_under_its_own_name_and_the_engines_name_for_its_image() {
    let container = |name, image| json!([{"name": name, "image": image, "securityContext": {"privileged": true}}]);
    let spec = with(privileged(), "initContainers", container("init", "team/init"));
    let object = pod(with(spec, "ephemeralContainers", container("debug", "busybox")));
    let policy = grant("match.image = 'docker.io/library/nginx:latest'\nprivileged = true");
    assert_eq!(
        each(&Desk::new().result(&policy, &object, 1)["violations"], "container"),
        ["init", "debug"]
    );
}

#[test]
fn the_namespace_is_the_objects_or_else_the_options() {
    let desk = Desk::new();
    desk.write("own.json", pod(privileged()));
    desk.write("none.json", with(pod(privileged()), "metadata", json!({"name": "web"})));
    desk.check("--namespace kube-system own.json", 1);
    desk.check("--namespace kube-system none.json", 0);
    assert_eq!(desk.check("--json none.json", 1).json()[0]["namespace"], "default");
}

#[test]
fn a_clusters_dump_shows_what_each_pod_adds_to_its_owner_and_suggest_covers_it_all() {
    let replica = |name, spec| owned(workload("Pod", name, spec), "ReplicaSet", "web-7d4b9c6f5d");
    let sidecar =
        json!([{"name": "mesh", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]);
    let mut idle = workload("StatefulSet", "idle", privileged());
    idle["spec"]["replicas"] = json!(0);
    let mut mirror =
        workload("Pod", "proxy-worker-1", with(privileged(), "nodeName", json!("worker-1")));
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "9f86"});
    let desk = Desk::new();
    let dump = list(&[
        replica("web-7d4b9c6f5d-x7k2p", privileged()),
        replica("web-7d4b9c6f5d-z9q4m", with(privileged(), "initContainers", sidecar)),
        owned(mirror, "Node", "worker-1"),
        workload("Deployment", "web", privileged()),
        idle,
        object("v1", "Namespace", "shop", json!({})),
    ]);
    desk.write("dump.json", dump);
    let text = desk.check("dump.json", 1).stdout;
    assert_contains(&text, &["z9q4m", "proxy-worker-1", "shop/idle", "5 denied", "owners: 1"]);
    assert!(!text.contains("x7k2p"), "{text}");
    assert_eq!(desk.check("--json dump.json", 1).json()[0]["owner"], "Deployment/web");

    let grants = desk.run("policy suggest --policy etc --json dump.json", 0).json();
    let pods = Vec::from_iter(grants.iter().map(|it| it["match"]["pod"][0].as_str().unwrap()));
    assert_eq!(pods, ["idle-*", "proxy-*", "web-*", "web-*"]);
    desk.write(
        "etc/policy.d/all.toml",
        desk.run("policy suggest --policy etc dump.json", 0).stdout,
    );
    desk.check("dump.json", 0);
}

#[test]
fn suggest_writes_no_pattern_that_a_tenant_chose_and_nothing_for_half_an_input() {
    let desk = Desk::new();
    let starred = with_volume(json!({"hostPath": {"path": "/*"}}), json!({"mountPath": "/a"}));
    desk.write("in.json", list(&[workload("Pod", "*", privileged()), pod(starred)]));
    let text = desk.run("policy suggest --policy etc in.json", 0).stdout;
    assert_eq!((text.matches("not covered").count(), text.contains("[[grant]]")), (2, false));
    assert_eq!(desk.run("policy suggest --policy etc in.json missing.yaml", 2).stdout, "");
}

#[test]
fn a_host_path_persistent_volume_is_the_pods_own_and_needs_no_grant() {
    let mount = json!({"mountPath": "/data"});
    let claiming =
        pod(with_volume(json!({"persistentVolumeClaim": {"claimName": "data"}}), mount.clone()));
    let mut set = workload(
        "StatefulSet",
        "db",
        with_container(json!({"volumeMounts": [with(mount, "name", json!("data"))]})),
    );
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}}]);
    let volume = |spec| {
        object(
            "v1",
            "PersistentVolume",
            "disk",
            with(spec, "hostPath", json!({"path": "/srv/disk"})),
        )
    };
    let bound_to = |claim| volume(json!({"claimRef": {"namespace": "shop", "name": claim}}));
    let claim = |spec| object("v1", "PersistentVolumeClaim", "data", spec);
    let class = json!({"storageClassName": "manual"});
    for objects in [
        vec![claiming.clone(), bound_to("data")],
        vec![claiming.clone(), claim(json!({"volumeName": "disk"})), volume(json!({}))],
        vec![claiming.clone(), claim(class.clone()), volume(class)],
        vec![set, bound_to("data-db-3")],
    ] {
        let desk = Desk::new();
        desk.write("in.json", list(&objects));
        let said = desk.check("in.json", 0).stdout;
        assert_contains(&said, &["depends: [host-path]", "/srv/disk", "Helm chart"]);
        assert!(!desk.run("policy suggest --policy etc in.json", 0).stdout.contains("[[grant]]"));
        assert_eq!(desk.check("--json in.json", 0).json()[0]["warnings"], json!([]));
    }
    assert_eq!(Desk::new().result("", &claiming, 0)["depends"], json!([]));
}

#[test]
fn a_namespaces_labels_come_from_its_object_anywhere_in_the_input() {
    let desk = Desk::new();
    desk.write(
        "etc/policy.d/a.toml",
        "[[grant]]\nname = 'a'\nprivileged = true\n\
         match.namespace_labels = { tier = 'infra', 'kubernetes.io/metadata.name' = 'shop' }",
    );
    desk.write("pod.json", pod(privileged()).to_string());
    assert_contains(&desk.check("pod.json", 1).stdout, &["the input lacks the Namespace \"shop\""]);
    for (tier, code) in [("infra", 0), ("web", 1)] {
        let mut namespace = object("v1", "Namespace", "shop", json!({}));
        namespace["metadata"]["labels"] = json!({"tier": tier});
        desk.write("namespace.json", namespace.to_string());
        assert!(!desk.check("pod.json namespace.json", code).stdout.contains("lacks"));
    }
    let warned = desk.run("policy lint --strict etc", 1).stdout;
    assert_contains(&warned, &["whoever can make or label a namespace, through \"tier\"\n"]);
}
