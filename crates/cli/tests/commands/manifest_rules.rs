//! The rules and grants, as they apply to a manifest.

use serde_json::{Value, json};

use crate::desk::*;
use crate::objects::*;

const RESTRICTED: &str = "defaults.profile = 'restricted'\n";

fn hardened(mut spec: Value) -> Value {
    spec["securityContext"] =
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let context = &mut spec["containers"][0]["securityContext"];
    context["allowPrivilegeEscalation"] = json!(false);
    context["capabilities"]["drop"] = json!(["ALL"]);
    spec
}

fn host_path(path: &str, mount: Value) -> Value {
    with_volume(json!({"hostPath": {"path": path}}), with(mount, "mountPath", json!("/data")))
}

#[test]
fn each_rule_names_its_field_and_a_grant_that_cures_it() {
    let of_pod = |context| with(ordinary(), "securityContext", context);
    let adding = |name| with_context(json!({"capabilities": {"add": ["CHOWN", name]}}));
    let lacking = |key: &str| {
        let mut spec = hardened(ordinary());
        spec["securityContext"][key] = Value::Null;
        spec["containers"][0]["securityContext"][key] = Value::Null;
        spec
    };
    let nfs = with(hardened(ordinary()), "volumes", json!([{"name": "a", "nfs": {}}]));
    let slave = json!({"mountPath": "/a", "mountPropagation": "HostToContainer"});
    let probe = json!({"lifecycle": {"preStop": {"httpGet": {"host": "localhost"}}}});
    #[rustfmt::skip]
    let cases = [
        ("", "privileged", privileged(), "containers[0].securityContext.privileged"),
        ("", "host-process", of_pod(json!({"windowsOptions": {"hostProcess": true}})), "securityContext.windowsOptions.hostProcess"),
        ("", "capabilities", adding("SYS_TIME"), "containers[0].securityContext.capabilities.add[1]"),
        ("", "added-capabilities", adding("NET_RAW"), "containers[0].securityContext.capabilities.add[1]"),
        ("", "host-namespaces", with(ordinary(), "hostPID", json!(true)), "hostPID"),
        ("", "host-ports", with_container(json!({"ports": [{"hostPort": 80}]})), "containers[0].ports[0].hostPort"),
        ("", "probe-host", with_container(probe), "containers[0].lifecycle.preStop.httpGet.host"),
        ("", "host-path", host_path("/var/run/app", json!({"subPath": "a"})), "volumes[0].hostPath.path"),
        ("", "host-path", with(ordinary(), "volumes", json!([{"name": "a", "hostPath": {"path": "/a"}}])), "volumes[0].hostPath.path"),
        ("", "unmasked-proc", with_context(json!({"procMount": "Unmasked"})), "containers[0].securityContext.procMount"),
        ("", "sysctls", of_pod(json!({"sysctls": [{"name": "kernel/msgmax"}]})), "securityContext.sysctls[0]"),
        ("", "security-module", of_pod(json!({"seLinuxOptions": {"type": "spc_t"}})), "securityContext.seLinuxOptions"),
        ("", "unconfined-seccomp", of_pod(json!({"seccompProfile": {"type": "Unconfined"}})), "securityContext.seccompProfile"),
        ("defaults.propagation = 'none'\n", "propagation", with_volume(json!({}), slave), "containers[0].volumeMounts[0].mountPropagation"),
        (RESTRICTED, "volume-types", nfs, "volumes[0].nfs"),
        (RESTRICTED, "capabilities", lacking("capabilities"), "containers[0].securityContext.capabilities.drop"),
        (RESTRICTED, "run-as-root", lacking("runAsNonRoot"), "containers[0].securityContext.runAsNonRoot"),
        (RESTRICTED, "privilege-escalation", lacking("allowPrivilegeEscalation"), "containers[0].securityContext.allowPrivilegeEscalation"),
        (RESTRICTED, "seccomp", lacking("seccompProfile"), "containers[0].securityContext.seccompProfile"),
    ];
    let desk = Desk::new();
    for (defaults, rule, spec, field) in cases {
        let object = workload("Deployment", "web", spec);
        let violations = &desk.result(defaults, &object, 1)["violations"];
        assert_eq!(each(violations, "rule"), [rule]);
        assert_eq!(each(violations, "field"), [format!("spec.template.spec.{field}")]);
        desk.result(&format!("{defaults}{}", each(violations, "grant")[0]), &object, 0);
    }
}

