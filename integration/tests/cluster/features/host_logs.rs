use mountwarden_integration::Shell;
use mountwarden_integration::cluster::*;

#[test]
fn a_non_root_pod_appends_to_a_host_log_that_stays_roots() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "host-log");
        worker.sh("rm -f /var/log/controller.log");
        namespace.grant("make_writable = '/var/log/controller.log'");
        namespace.apply("host-log");

        assert_eq!(namespace.pod("host-log").final_phase(), "Succeeded");
        let log = worker.sh("cd /var/log; stat -c %U controller.log; cat controller.log");
        assert_eq!(log, "root\nfrom the pod");
    });
}
