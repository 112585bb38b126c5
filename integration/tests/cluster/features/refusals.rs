use mountwarden_integration::cluster::api::text;
use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

#[test]
fn privilege_is_refused_in_the_events_and_the_journal_until_a_grant_names_it() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "refused");
        namespace.apply("privileged");
        let pod = namespace.pod("privileged");

        // Each container is named for the rule that it breaks.
        for rule in ["privileged", "host-path", "propagation"] {
            assert_contains(&pod.container(rule).refusal(), &["mountwarden refused"]);
            let event = pod.warning(&format!("mountwarden refused container {rule:?}"));
            assert_contains(&event, &[&namespace.name, &format!("[{rule}]")]);
            let entries = worker.journal(&format!(
                "MOUNTWARDEN_VERDICT=deny MOUNTWARDEN_NAMESPACE={} MOUNTWARDEN_CONTAINER={rule} \
                 MOUNTWARDEN_RULE={rule}",
                namespace.name
            ));
            // The kubelet tries again where the container is left waiting.
            let is_final = pod.container(rule).status()["state"]["waiting"].is_null();
            assert!(entries.len() == 1 || !is_final, "{rule}: {entries:?}");
            assert_eq!(text(&entries[0]["MOUNTWARDEN_POD"]), "privileged");
        }

        pod.delete();
        namespace.grant("privileged = true\nhost_paths = '/etc'\npropagation = 'bidirectional'");
        namespace.apply("privileged");
        assert_eq!(pod.final_phase(), "Succeeded");
        assert_eq!(pod.container("host-path").logs(), worker.sh("cat /etc/debian_version"));
    });
}

#[test]
fn a_refused_sandbox_starts_by_itself_once_it_has_a_grant() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "sandbox");
        let pod = namespace.patched("idle", &json!({"spec": {"hostNetwork": true}}));
        let pod = namespace.create_pod(&pod);
        assert_contains(&pod.warning("mountwarden refused"), &["host-namespaces"]);

        namespace.grant("host_namespaces = 'network'");
        pod.wait_until_ready();
    });
}
