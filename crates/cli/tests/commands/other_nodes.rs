//! `mountwarden check` on what was copied from a node.

use serde_json::{Value, json};

use crate::desk::*;

fn with_containerd_in(dir: &str) -> Value {
    let sandbox = format!("{dir}/io.containerd.grpc.v1.cri/sandboxes/5e");
    let mut spec = binding(&format!("{sandbox}/hostname"), "/etc/hostname");
    spec["annotations"]["io.kubernetes.cri.sandbox-id"] = json!("5e");
    spec
}

#[test]
fn another_root_of_the_engine_is_allowed_and_a_copy_of_it_in_a_volume_is_not() {
    let desk = Desk::new();
    desk.write("moved.json", with_containerd_in("/data/containerd"));
    desk.check("moved.json", 0);
    let volume = "/var/lib/kubelet/pods/uid-2/volumes/kubernetes.io~empty-dir/a";
    desk.write("copy.json", with_containerd_in(volume));
    assert_contains(&desk.check("copy.json", 1).stdout, &["[host-path]", volume]);
}

#[test]
fn the_spec_in_the_output_of_crictl_inspect_is_judged() {
    let desk = Desk::new();
    let inspected = |spec| json!({"status": {"id": "c1"}, "info": {"pid": 1, "runtimeSpec": spec}});
    let own_volume = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/c1/volumes/5e";
    desk.write("plain.json", inspected(binding(own_volume, "/data")));
    assert_contains(&desk.check("plain.json", 0).stdout, &["allow  plain.json", "shop/web"]);
    desk.write("admin.json", inspected(net_admin()));
    assert_contains(&desk.check("admin.json", 1).stdout, &["NET_ADMIN"]);

    desk.write("quiet.json", json!({"status": {"id": "c1"}}));
    assert_contains(&desk.check("quiet.json", 2).stderr, &["quiet.json", "info.runtimeSpec"]);

    // A runtime would start the outer one.
    let mut both = net_admin();
    both["info"] = json!({"runtimeSpec": plain()});
    desk.write("both.json", both);
    desk.check("both.json", 1);
}
