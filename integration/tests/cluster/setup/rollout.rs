//! The rollout in `docs/operations.md`.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};

fn run_workloads(namespace: &Namespace) {
    namespace.apply("rollout");
    namespace.pod("meshed").wait_until_ready();
    assert_eq!(namespace.pod_labelled("job-name=inventory").final_phase(), "Succeeded");
}

#[test]
fn what_ran_while_observing_starts_again_under_the_suggested_grants() {
    alone_on_bare_worker(|worker| {
        let namespace = Namespace::new(worker, "rollout");
        worker.install_package();
        worker.sh("mountwarden install --observe");
        run_workloads(&namespace);
        let pod = namespace.pod("meshed");
        assert_eq!(pod.container("app").sh("ls /var/log"), "", "observing changes nothing");

        let scan = worker.sh("mountwarden scan | tr -s ' '");
        assert_contains(&scan, &["routes finished capabilities", "inventory finished host-path"]);
        worker.sh("mountwarden policy suggest --all >/root/apps.toml
                   install -D -m 644 /root/apps.toml /etc/mountwarden/policy.d/apps.toml
                   mountwarden policy lint");
        let verdicts = worker.sh("mountwarden scan --json | jq --raw-output .verdict | sort -u");
        assert_eq!(verdicts, "allow");
        worker.set_mode("enforce");
        worker.sh("mountwarden doctor");

        namespace.kubectl(&["delete", "jobs,pods", "--all"]).unwrap();
        run_workloads(&namespace);
        assert_contains(&pod.container("app").sh("ls /var/log"), &["nginx"]);
        namespace.apply("privileged");
        namespace.pod("privileged").warning("mountwarden refused");
    });
}
