//! A bind passes on the kubelet's own record of who asked for it, on any file system.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use prost::Message;
use serde_json::{Value, json};

const RESOURCE: &str = "mountwarden.test/gpu";
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/gpu@test.sock";
const DRIVER_DIR: &str = "/srv/gpu-driver";

#[derive(Message)]
struct DeviceList {
    #[prost(message, required, tag = "1")]
    device: Device,
}

#[derive(Message)]
struct Device {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
}

#[derive(Message)]
struct Allocation {
    #[prost(message, required, tag = "1")]
    container: ContainerAllocation,
}

#[derive(Message)]
struct ContainerAllocation {
    #[prost(message, repeated, tag = "2")]
    mounts: Vec<Mount>,
}

#[derive(Message)]
struct Mount {
    #[prost(string, tag = "1")]
    container_path: String,
    #[prost(string, tag = "2")]
    host_path: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

fn device_plugin(method: &str, _: &[u8]) -> Result<Vec<u8>, String> {
    let mount = |host_path: &str, container_path: &str| Mount {
        container_path: container_path.into(),
        host_path: host_path.into(),
        read_only: true,
    };
    Ok(match method {
        "GetInfo" => plugin_info("DevicePlugin", RESOURCE, "v1beta1"),
        "NotifyRegistrationStatus" | "GetDevicePluginOptions" => Vec::new(),
        "ListAndWatch" => {
            DeviceList { device: Device { id: "0".into(), health: "Healthy".into() } }
                .encode_to_vec()
        }
        "Allocate" => {
            let mounts =
                vec![mount(DRIVER_DIR, "/driver"), mount("/dev/null", "/var/run/devices/0")];
            Allocation { container: ContainerAllocation { mounts } }.encode_to_vec()
        }
        _ => return Err(format!("{method} is not implemented")),
    })
}

/// A pod that runs `script` once, with `more` in its container.
fn run_once<'a>(
    namespace: &'a Namespace,
    name: &str,
    script: &str,
    mut more: Value,
    volumes: Value,
) -> Pod<'a> {
    more["name"] = json!("app");
    more["command"] = json!(["sh", "-ec", script]);
    let spec = json!({"restartPolicy": "Never", "containers": [more], "volumes": volumes});
    namespace
        .create_pod(&namespace.patched("idle", &json!({"metadata": {"name": name}, "spec": spec})))
}

#[track_caller]
fn output_of(pod: &Pod) -> String {
    let app = pod.container("app");
    assert_eq!(app.completion(), Ok(()), "{}", pod.name);
    app.logs()
}

#[test]
fn a_device_plugins_mount_needs_no_grant_and_the_same_path_as_a_host_path_is_refused() {
    on_guarded_worker(|worker| {
        worker.sh(&format!("mkdir -p {DRIVER_DIR}; echo library >{DRIVER_DIR}/libgpu.so"));
        worker.label_for_pods(DRIVER_DIR);
        let _plugin = Plugin::serve(worker, SOCKET, device_plugin);
        wait_until("the worker offers the device", || {
            Api.get(&format!("/api/v1/nodes/{WORKER_NAME}"))["status"]["allocatable"][RESOURCE]
                == "1"
        });
        let namespace = Namespace::new(worker, "gpu");
        let script = "test -c /var/run/devices/0; cat /driver/libgpu.so";
        let limits = json!({"resources": {"limits": {RESOURCE: 1}}});
        assert_eq!(
            output_of(&run_once(&namespace, "allocated", script, limits, json!([]))),
            "library"
        );

        let mounts =
            json!({"volumeMounts": [{"name": "driver", "mountPath": "/driver", "readOnly": true}]});
        let volumes = json!([{"name": "driver", "hostPath": {"path": DRIVER_DIR}}]);
        let imitator = run_once(&namespace, "imitator", "true", mounts, volumes);
        assert_contains(&imitator.warning("mountwarden refused"), &["[host-path]", DRIVER_DIR]);
    });
}

