//! What an engine binds passes wherever it keeps its files, and a tenant's copy of that does not.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::checkout;
use mountwarden_integration::*;
use serde_json::{Value, json};

const CRI: &str = "io.containerd.grpc.v1.cri";

/// A containerd whose default handler is the shim, with more at the top and in that handler.
fn containerd_with(node: &Node, top: &str, handler: &str) -> (Daemon, Containerd) {
    node.copy_programs();
    let config = format!(
        "{top}\n{}[plugins.\"{CRI}\".containerd.runtimes.runc]\n\
         runtime_type = 'io.containerd.runc.v2'\noptions.BinaryName = '{}'\n{handler}\n",
        Containerd::plain_config(node),
        Way::ShimRunc.program()
    );
    write(CONFIG, config);
    (Daemon::start("containerd", "containerd"), Containerd::attach())
}

fn pod() -> Pod {
    Pod { handler: Some(""), ..Pod::via(Way::ShimRunc) }
}

#[test]
fn a_containerd_with_another_root_and_state_needs_no_setting() {
    on_node(|node| {
        sh("mkdir -p /srv/disk; ln -s disk /srv/root");
        let (_daemon, engine) =
            containerd_with(node, "root = '/srv/root'\nstate = '/srv/state'", "");
        let pod = engine.pod(pod());
        let container =
            Container { image: Image::default().with_volume("/data"), ..Container::default() };
        let app = pod.start(&container.clone().with(mount(&pod.empty_dir("logs"), "/var/log")));
        assert_eq!(app.sh("cat /etc/hostname /var/log/build.log"), "pod\nfrom the image");
        assert_eq!(pod.start(&container.running("true").named("init")).wait(), 0);

        let bundle = format!("/srv/state/io.containerd.runtime.v2.task/k8s.io/{}", app.id);
        sh(&format!("cp {bundle}/config.json /srv/copy.json"));
        assert_contains(&read("/srv/copy.json"), &[&format!("/srv/root/{CRI}/containers")]);
        node.mountwarden(&["check", &bundle, "/srv/copy.json"]).outcome().unwrap();
        assert_contains(&node.mountwarden(&["scan"]).outcome().unwrap(), &["allow"]);

        let copy = format!("/srv/other/{CRI}/sandboxes/{}/hostname", pod.id);
        write(&copy, "copy");
        let refusal = pod.try_start(&Container::default().with(mount(&copy, "/etc/hostname")));
        assert_contains(&refusal.unwrap_err(), &["[host-path]", &copy]);
    });
}

#[test]
fn an_engines_names_in_another_pods_empty_dir_are_a_host_path() {
    on_node(|node| {
        let accomplice = Bundle::new(node, Way::Bare).empty_dir("shared");
        for way in Way::EACH {
            let mut app = Bundle::new(node, way);
            let (id, plain) = (app.id.clone(), app.spec.clone());
            for names in [
                format!("{CRI}/image-volumes/sandbox{id}/x"),
                format!("{CRI}/containers/{id}/volumes/x"),
                format!("overlay-containers/{id}/userdata/x"),
            ] {
                let source = format!("{accomplice}/{names}");
                write(format!("{source}/file"), "");
                app.spec = plain.clone();
                let refusal = app.bind(mount(&source, "/mnt").read_only()).run("true").unwrap_err();
                assert!(refusal.contains("[host-path]") || !way.tells_reason(), "{refusal}");
                assert_eq!(node.mountwarden(&["check", &app.dir]).code, Some(1));
            }
        }
    });
}

#[test]
fn a_base_specs_mount_passes_and_the_same_path_asked_for_writable_does_not() {
    on_node(|node| {
        let shipped = read(checkout().join("config/containerd/base-runtime-spec.json"));
        let mut base: Value = serde_json::from_str(&shipped).unwrap();
        base.as_object_mut().unwrap().remove("hooks");
        let tool = json!({"source": "/srv/kmod", "destination": "/opt/modprobe", "options": ["bind", "ro"]});
        base["mounts"].as_array_mut().unwrap().push(tool);
        write("/srv/kmod", "kmod");
        write("/etc/base.json", base.to_string());
        let (_daemon, engine) = containerd_with(node, "", "base_runtime_spec = '/etc/base.json'");
        let pod = engine.pod(pod());
        let start = || pod.try_start(&Container::default());
        assert_eq!(start().unwrap().sh("cat /opt/modprobe"), "kmod");

        let writable = Container::default().with(mount("/srv/kmod", "/opt/modprobe"));
        assert_contains(&pod.try_start(&writable).unwrap_err(), &["\"/srv/kmod\" writable"]);

        sh(&format!("mkdir /etc/cri.d; mv {CONFIG} /etc/cri.d/a.toml"));
        assert_contains(&start().unwrap_err(), &["\"/srv/kmod\" read-only"]);
        write("/etc/cri.toml", "imports = ['cri.d/*.toml', 'cri.toml']");
        write("/etc/mountwarden/node.toml", "containerd_config = '/etc/cri.toml'");
        start().unwrap();

        sh("chmod o+w /etc/base.json");
        let named = ["could not be read: the base spec \"/etc/base.json\"", "others can write"];
        assert_contains(&start().unwrap_err(), &named);
    });
}

/// No package has CRI-O, so this lays out by hand what it hands to the runtime on a FIPS node.
#[test]
fn cri_os_binds_from_the_containers_own_root_and_its_artifact_store_pass() {
    on_node(|node| {
        for way in Way::SHIMS {
            let mut app = Bundle::new(node, way);
            let (id, blob) = (app.id.clone(), "/srv/graph/artifacts/blobs/sha256/5e");
            let root = format!("/srv/graph/overlay/{id}/merged");
            sh(&format!("mount --mkdir --bind {} {root}", app.rootfs()));
            app.dir = format!("/srv/run/overlay-containers/{id}/userdata");
            app.spec["root"]["path"] = json!(root);
            app.spec["annotations"] = json!({
                "io.container.manager": "cri-o",
                "io.kubernetes.cri-o.ContainerType": "container",
                "io.kubernetes.pod.namespace": "tenant",
            });
            let (fips, secrets) =
                (format!("{root}/usr/share/FIPS"), format!("{}/run/secrets", app.dir));
            write(format!("{fips}/policy"), "fips ");
            write(format!("{secrets}/key"), "secret ");
            write(blob, "artifact");
            app.bind(mount(&fips, "/etc/back-ends")).bind(mount(&secrets, "/run/secrets"));
            app.bind(mount(blob, "/model").read_only());
            let shown = app.run("cat /etc/back-ends/policy /run/secrets/key /model");
            assert_eq!(shown.unwrap(), "fips secret artifact");

            sh(&format!("rm -r {fips}; ln -s /etc {fips}"));
            assert_contains(&app.run("true").unwrap_err(), &["[host-path]", "\"/etc\""]);
        }
    });
}
