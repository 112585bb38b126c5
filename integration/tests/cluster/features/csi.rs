//! The kubelet registers and calls a CSI driver of our own, which mounts with bindfs.

use mountwarden_integration::cluster::*;
use mountwarden_integration::shell::Outcome;
use mountwarden_integration::{Shell, assert_contains};
use prost::Message;
use serde_json::json;

const DRIVER: &str = "bindfs.mountwarden.test";
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/bindfs@test.sock";

#[derive(Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    node: String,
}

#[derive(Message)]
struct Publish {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "4")]
    target: String,
}

#[derive(Message)]
struct Unpublish {
    #[prost(string, tag = "2")]
    target: String,
}

/// Without caching, a dead daemon shows at once.
fn mount(volume: &str, target: &str) -> Outcome {
    Guest.try_sh(&format!(
        "mkdir -p /srv/{volume}/part {target}
         bindfs -o attr_timeout=0,entry_timeout=0 /srv/{volume} {target}"
    ))
}

fn driver(method: &str, request: &[u8]) -> Result<Vec<u8>, String> {
    match method {
        "GetInfo" => return Ok(plugin_info("CSIPlugin", DRIVER, "1.0.0")),
        "NodeGetInfo" => return Ok(NodeInfo { node: WORKER_NAME.into() }.encode_to_vec()),
        "NotifyRegistrationStatus" | "NodeGetCapabilities" => {}
        "NodePublishVolume" => {
            let Publish { volume, target } = Publish::decode(request).unwrap();
            mount(&volume, &target)?;
        }
        "NodeUnpublishVolume" => {
            let Unpublish { target } = Unpublish::decode(request).unwrap();
            Guest.try_sh(&format!("umount {target}; rmdir {target}"))?;
        }
        _ => return Err(format!("{method} is not implemented")),
    }
    Ok(Vec::new())
}

#[test]
fn a_running_container_gets_its_volume_back_when_the_driver_mounts_again() {
    on_guarded_worker(|worker| crash_and_heal(worker, |_| ()));
}

pub fn crash_and_heal(worker: &Worker, afterwards: impl FnOnce(&Pod)) {
    let object = json!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": false}});
    let drivers = "/apis/storage.k8s.io/v1/csidrivers";
    if Api.find(&format!("{drivers}/{DRIVER}")).is_null() {
        Api.create(drivers, &object);
    }
    let _driver = Plugin::serve(worker, SOCKET, driver);
    let namespace = Namespace::new(worker, "csi");
    let volume = &namespace.name;
    namespace.claim("data", json!({"csi": {"driver": DRIVER, "volumeHandle": volume}}));
    namespace.apply("csi");
    let pod = namespace.pod("csi");
    let app = pod.container("app");
    let id = app.running();
    app.sh("echo before >/data/part/file");

    assert_eq!(worker.engine().spec(&id).contains("mountwarden-hook"), worker.uses_nri());

    let target = format!("{}/volumes/kubernetes.io~csi/{volume}-data/mount", pod.dir());
    worker.sh(&format!("kill -KILL $(pgrep -f '^bindfs .* {target}$')"));
    assert_contains(&app.try_sh("cat /data/part/file").unwrap_err(), &["not connected"]);
    worker.sh(&format!("umount --lazy {target}"));
    mount(volume, &target).unwrap();

    wait_until("both mounts are healed", || app.try_sh("ls /data /part").is_ok());
    let read = app.sh("echo after >>/data/part/file; touch /part/file && exit 1; cat /part/file");
    assert_eq!((read.as_str(), app.running()), ("before\nafter", id));
    afterwards(&pod);

    // The kubelet must get to unpublish while the driver is still there.
    pod.delete();
    wait_until("the volume is unpublished", || worker.mounts_at(&target).is_empty());
}
