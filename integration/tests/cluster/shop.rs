//! A tenant that uses a union, FUSE and a static pod while the worker changes beneath it.

use std::cell::RefCell;

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use serde_json::json;

pub struct Shop {
    pub namespace: Namespace,
    orders: RefCell<Vec<String>>,
}

impl Shop {
    /// Grants its own namespace what it needs, and waits until its pods work.
    pub fn open(worker: &Worker) -> Self {
        let namespace = Namespace::new(worker, "shop");
        namespace.grant("fuse = true\nhost_namespaces = 'network'");
        namespace.apply("nginx");
        namespace.apply("fuse");
        let on_host = namespace.patched("idle", &json!({"spec": {"hostNetwork": true}}));
        namespace.create_static_pod(on_host).wait_until_ready();
        let shop = Self { namespace, orders: RefCell::default() };
        shop.take_order("first");
        shop
    }

    /// Writes through both pods, and finds that and every earlier order in their volumes.
    #[track_caller]
    pub fn take_order(&self, order: &str) {
        let (web, uploader) = (self.namespace.pod("nginx"), self.namespace.pod("fuse"));
        web.wait_until_ready();
        // After a restart of the engine, the kubelet takes a moment to reach it again.
        wait_until("exec works", || web.container("nginx").try_sh("true").is_ok());
        web.container("nginx").sh(&format!("wget -qO- 127.0.0.1:8080/{order}"));
        uploader.container("app").wait_for_fuse("/data");
        uploader.container("app").sh(&format!("echo {order} >>/data/orders"));

        let mut orders = self.orders.borrow_mut();
        orders.push(order.into());
        let logged =
            format!("cut -d ' ' -f 7 {}/nginx/access.log | tr -d /", web.empty_dir("logs"));
        assert_eq!(Guest.sh(&logged), orders.join("\n"));
        assert_eq!(
            Guest.sh(&format!("cat {}/orders", uploader.empty_dir("store"))),
            orders.join("\n")
        );
    }

    /// The ids of its containers, as the engine has them now.
    pub fn running_containers(&self) -> Vec<String> {
        let engine = Engine::of_guest();
        let ids = engine.running_in(&self.namespace.name);
        let sandboxes = if engine.runs_sandboxes() { 3 } else { 0 };
        assert_eq!(ids.len(), 4 + sandboxes, "{ids:?}");
        ids
    }

    /// Has the kubelet start nginx and the FUSE daemon anew, in their old pods.
    pub fn restart_containers(&self) {
        self.namespace.pod("nginx").container("nginx").restart();
        self.namespace.pod("fuse").container("bindfs").restart();
    }

    /// Whether a new privileged pod of its own is kept from starting.
    pub fn is_refused_privilege(&self) -> bool {
        let app =
            json!({"name": "app", "command": ["true"], "securityContext": {"privileged": true}});
        let patch = json!({"spec": {"restartPolicy": "Never", "containers": [app]}});
        let pod = self.namespace.create_pod(&self.namespace.patched("idle", &patch));
        let end = pod.container("app").completion();
        pod.delete();
        end.inspect_err(|why| assert_contains(why, &["mountwarden refused"])).is_err()
    }
}
