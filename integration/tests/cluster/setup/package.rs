//! The .deb: an upgrade from the release, and removal, with pods running.

use mountwarden_integration::cluster::worker::released;
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::{BIN, built_programs};
use mountwarden_integration::{Shell, sh};
use serde_json::json;

use crate::shop::Shop;

fn install_release(worker: &Worker, commit: &str) {
    worker.install_package_of(&released(commit), &released(commit).join("dist/bin"));
    worker.set_mode("enforce");
    worker.sh("mountwarden install");
}

#[test]
fn an_overlay_of_the_latest_release_shows_the_same_files_after_the_upgrade() {
    alone_on_bare_worker(|worker| {
        install_release(worker, "ece408a");
        let (shop, namespace) = (Shop::open(worker), Namespace::new(worker, "overlaid"));
        let mount = json!({"name": "files", "mountPath": "/srv"});
        let spec = json!({
            "containers": [{"name": "nginx", "volumeMounts": [mount]}],
            "volumes": [{"name": "files", "emptyDir": {}}],
        });
        let pod = namespace.create_pod(&namespace.patched("hardened", &json!({"spec": spec})));
        pod.wait_until_ready();
        let nginx = pod.container("nginx");
        nginx.sh("grep ' /srv overlay ' /proc/mounts; cd /srv/files; mv greeting renamed");
        let before = nginx.sh("find /srv /etc/nginx/*.conf | sort");

        worker.install_package();
        shop.take_order("after-the-upgrade");
        for _ in 0..2 {
            nginx.restart();
            assert_eq!(nginx.sh("find /srv /etc/nginx/*.conf | sort"), before);
        }
        drop((shop, namespace));
        wait_until("no record is left", || worker.sh("ls -A /run/mountwarden/pods").is_empty());
    });
}

#[test]
fn pods_go_on_through_an_upgrade_from_the_release_and_through_removal() {
    alone_on_bare_worker(|worker| {
        if worker.has_selinux() {
            return not_on_this_guest("that release gave no FUSE under SELinux");
        }
        let config = worker.engine().config();
        install_release(worker, "efb38ec");
        let shop = Shop::open(worker);
        let (containers, engine) = (shop.running_containers(), worker.engine().pid());

        worker.install_package();
        let agent = "/proc/$(systemctl show --property MainPID --value mountwarden-agent)/exe";
        assert_eq!(
            worker.sh(&format!("cat {BIN}/mountwarden-{{shim,hook}} {agent} | cksum")),
            sh(&format!(
                "cat '{}'/mountwarden-{{shim,hook,agent}} | cksum",
                built_programs().display()
            ))
        );
        shop.take_order("after-the-upgrade");
        assert!(shop.is_refused_privilege());
        assert_eq!((shop.running_containers(), worker.engine().pid()), (containers, engine));
        shop.restart_containers();
        shop.take_order("in-new-containers");
        worker.sh("mountwarden doctor");

        let containers = shop.running_containers();
        worker.purge_package();
        assert_eq!(worker.engine().config(), config);
        shop.take_order("after-the-removal");
        assert!(!shop.is_refused_privilege());
        assert_eq!(shop.running_containers(), containers);
        // Its pod still calls the shim's path.
        shop.namespace.pod("nginx").container("nginx").restart();
        shop.take_order("through-the-pass-through");

        drop(shop);
        // The kubelet removes the sandboxes in its own time.
        wait_until("nothing is left of mountwarden", || {
            worker.sh(&format!("{BIN}/mountwarden uninstall"));
            worker.try_sh("test ! -e /opt/mountwarden").is_ok()
        });
    });
}

#[test]
fn install_finds_a_kubelets_other_root_and_its_pods_get_their_volumes() {
    alone_on_bare_worker(|worker| {
        let restart_kubelet_after = |change: &str| {
            worker.sh(&format!(
                "sed -i '{change}' /etc/systemd/system/kubelet.service
                 systemctl daemon-reload; systemctl restart kubelet"
            ))
        };
        restart_kubelet_after("s|kubelet --config|kubelet --root-dir=/data/kubelet --config|");
        worker.install_package();
        worker.set_mode("enforce");
        worker.sh(
            "mountwarden install; grep 'kubelet_root.*/data/kubelet' /etc/mountwarden/node.toml",
        );

        let namespace = Namespace::new(worker, "root");
        namespace.apply("nginx");
        namespace.pod("nginx").wait_until_ready();
        worker.sh("ls /data/kubelet/pods/*/volumes/*/logs/nginx/access.log");
        drop(namespace);
        restart_kubelet_after("s| --root-dir=/data/kubelet||");
    });
}
