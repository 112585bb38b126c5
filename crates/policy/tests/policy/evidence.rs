//! What passes because a record says who added it, and what a refusal says of the records.

use mountwarden_policy::Rule::{Devices, HostPath};
use mountwarden_policy::{Injector, ShimNote, Stage};
use serde_json::json;

use crate::fixture::*;

fn declaring(record: Injector, source: &str, destination: &str, access: &str) -> Case {
    let mount = json!({"source": source, "destination": destination, "options": ["bind", access]});
    Case::pod().on(|host| host.declared.push((record, mount)))
}

#[test]
fn a_declared_bind_passes_with_its_source_its_destination_and_no_more_access() {
    for record in [Injector::DevicePlugins, Injector::Cdi, Injector::BaseSpecs] {
        let node = declaring(record, "/opt/gpu/", "/usr/local/gpu/", "ro");
        let declared = node.clone().bind("/opt/gpu", "/usr/local/gpu", "ro");
        declared.passes("");
        assert_eq!(verified(&declared.under("")).len(), 1);
        for (source, destination, options) in [
            ("/opt/gpu", "/usr/local/gpu", "rw"),
            ("/opt/gpu", "/usr/local/gpu", "ro,rslave"),
            ("/opt/gpu", "/mnt", "ro"),
            ("/opt/gpu/bin", "/usr/local/gpu", "ro"),
            ("/opt", "/usr/local/gpu", "ro"),
        ] {
            node.clone().bind(source, destination, options).breaks("", &[HostPath]);
        }
    }
}

#[test]
fn a_declared_source_may_be_a_link_unless_the_container_could_have_made_it() {
    let linked = declaring(Injector::DevicePlugins, "/run/gpu/pipe", "/pipe", "rw")
        .on(|host| host.symlinks.extend([("/run/gpu/pipe".into(), "/etc".into())]));
    let above = json!({"source": "/run/gpu", "destination": "/gpu", "options": ["bind"]});
    for spelling in ["/run/gpu/pipe", "/etc"] {
        let case = linked.clone().bind(spelling, "/pipe", "rw");
        case.passes("");
        case.on(|host| host.declared.push((Injector::DevicePlugins, above.clone())))
            .breaks("", &[HostPath]);
    }
}

#[test]
fn a_base_specs_file_system_passes_as_it_is_written_there() {
    let mount = |access| json!({"type": "bpf", "destination": "/sys/fs/bpf", "options": [access]});
    let node = Case::pod().on(|host| host.declared.push((Injector::BaseSpecs, mount("ro"))));
    node.clone().push("/mounts", mount("ro")).passes("");
    node.push("/mounts", mount("rw")).breaks("", &[HostPath]);
}

#[test]
fn no_record_is_read_for_a_container_that_passes_without_one() {
    let bundle = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/container-1";
    let case = Case { bundle: bundle.into(), ..Case::pod() }
        .bind(&empty_dir("a"), "/a", "rw")
        .bind("/srv/data", "/b", "ro")
        .bind("/var/log/app.log", "/c", "rw")
        .device("/dev/nvidia0", "c", 195, 0)
        .device("/dev/sdb", "b", 8, 16);
    case.passes(&grant(
        "host_paths = '/srv'\nmake_writable = '/var/log/app.log'\ndevices = '/dev/sdb'",
    ));
    assert_eq!(case.host.readings.take(), [""; 0]);

    case.under("");
    assert_eq!(case.host.readings.take(), ["DevicePlugins", "Cdi", "BaseSpecs"]);
}

#[test]
fn a_record_that_cannot_be_read_is_named_however_long_the_refusal() {
    let node =
        Case::pod().on(|host| host.unread.push((Injector::DevicePlugins, "it is\ncut short")));
    let many = (0..48).fold(node.clone(), |case, n| case.bind(&format!("/{n:0>200}"), "/a", "ro"));
    for case in [many, node.device("/dev/sda", "b", 8, 0)] {
        let reason = case.reason("");
        assert_contains(&reason, &[r"could not be read: it is\ncut short"]);
        assert!(!reason.contains("use a block volume or a device plugin"), "{reason}");
    }
}

/// As the shim hands it to the runtime.
fn past_the_shim(case: Case) -> Case {
    let note = case.with_container(|container| ShimNote::of(container.spec).to_variable());
    case.push("/hooks/poststop", json!({"path": "/hook", "env": Vec::from_iter(note)}))
}

