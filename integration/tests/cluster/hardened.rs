//! A pod under the restricted profile, with a read-only root and no init container.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};

#[test]
fn one_annotation_brings_back_the_images_files_and_writes_land_in_the_empty_dir() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "hardened");
        namespace.apply("hardened");
        let pod = namespace.pod("hardened");
        pod.wait_until_ready();
        let nginx = pod.container("nginx");
        nginx.sh("grep ' /etc/nginx overlay ' /proc/mounts; echo '# mine' >>/etc/nginx/nginx.conf");
        let on_node = worker.sh(&format!("cat {}/nginx.conf", pod.empty_dir("config")));
        assert_contains(&on_node, &["listen 8080", "# mine"]);
        assert_contains(&nginx.try_sh("touch /etc/nginx/pod/new").unwrap_err(), &["Read-only"]);

        nginx.restart();
        pod.wait_until_ready();
        let seen = nginx.sh(
            "wget -qO- 127.0.0.1:8080; tail -n 1 /etc/nginx/nginx.conf; cat /etc/nginx/pod/name",
        );
        assert_eq!(seen, "hello from nginx\n# mine\nhardened");
    });
}
