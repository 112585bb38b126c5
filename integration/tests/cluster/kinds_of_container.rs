//! Static pods, and init, sidecar and ephemeral containers.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

#[test]
fn a_static_pod_is_refused_until_it_has_a_grant() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "static");
        let privileged = json!({"name": "app", "securityContext": {"privileged": true}});
        let pod = namespace.patched("idle", &json!({"spec": {"containers": [privileged]}}));
        let pod = namespace.create_static_pod(pod);
        assert_contains(&pod.warning("mountwarden refused"), &["[privileged]"]);

        namespace.grant("privileged = true");
        pod.container("app").running();
    });
}

#[test]
fn init_and_sidecar_containers_are_judged() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "init");
        let pods = ["init", "sidecar"].map(|name| {
            let capable =
                json!({"name": name, "securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}});
            let patch = json!({"metadata": {"name": name}, "spec": {"initContainers": [capable]}});
            let mut pod = namespace.patched("log-shipper", &patch);
            // The patch has moved its container to the front.
            let containers = pod["spec"]["initContainers"].as_array_mut().unwrap();
            containers.sort_by_key(|container| container["name"] != "init");
            namespace.create_pod(&pod)
        });
        for pod in pods {
            let container = format!("container {:?}", pod.name);
            assert_contains(&pod.warning("mountwarden refused"), &[&container, "SYS_ADMIN"]);
            assert_eq!(
                pod.container("app").status()["state"]["waiting"]["reason"],
                "PodInitializing"
            );
        }
    });
}

#[test]
fn init_sidecar_and_ephemeral_containers_share_a_union_and_a_privileged_debugger_is_refused() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "shared");
        namespace.apply("log-shipper");
        let pod = namespace.pod("log-shipper");
        pod.wait_until_ready();
        pod.container("app").sh("echo app >>/var/log/nginx/all.log");
        pod.container("sidecar").sh("cd /var/log/nginx; mv all.log all.log.1");
        pod.container("app").sh("echo app again >>/var/log/nginx/all.log");

        let debuggers = [("debugger", false), ("privileged", true)].map(|(name, privileged)| {
            json!({
                "name": name,
                "image": "localhost/app:1",
                "targetContainerName": "app",
                "command": ["sh", "-c", "cd /var/log/nginx; echo $0 >>all.log", name],
                "securityContext": {"privileged": privileged},
                "volumeMounts": [{"name": "logs", "mountPath": "/var/log"}],
            })
        });
        let patch = json!({"spec": {"ephemeralContainers": debuggers}});
        Api.as_admin(
            "PATCH",
            &namespace.path("pods/log-shipper/ephemeralcontainers"),
            Some(&patch),
        );
        assert_eq!(pod.container("debugger").ended()["reason"], "Completed");
        pod.warning("mountwarden refused container \"privileged\"");

        assert_eq!(
            worker.sh(&format!("cd {}/nginx; grep . all.*", pod.empty_dir("logs"))),
            "all.log:app again\nall.log:debugger\nall.log.1:init\nall.log.1:app"
        );
    });
}