#[test]
fn what_a_runtime_adds_behind_the_shim_passes_and_is_verified() {
    let added = past_the_shim(Case::pod())
        .bind("/usr/lib/libcuda.so", "/lib/libcuda.so", "ro")
        .push("/mounts", json!({"type": "tracefs", "destination": "/trace"}))
        .device("/dev/nvme0", "c", 245, 0)
        .push("/linux/resources/devices", json!({"allow": true, "type": "c", "major": 21}));
    added.passes("");
    assert_eq!(verified(&added.under("")).len(), 1);
    added.on(|host| host.stage = Some(Stage::Starting)).breaks("", &[HostPath, Devices]);
}

#[test]
fn what_the_shim_judged_is_judged_again_however_the_runtime_has_rewritten_it() {
    let policy = grant("host_paths = '/cache'");
    let judged = past_the_shim(Case::pod().bind("/cache/link", "/data", "ro"));
    judged.passes(&policy);
    judged.breaks("", &[HostPath]);
    past_the_shim(Case::pod().device("/dev/sda", "b", 8, 0)).breaks("", &[Devices]);
    for (source, destination) in [("/etc", "/data"), ("/etc", "/data/./"), ("/etc", "/moved")] {
        let mut rewritten = judged.clone();
        rewritten.spec["mounts"].as_array_mut().unwrap().pop();
        rewritten.bind(source, destination, "ro").breaks(&policy, &[HostPath]);
    }
    judged.bind("/etc", "/data", "ro").breaks(&policy, &[HostPath]);
}

#[test]
fn the_shims_note_keeps_its_format_and_counts_only_in_a_hook() {
    let note = r#"MOUNTWARDEN_JUDGED={"mounts":["/proc"],"devices":["b 8:0"]}"#;
    let added = Case::pod().bind("/etc", "/a", "ro");
    let noted = added.clone().push("/hooks/poststop", json!({"path": "/hook", "env": [note]}));
    noted.clone().device("/dev/sdb", "b", 8, 16).passes("");
    noted.device("/dev/sda", "b", 8, 0).breaks("", &[Devices]);
    added.push("/process/env", json!(note)).breaks("", &[HostPath]);
}

#[test]
fn a_spec_too_large_for_a_note_gets_none() {
    let long = (0..20)
        .fold(Case::pod(), |case, n| case.bind(&empty_dir("a"), &format!("/{n:0>4000}"), "rw"));
    let long = past_the_shim(long);
    long.passes("");
    long.bind("/etc", "/a", "ro").breaks("", &[HostPath]);
}

#[test]
fn a_refusal_does_not_advise_what_the_pod_does_already() {
    let elsewhere = empty_dir("a").replace("/var/lib", "/data");
    let bare = Case::standalone().containerd_keys("shop");
    let fuse = Case::pod().annotate("mountwarden/fuse", "*").bind("/dev/fuse", "/dev/fuse", "rw");
    for (case, said, unsaid) in [
        (
            bare.clone().bind(&elsewhere, "/a", "rw"),
            "\"/data/kubelet\", set kubelet_root",
            "emptyDir",
        ),
        (
            bare.bind(&elsewhere, "/a", "rw").device("/dev/xvda", "b", 8, 0),
            "(8:0): if the kubelet's root",
            "block volume",
        ),
        (Case::pod().bind("/var/openebs/local/pvc-1", "/a", "rw"), "provisioner", "use an"),
        (Case::pod().annotate("io.kubernetes.cri.sandbox-uid", ""), "no pod's uid", "emptyDir"),
        (fuse, "needs no such volume", "needs only the pod annotation"),
        // A tenant must not get the admin to trust a directory of its own.
        (Case::pod().bind(&elsewhere, "/a", "rw"), "emptyDir", "kubelet_root"),
        (
            Case::standalone().containerd_keys("shop").bind(
                &format!("{}{POD_DIR}/etc-hosts", empty_dir("a").replace("uid-1", "uid-2")),
                "/etc/hosts",
                "rw",
            ),
            "emptyDir",
            "kubelet_root",
        ),
    ] {
        let reason = case.reason("");
        assert!(reason.contains(said) && !reason.contains(unsaid), "{reason}");
    }
}

#[test]
fn a_declared_link_vouches_only_for_the_device_that_it_leads_to() {
    let linked_to = |minor| {
        Case::pod().device("/dev/sdb", "b", 8, 16).on(|node| {
            let number = mountwarden_policy::spec::DeviceNumber { block: true, major: 8, minor };
            node.cdi.push("/dev/disk/by-id/data".into());
            node.devices.insert("/dev/disk/by-id/data".into(), number);
        })
    };
    linked_to(16).passes("");
    linked_to(32).breaks("", &[mountwarden_policy::Rule::Devices]);
}
