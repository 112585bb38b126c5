//! The worker's daemons restart, and so does the worker.

use mountwarden_integration::Shell;
use mountwarden_integration::cluster::*;

use crate::shop::Shop;

#[test]
fn pods_go_on_through_a_restart_of_the_kubelet_the_engine_and_the_agent() {
    alone_on_guarded_worker(|worker| {
        let shop = Shop::open(worker);
        let containers = shop.running_containers();
        for unit in ["mountwarden-agent", worker.engine().unit(), "kubelet"] {
            worker.sh(&format!("systemctl restart {unit}"));
            shop.take_order(&format!("after-{unit}"));
        }
        assert!(shop.is_refused_privilege());
        assert_eq!(shop.running_containers(), containers);

        shop.restart_containers();
        shop.take_order("in-new-containers");
    });
}

#[test]
fn after_a_power_cut_the_worker_is_guarded_and_its_pods_have_their_files() {
    alone_on_guarded_worker(|worker| {
        let shop = Shop::open(worker);
        let pods = [("nginx", "nginx"), ("fuse", "app"), ("fuse", "bindfs")]
            .map(|(pod, container)| (shop.namespace.pod(pod), container));
        let before = pods.each_ref().map(|(pod, name)| pod.container(name).running());
        worker.sh("sync");
        Guest.cut_power();

        for ((pod, name), id) in pods.iter().zip(before) {
            pod.container(name).running_after(&id);
        }
        shop.take_order("after-the-cut");
        assert_eq!(pods[2].0.container("bindfs").status()["restartCount"], 1, "it crashed at boot");
        assert!(shop.is_refused_privilege());
        worker.sh("mountwarden doctor");
    });
}

#[test]
fn a_pod_whose_fuse_daemon_is_stopped_can_be_deleted() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "stopped");
        namespace.grant("fuse = true");
        namespace.apply("fuse");
        let pod = namespace.pod("fuse");
        let app = pod.container("app");
        app.wait_for_fuse("/data");

        // Closing a file waits for the daemon, even in a process that was killed.
        app.sh("sleep inf >/data/open 2>&1 &");
        let daemon = pod.container("bindfs").running();
        worker.engine().kill(&daemon, "STOP");
        app.sh("ls /data >/dev/null 2>&1 &");
        wait_until("a request is waiting", || {
            worker.try_sh("grep -vx 0 /sys/fs/fuse/connections/*/waiting").is_ok()
        });
        pod.delete();
    });
}
