//! Which binds are a pod's own, and what a grant of host paths covers.

use mountwarden_policy::Rule::HostPath;
use serde_json::json;

use crate::fixture::*;

fn binding(source: &str) -> Case {
    Case::pod().bind(source, "/data", "rw")
}

#[test]
fn exactly_one_of_the_pods_volumes_is_its_own() {
    let csi = format!("{POD_DIR}/volumes/kubernetes.io~csi/pv");
    binding(&empty_dir("a")).passes("");
    binding(&format!("{csi}/mount")).passes("");
    for source in [
        POD_DIR.to_owned(),
        csi,
        empty_dir("a/deeper"),
        empty_dir("a/../../../../uid-2"),
        empty_dir("a").replace("uid-1", "uid-2"),
        empty_dir("a").replace("/var/lib", "/tmp"),
    ] {
        binding(&source).breaks("", &[HostPath]);
    }
}

#[test]
fn the_kubelets_root_comes_from_the_settings() {
    let volume = "/data/kubelet/pods/uid-1/volumes/kubernetes.io~empty-dir/a";
    let mut case = Case::standalone().containerd_keys("shop").bind(volume, "/a", "rw");
    case.breaks("", &[HostPath]);
    case.settings.kubelet_roots = vec!["/data/kubelet".into()];
    case.passes("");
}

#[test]
fn a_sub_path_counts_as_what_it_is_mounted_from() {
    let source = format!("{POD_DIR}/volume-subpaths/a/app/0");
    let from = |origin: &str| {
        let origins = [(source.clone().into(), vec![origin.into()])];
        binding(&source).on(|host| host.mounted_from = origins.into())
    };
    from(&empty_dir("a/sub")).passes("");
    from("/etc/ssh").breaks("", &[HostPath]);
    from("/etc/ssh").passes(&grant("host_paths = { path = '/etc', write = true }"));
}

#[test]
fn what_the_engine_made_for_this_container_passes_and_anothers_does_not() {
    for (case, source, destination) in [
        (Case::pod(), format!("{CONTAINERD}/containers/container-1/volumes/5e"), "/data"),
        (Case::cri_o(), format!("{STORAGE}/container-1/userdata/run/secrets"), "/run/secrets"),
        (Case::cri_o(), format!("{STORAGE}/container-1/userdata/volumes/5e"), "/data"),
        (
            Case::cri_o(),
            format!("{STORAGE}/sandbox-1/userdata/.containerenv"),
            "/run/.containerenv",
        ),
    ] {
        case.clone().bind(&source, destination, "rw").passes("");
        case.bind(&source.replace("-1/", "-2/"), destination, "rw").breaks("", &[HostPath]);
    }
}

#[test]
fn a_file_system_that_shows_the_host_is_a_host_path_and_an_image_volume_is_not() {
    let mount = |kind, option| json!({"type": kind, "destination": "/a", "options": [option]});
    Case::pod().push("/mounts", mount("tmpfs", "rw")).passes("");
    Case::pod().push("/mounts", mount("ext4", "ro")).breaks("", &[HostPath]);
    Case::cri_o().push("/mounts", mount("overlay", "lowerdir=/a:/b")).passes("");
    Case::cri_o().push("/mounts", mount("overlay", "upperdir=/etc")).breaks("", &[HostPath]);
}

#[test]
fn what_a_cdi_spec_declares_passes() {
    let node = Case::pod().on(|host| host.cdi.push("/usr/lib/libcuda.so".into()));
    node.clone().bind("/usr/lib/libcuda.so", "/lib/libcuda.so", "ro").passes("");
    node.bind("/usr/lib/libc.so", "/lib/libcuda.so", "ro").breaks("", &[HostPath]);
}

#[test]
fn a_granted_path_covers_what_is_beneath_it_and_is_read_only_unless_it_says_write() {
    let policy = grant("host_paths = ['/srv/*/logs', { path = '/cache', write = true }]");
    let with = |source, options| Case::pod().bind(source, "/data", options);
    with("/srv/a/logs/today", "ro").passes(&policy);
    with("/cache", "rw").passes(&policy);
    for (source, options) in [
        ("/srv/a/logs", "rw"),
        ("/srv/a/logs", "ro,rw"),
        ("/srv/a/b/logs", "ro"),
        ("/srv/a/logs/..", "ro"),
        ("/cache-2", "ro"),
    ] {
        with(source, options).breaks(&policy, &[HostPath]);
    }
}

#[test]
fn a_symlink_below_a_granted_path_is_judged_by_its_target() {
    let policy = grant("host_paths = { path = '/cache', write = true }");
    let to = |target: &str| {
        binding("/cache/link")
            .on(|host| host.symlinks = [("/cache/link".into(), target.into())].into())
    };
    to("/etc").breaks(&policy, &[HostPath]);
    to("/cache/real").passes(&policy);
    assert_eq!(verified(&to("/cache/real").under(&policy)).len(), 1);
}

#[test]
fn a_local_path_volume_belongs_to_its_namespace() {
    binding("/opt/local-path-provisioner/pvc-1a_shop_data").passes("");
    binding("/opt/local-path-provisioner/pvc-1a_bank_data").breaks("", &[HostPath]);
    binding("/opt/local-path-provisioner").breaks("", &[HostPath]);
}

#[test]
fn a_standalone_container_binds_anything_until_the_built_in_grants_are_dropped() {
    let case = Case::standalone().bind("/etc", "/host", "rw");
    case.passes("");
    case.breaks("builtin = false", &[HostPath]);
}

#[test]
fn the_default_storage_classes_of_kind_and_microk8s_pass_for_their_own_namespace() {
    for volume in [
        "/var/local-path-provisioner/pvc-1a_shop_data",
        "/var/snap/microk8s/common/default-storage/shop-data-pvc-1a",
    ] {
        binding(volume).passes("");
        binding(&volume.replace("shop", "bank")).breaks("", &[HostPath]);
        binding(volume.rsplit_once('/').unwrap().0).breaks("", &[HostPath]);
    }
}

#[test]
fn a_volume_that_is_reached_by_way_of_a_tenants_directory_is_verified() {
    assert_eq!(verified(&binding(&empty_dir("a")).under("")).len(), 0);
    let linked = binding("/srv/link")
        .on(|host| host.symlinks = [("/srv/link".into(), empty_dir("a").into())].into());
    let climbing = binding(&empty_dir("b/dir/../../a"));
    for case in [linked, climbing] {
        assert_eq!(verified(&case.under("")).len(), 1);
    }
}

#[test]
fn a_sub_path_from_a_copy_of_the_kubelets_layout_is_not_taken_for_a_dead_csi_mount() {
    let source = format!("{POD_DIR}/volume-subpaths/pv/app/0");
    let from = |origin: &str| {
        binding(&source).on(|host| {
            host.mounted_from = [(source.clone().into(), vec![origin.into()])].into();
            host.stacks =
                [(format!("{POD_DIR}/volumes/kubernetes.io~csi/pv/mount").into(), 1)].into();
        })
    };
    let other = "/pods/uid-1/volume-subpaths/pv/app/1";
    from(&format!("/var/lib/kubelet{other}")).passes("");
    from(&(empty_dir("a").replace("uid-1", "uid-2") + other)).breaks("", &[HostPath]);
}