#[test]
fn a_user_namespace_excuses_root_and_under_baseline_an_unmasked_proc() {
    let desk = Desk::new();
    let own_users = |spec| pod(with(spec, "hostUsers", json!(false)));
    desk.result(RESTRICTED, &own_users(hardened(with_context(json!({"runAsUser": 0})))), 0);
    let unmasked = own_users(hardened(with_context(json!({"procMount": "Unmasked"}))));
    desk.result("", &unmasked, 0);
    assert_eq!(
        each(&desk.result(RESTRICTED, &unmasked, 1)["violations"], "rule"),
        ["unmasked-proc"]
    );
}

#[test]
fn a_grant_that_is_enough_for_a_node_covers_what_comes_with_it() {
    let desk = Desk::new();
    let listening = with_container(json!({
        "ports": [{"hostPort": 80}],
        "livenessProbe": {"tcpSocket": {"host": "localhost"}},
    }));
    for (allows, spec) in [
        ("host_namespaces = 'network'", with(listening, "hostNetwork", json!(true))),
        (
            "capabilities = 'NET_ADMIN'",
            with_context(json!({"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}})),
        ),
        ("waive = 'seccomp'", with_context(json!({"seccompProfile": {"type": "Unconfined"}}))),
        (
            "waive = 'security-module'",
            with_context(json!({"seccompProfile": {"type": "Unconfined"}})),
        ),
        ("host_paths = '/run/systemd/journal'", host_path("/dev/log", json!({"readOnly": true}))),
        ("host_paths = '/run/app'", host_path("/var/run/app/", json!({"readOnly": true}))),
        ("host_paths = '/srv/a'", host_path("/srv", json!({"readOnly": true, "subPath": "a"}))),
        ("make_writable = '/var/log/app.log'", host_path("/var/log/app.log", json!({}))),
    ] {
        desk.result("", &pod(spec.clone()), 1);
        desk.result(&grant(allows), &pod(spec), 0);
    }
}

#[test]
fn a_host_path_does_not_pass_by_its_spelling() {
    let desk = Desk::new();
    for (path, mount) in [
        ("/srv/a", json!({})),
        ("/srv/a/../b", json!({"readOnly": true})),
        ("/srv", json!({"readOnly": true, "subPathExpr": "a"})),
        ("/var/lib/kubelet/pods/UID/volumes/kubernetes.io~empty-dir/data", json!({})),
    ] {
        desk.result(&grant("host_paths = '/srv/a'"), &pod(host_path(path, mount)), 1);
    }
}

#[test]
fn one_containers_grant_does_not_let_another_into_the_hosts_namespace() {
    let spec = with(ordinary(), "initContainers", json!([{"name": "init"}]));
    let policy = grant("match.container = 'app'\nhost_namespaces = 'network'");
    let result = Desk::new().result(&policy, &pod(with(spec, "hostNetwork", json!(true))), 1);
    assert_eq!(each(&result["violations"], "container"), ["init"]);
}

#[test]
fn the_plan_shows_a_union_and_fuse_and_what_depends_on_the_image_is_said() {
    let desk = Desk::new();
    let mut object =
        pod(hardened(with_volume(json!({"emptyDir": {}}), json!({"mountPath": "/var/log/"}))));
    object["metadata"]["annotations"] = json!({"mountwarden/fuse": "app"});
    let refused = desk.result(RESTRICTED, &object, 1);
    assert_eq!(
        (each(&refused["violations"], "rule"), &refused["plan"]),
        (vec!["fuse"], &json!([]))
    );
    let allowed = desk.result(&format!("{RESTRICTED}{}", grant("fuse = true")), &object, 0);
    assert_eq!(each(&allowed["plan"], "action"), ["union", "fuse"]);
    assert_contains(each(&allowed["depends"], "message")[0], &["the image's user"]);
    assert_eq!(desk.result("defaults.mode = 'audit'", &object, 0)["verdict"], "audit");
}
