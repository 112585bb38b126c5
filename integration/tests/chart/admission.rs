//! `admission.enabled`, under real controllers. podman runs its pods in a kubelet's place.

use mountwarden_integration::cluster::admission::{Answer, GROUP, Request, add_namespace};
use mountwarden_integration::cluster::api::{CERTIFICATE, HOST, PORT, items, text};
use mountwarden_integration::cluster::helm::{Helm, NAMESPACE, set_teams_policy};
use mountwarden_integration::cluster::{Api, ControlPlane};
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::shell::{Outcome, run};
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::in_namespace;

const POLICY: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/mountwarden-refuse";
const WRITER: &str = "mountwarden-admission-writer";
/// How long helm waits for a Job whose pod has failed.
const TIMEOUT: &str = "--timeout=60s";

fn token(account: &str, spec: Value) -> String {
    let path = in_namespace(&format!("serviceaccounts/{account}/token"));
    text(&Api.create(&path, &json!({"spec": spec}))["status"]["token"]).into()
}

/// Waits for the pod with this name label, and returns it with the words that run it under podman.
fn pending(name: &str) -> (Value, Vec<String>) {
    let query = format!(
        "pods?fieldSelector=status.phase=Pending&labelSelector=app.kubernetes.io/name={name}"
    );
    let mut pod = Value::Null;
    eventually("there is a pod", || {
        pod = Api.get(&in_namespace(&query))["items"][0].clone();
        !pod.is_null()
    });
    let (dir, container) = (format!("/srv/{name}"), &pod["spec"]["containers"][0]);
    sh(&format!("rm -rf {dir}; mkdir -p {dir}/policy; mkdir -m 777 {dir}/progress"));
    if let Some(account) = pod["spec"]["serviceAccountName"].as_str().filter(|it| *it != "default")
    {
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]});
        write(format!("{dir}/api/token"), token(account, json!({"boundObjectRef": bound})));
        write(format!("{dir}/api/ca.crt"), read(CERTIFICATE));
        write(format!("{dir}/api/namespace"), NAMESPACE);
    }
    let files = Api.get(&in_namespace("configmaps/mountwarden-policy"));
    for (name, content) in files["data"].as_object().unwrap() {
        write(format!("{dir}/policy/..1/{name}"), text(content));
        sh(&format!("cd {dir}/policy; ln -sfn ..1 ..data; ln -s ..data/{name} ."));
    }
    let volumes = items(&container["volumeMounts"])
        .map(|it| format!("--volume={dir}/{}:{} ", text(&it["name"]), text(&it["mountPath"])));
    let line = format!(
        "podman run --rm --pull=never --network=host --http-proxy=false --read-only \
         --read-only-tmpfs=false --cap-drop=ALL --user={} \
         --env=KUBERNETES_SERVICE_HOST={HOST} --env=KUBERNETES_SERVICE_PORT={PORT} {}{}",
        container["securityContext"]["runAsUser"],
        String::from_iter(volumes),
        text(&container["image"])
    );
    let words =
        line.split(' ').chain(items(&container["command"]).map(text)).map(str::to_owned).collect();
    (pod, words)
}

/// Runs the Job's pod, once there is one, and returns its log.
fn run_job() -> Outcome {
    let (pod, words) = pending("mountwarden-admission");
    let (name, container) = (text(&pod["metadata"]["name"]), &pod["spec"]["containers"][0]);
    let ran = run(words);
    let ended = json!({
        "name": container["name"], "image": "", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"terminated": {"exitCode": ran.code}},
    });
    let phase = if ran.code == Some(0) { "Succeeded" } else { "Failed" };
    let status = json!({"status": {"phase": phase, "containerStatuses": [ended]}});
    Api.as_admin("PATCH", &in_namespace(&format!("pods/{name}/status")), Some(&status));
    ran.outcome()
}

/// The error is the Job's log, if helm failed too.
fn with_job(helm: impl FnOnce() -> Outcome + Send) -> Outcome {
    std::thread::scope(|scope| {
        let helm = scope.spawn(helm);
        let (log, helm) = (run_job(), helm.join().unwrap());
        assert_eq!(helm.is_ok(), log.is_ok(), "{helm:?} {log:?}");
        log
    })
}

fn try_privileged(namespace: &str) -> Answer {
    let app = json!({"name": "app", "image": "a", "securityContext": {"privileged": true}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [app]}});
    Request::dry_run(namespace, &pod).send()
}

#[track_caller]
fn assert_forbidden(token: &str, method: &str, path: &str) {
    let body = json!({"metadata": {"name": "mountwarden-refuse"}});
    let refusal = Api.request(token, method, path, (method != "GET").then_some(&body)).unwrap_err();
    assert_contains(&refusal, &["Forbidden", "cannot"]);
}

fn the_writer_can_write_only_its_two_policies(token: &str) {
    let bindings = format!("{GROUP}/validatingadmissionpolicybindings");
    let policies = format!("{GROUP}/validatingadmissionpolicies");
    assert_forbidden(token, "PATCH", &format!("{policies}/mountwarden"));
    assert_forbidden(token, "POST", &policies);
    assert_forbidden(token, "DELETE", POLICY);
    assert_forbidden(token, "PATCH", &format!("{bindings}/mountwarden-refuse"));
    assert_forbidden(token, "POST", &bindings);
    assert_forbidden(token, "GET", &in_namespace("secrets"));
    assert_forbidden(token, "PATCH", &in_namespace("configmaps/mountwarden-policy"));
}