/// `dir` is a host path below the root of its mount, and holds `part/file`.
fn is_judged_by_its_own_path(worker: &Worker, namespace: &Namespace, dir: &str) {
    let start = |name, path: &str, sub_path| {
        let mounts =
            json!({"volumeMounts": [{"name": "host", "mountPath": "/mnt", "subPath": sub_path}]});
        run_once(
            namespace,
            name,
            "cat /mnt/file",
            mounts,
            json!([{"name": "host", "hostPath": {"path": path}}]),
        )
    };
    worker.sh(&format!("mkdir -p {dir}/part {dir}/other; echo granted >{dir}/part/file"));
    namespace.grant(&format!("host_paths = {{ path = '{dir}/part', write = true }}"));
    let whole = start("whole", &format!("{dir}/part"), "");
    let (part, other) = (start("part", dir, "part"), start("other", dir, "other"));
    assert_eq!([output_of(&whole), output_of(&part)], ["granted"; 2]);
    assert_contains(
        &other.warning("mountwarden refused"),
        &["[host-path]", &format!("{dir}/other")],
    );
}

/// A subPath of the claim `data` gets the union that it asks for, and the rest of the volume does not.
fn takes_a_union_in_a_sub_path(namespace: &Namespace) {
    let mounts = json!([
        {"name": "data", "mountPath": "/var/log", "subPath": "logs"},
        {"name": "data", "mountPath": "/mnt", "readOnly": true},
    ]);
    let app = json!({"name": "app", "command": ["ls", "/mnt/logs/nginx"], "volumeMounts": mounts});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let patch = json!({
        "metadata": {"annotations": {"mountwarden/union": "auto"}},
        "spec": {"restartPolicy": "Never", "containers": [app], "volumes": volumes},
    });
    let pod = namespace.create_pod(&namespace.patched("idle", &patch));
    assert_eq!(output_of(&pod), "access.log\nerror.log");
}

#[test]
fn a_granted_path_and_a_sub_path_below_an_nfs_mounts_root_pass() {
    on_guarded_worker(|worker| {
        worker.serve_nfs("no_root_squash");
        worker.sh("mkdir -p /srv/export/claim /mnt/nfs
             mountpoint -q /mnt/nfs || mount -t nfs4 127.0.0.1:/ /mnt/nfs");
        let namespace = Namespace::new(worker, "nfs");
        is_judged_by_its_own_path(worker, &namespace, "/mnt/nfs/team");
        namespace.claim("data", json!({"nfs": {"server": "127.0.0.1", "path": "/claim"}}));
        takes_a_union_in_a_sub_path(&namespace);
        drop(namespace);
        worker.sh("umount --lazy /mnt/nfs");
    });
}

#[test]
fn a_granted_path_and_a_sub_path_in_a_btrfs_subvolume_pass() {
    on_guarded_worker(|worker| {
        worker.sh("mkdir -p /mnt/btrfs; mountpoint -q /mnt/btrfs && exit
             truncate -s 256M /srv/btrfs; mkfs.btrfs -qf /srv/btrfs; mount -o loop /srv/btrfs /mnt/btrfs
             btrfs -q subvolume create /mnt/btrfs/team; btrfs -q subvolume create /mnt/btrfs/claim");
        worker.label_for_pods("/mnt/btrfs/team");
        let namespace = Namespace::new(worker, "btrfs");
        is_judged_by_its_own_path(worker, &namespace, "/mnt/btrfs/team");
        namespace.claim_local("data", "/mnt/btrfs/claim");
        takes_a_union_in_a_sub_path(&namespace);
    });
}

#[test]
fn install_finds_out_that_the_engine_uses_apparmor_so_unconfined_is_refused() {
    on_guarded_worker(|worker| {
        if worker.has_selinux() {
            return not_on_this_guest("it has no AppArmor");
        }
        assert_contains(&worker.sh("cat /etc/mountwarden/node.toml"), &["apparmor = true"]);
        let namespace = Namespace::new(worker, "apparmor");
        let start =
            |name, more| run_once(&namespace, name, "cat /proc/self/attr/current", more, json!([]));
        let ordinary = start("ordinary", json!({}));
        let profile = json!({"securityContext": {"appArmorProfile": {"type": "Unconfined"}}});
        assert_contains(
            &start("unconfined", profile).warning("mountwarden refused"),
            &["[security-module]"],
        );
        assert_contains(&output_of(&ordinary), &["(enforce)"]);
    });
}
