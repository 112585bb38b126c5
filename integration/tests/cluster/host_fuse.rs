//! A FUSE daemon of the worker's own, beneath the binds that a kubelet makes of its mount.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};

/// Without caching, a dead daemon shows at once.
const MOUNT: &str = "bindfs -o attr_timeout=0,entry_timeout=0 /srv/remote /mnt/remote";

#[test]
fn a_local_volume_and_a_host_path_heal_each_time_their_daemon_mounts_again() {
    on_guarded_worker(|worker| {
        worker.sh(&format!("mkdir -p /srv/remote/{{claim,path}}/part /mnt/remote; {MOUNT}"));
        let namespace = Namespace::new(worker, "host-fuse");
        namespace.grant("host_paths = [{ path = '/mnt/remote/path', write = true }]");
        namespace.claim_local("data", "/mnt/remote/claim");
        namespace.apply("host-fuse");
        let pod = namespace.pod("host-fuse");
        let apps = ["by-claim", "by-path"].map(|name| pod.container(name));
        let ids = apps.each_ref().map(Container::running);

        for round in 1..=2 {
            worker.sh(&format!("kill -KILL $(pgrep -xf '{MOUNT}')"));
            for app in &apps {
                assert_contains(&app.try_sh("ls /data").unwrap_err(), &["not connected"]);
            }
            worker.sh(&format!("umount --lazy /mnt/remote; {MOUNT}"));
            for app in &apps {
                wait_until("both mounts are healed", || app.try_sh("ls /data /part").is_ok());
                app.sh(&format!("echo {}-{round} >>/data/part/file", app.name));
                assert_contains(&app.try_sh("touch /part/file").unwrap_err(), &["Read-only"]);
            }
        }
        let written = worker.sh("cat /srv/remote/{claim,path}/part/file");
        assert_eq!(written, "by-claim-1\nby-claim-2\nby-path-1\nby-path-2");
        assert_eq!(apps.each_ref().map(Container::running), ids);

        // The next start gets the kubelet's binds, which it must still be able to unmount.
        let dir = pod.dir();
        let binds =
            format!("ls {dir}/volumes/kubernetes.io~local-volume/*/ {dir}/volume-subpaths/*/*/*/");
        wait_until("the kubelet's binds are live", || worker.try_sh(&binds).is_ok());
        pod.delete();
        wait_until("the pod's directory is gone", || worker.try_sh(&format!("! ls {dir}")).is_ok());
        worker.sh("umount /mnt/remote; rm -r /srv/remote");
    });
}