#[test]
fn the_api_server_keeps_in_step_with_the_charts_policy_until_that_is_turned_off() {
    on_node(|node| {
        let (Some(helm), Some(mut control_plane)) = (Helm::find(node), ControlPlane::start(node))
        else {
            return;
        };
        control_plane.start_controllers();
        Podman::plain(node);
        sh(&format!(
            "MOUNTWARDEN_BIN='{}' '{}/scripts/image'",
            built_programs().display(),
            checkout().display()
        ));
        [NAMESPACE, "shop", "lab"].into_iter().for_each(|name| add_namespace(name, json!({})));
        let deploy = |values: &Value| {
            helm.on_chart(&["upgrade", "--install", "mountwarden", TIMEOUT], values)
        };
        let enforcing = |policy: &str| {
            json!({
                "admission": {"enabled": true}, "startupTaint": {"enabled": true},
                "mode": "enforce", "policy": {"apps": policy},
            })
        };

        with_job(|| deploy(&enforcing(""))).unwrap();
        let writer = Daemon::start("writer", &pending(WRITER).1.join(" "));
        let answers =
            |code| eventually("the API server follows", || try_privileged("shop").code == code);
        answers(403);
        assert_contains(&try_privileged("shop").message, &["mountwarden refused"]);
        assert_eq!(try_privileged(NAMESPACE).code, 201);
        the_writer_can_write_only_its_two_policies(&read(format!("/srv/{WRITER}/api/token")));
        for account in ["mountwarden", "default"] {
            assert_forbidden(&token(account, json!({})), "PATCH", POLICY);
        }

        let grant = "[[grant]]\nname = 'shop'\nmatch.namespace = 'shop'\nprivileged = true";
        with_job(|| deploy(&enforcing(grant))).unwrap();
        answers(201);

        let log = with_job(|| deploy(&enforcing("grnt = 1"))).unwrap_err();
        assert_contains(&log, &["chart-apps.toml:1", "grnt"]);
        let is_ready = || std::path::Path::new(&format!("/srv/{WRITER}/progress/written")).exists();
        eventually("the writer is not ready", || !is_ready());
        assert_contains(&read(&writer.log), &["keeps its last policy", "chart-apps.toml:1"]);
        assert_eq!(try_privileged("shop").code, 201);

        with_job(|| helm.run(&["rollback", "mountwarden", "1", TIMEOUT])).unwrap();
        answers(403);
        eventually("the writer is ready", is_ready);
        set_teams_policy("shop", grant);
        answers(201);

        // A new writer too knows what a wrong ConfigMap had, and lets another team's change pass.
        sh("podman rm --force --time=0 --all");
        set_teams_policy("shop", "grnt = 1");
        set_teams_policy("lab", &grant.replace("namespace = 'shop'", "namespace = 'lab'"));
        let _writer = Daemon::start("writer", &pending(WRITER).1.join(" "));
        eventually("the other team has its grant", || try_privileged("lab").code == 201);
        assert_eq!(try_privileged("shop").code, 201);
        eventually("it is ready, and the owner is told", || {
            let described =
                Api.kubectl(&["-n", NAMESPACE, "describe", "configmap", "shop"]).unwrap();
            is_ready() && described.contains("the API server keeps its last good content")
        });
        Api.as_admin("DELETE", &in_namespace("configmaps/shop"), None);
        answers(403);

        deploy(&json!({"mode": "enforce"})).unwrap();
        eventually("the policy is collected", || Api.find(POLICY).is_null());
        answers(201);
        // No kubelet confirms its end.
        let writers =
            format!("pods?gracePeriodSeconds=0&labelSelector=app.kubernetes.io/name={WRITER}");
        Api.as_admin("DELETE", &in_namespace(&writers), None);

        let warning = json!({"mode": "enforce", "admission": {"enabled": true, "mode": "warn"}});
        with_job(|| deploy(&warning)).unwrap();
        sh("podman rm --force --all");
        let _writer = Daemon::start("writer", &pending(WRITER).1.join(" "));
        eventually("it warns", || {
            try_privileged("shop").warnings.concat().contains("would refuse")
        });
        assert_eq!(try_privileged("shop").code, 201);
        helm.run(&["uninstall", "mountwarden"]).unwrap();
        eventually("nothing is left", || {
            ["validatingadmissionpolicies", "validatingadmissionpolicybindings"]
                .iter()
                .all(|resource| Api.get(&format!("{GROUP}/{resource}"))["items"] == json!([]))
        });
        let roles = Api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles").to_string();
        assert!(!roles.contains("mountwarden"));
        sh("podman rm --force --all");
    });
}

#[test]
fn admission_is_off_by_default_in_released_values_and_on_the_way_out() {
    on_node(|node| {
        let Some(helm) = Helm::find(node) else { return };
        let on = json!({"admission": {"enabled": true}});
        helm.on_chart(&["lint", "--strict"], &on).unwrap();
        assert_contains(
            &helm.on_chart(&["template"], &on).unwrap(),
            &["mountwarden-refuse", "kind: Job"],
        );
        let leaving = json!({"admission": {"enabled": true}, "uninstall": true});
        for values in [json!({}), json!({"admission": null}), leaving] {
            let rendered = helm.on_chart(&["template"], &values).unwrap();
            assert!(
                !rendered.contains("mountwarden-admission")
                    && !rendered.contains("mountwarden-refuse"),
                "{values}"
            );
        }
        let too_old = helm.on_chart(&["template", "--kube-version=1.29.0"], &on);
        assert_contains(&too_old.unwrap_err(), &["needs Kubernetes 1.30"]);
    });
}
