//! An engine's binds pass below its own directories, wherever those are, and nowhere else.

use fastrand::Rng;
use mountwarden_policy::Rule::HostPath;
use mountwarden_policy::Stage;
use serde_json::json;

use crate::fixture::*;

const CRI: &str = "io.containerd.grpc.v1.cri";
const TASK: &str = "io.containerd.runtime.v2.task/k8s.io/container-1";
const ROOTFS: &str = "/var/lib/containers/storage/overlay/layer-1/merged";

fn moved(mut case: Case, moves: &[(&str, &str)]) -> Case {
    let text = moves.iter().fold(case.spec.to_string(), |text, (from, to)| text.replace(from, to));
    case.spec = serde_json::from_str(&text).unwrap();
    case
}

fn at(stage: Stage, case: Case) -> Case {
    case.on(|host| host.stage = Some(stage))
}

/// With its root and state in `dir`, and no bundle to say so.
fn containerd_in(dir: &str) -> Case {
    let (root, state) = (format!("{dir}/root/{CRI}"), format!("{dir}/state/{CRI}"));
    let shm = [CONTAINERD, &state].map(|dir| format!("{dir}/sandboxes/sandbox-1/shm"));
    moved(Case::pod(), &[(&shm[0], &shm[1]), (CONTAINERD, &root)])
}

fn with_containerds_bundle(dir: &str, case: Case) -> Case {
    let link = (format!("{dir}/state/{TASK}/work").into(), format!("{dir}/root/{TASK}").into());
    Case { bundle: format!("{dir}/state/{TASK}").into(), ..case }
        .on(|host| host.symlinks.extend([link]))
}

fn cri_o() -> Case {
    Case::cri_o().set("/root/path", json!(ROOTFS))
}

fn cri_o_in(dir: &str) -> Case {
    let (root, state) = (format!("{dir}/root"), format!("{dir}/state"));
    moved(cri_o(), &[("/var/lib/containers/storage", &root), ("/run/containers/storage", &state)])
}

fn with_cri_os_bundle(dir: &str, case: Case) -> Case {
    Case { bundle: format!("{dir}/state/overlay-containers/container-1/userdata").into(), ..case }
}

#[test]
fn the_bundle_shows_where_an_engine_with_other_directories_keeps_them() {
    let volume = format!("/data/root/{CRI}/containers/container-1/volumes/5e");
    let containerd = containerd_in("/data").bind(&volume, "/v", "rw");
    for (case, with_bundle) in [
        (containerd, with_containerds_bundle as fn(&str, Case) -> Case),
        (cri_o_in("/data"), with_cri_os_bundle),
    ] {
        for stage in [Stage::Offline, Stage::Starting, Stage::Running(1)] {
            let case = at(stage, case.clone());
            with_bundle("/data", case.clone()).passes("");
            assert!(!with_bundle("/data", case.clone()).under("").has_plan());
            with_bundle("/elsewhere", case).breaks("", &[HostPath]);
        }
    }
}

#[test]
fn with_no_bundle_the_specs_own_word_counts_only_where_nothing_starts() {
    for case in [containerd_in("/data"), cri_o_in("/data")] {
        at(Stage::Offline, case.clone()).passes("");
        at(Stage::Stopped, case.clone()).passes("");
        at(Stage::Starting, case.clone()).breaks("", &[HostPath]);
        at(Stage::Running(1), case).breaks("", &[HostPath]);
    }
}

#[test]
fn an_engines_root_may_be_a_link() {
    let case = with_containerds_bundle("/data", containerd_in("/data"));
    let case = moved(case, &[("/data/root", "/disk/root")]);
    case.breaks("", &[HostPath]);
    case.on(|host| host.symlinks.extend([("/data/root".into(), "/disk/root".into())])).passes("");
}

#[test]
fn a_link_to_containerds_root_that_cannot_be_read_is_named() {
    let case = Case { bundle: format!("/data/state/{TASK}").into(), ..containerd_in("/data") };
    assert_contains(&case.reason(""), &["could not be read", "/work\": no such link"]);
}

#[test]
fn podmans_user_chooses_its_directories() {
    let hostname = |id| format!("/data/run/overlay-containers/{id}/userdata/hostname");
    let podman = Case::standalone().annotate("io.container.manager", "libpod");
    let podman = with_cri_os_bundle("/store", at(Stage::Starting, podman));
    podman.clone().bind(&hostname("container-1"), "/etc/hostname", "rw").passes("builtin = false");
    podman.bind(&hostname("other"), "/etc/hostname", "rw").breaks("builtin = false", &[HostPath]);
}

#[test]
fn what_is_bound_from_inside_a_containers_own_images_passes_and_is_verified() {
    let image = format!("/run/containerd/{CRI}/image-volumes/sandbox-1/5e");
    for (case, source, access) in [
        (cri_o(), format!("{ROOTFS}/usr/share/crypto-policies/back-ends/FIPS"), "rw"),
        (Case::pod(), format!("{image}/sub"), "ro"),
    ] {
        let own = case.clone().bind(&source, "/a", access);
        own.passes("");
        assert_eq!(verified(&own.under("")).len(), 1);
        own.on(|host| host.symlinks.extend([(source.clone().into(), "/etc".into())]))
            .breaks("", &[HostPath]);
        case.bind(&source.replace("-1/", "-2/"), "/a", access).breaks("", &[HostPath]);
    }
    Case::pod().bind(&image, "/a", "ro").passes("");
    Case::pod().bind(&image, "/a", "rw").breaks("", &[HostPath]);
}

#[test]
fn a_root_file_system_that_is_no_layer_vouches_for_nothing() {
    for root in ["/", "/etc", "rootfs", "", "a/b/c/etc"] {
        let case = cri_o().set("/root/path", json!(root));
        case.bind("/etc/shadow", "/a", "ro").breaks("", &[HostPath]);
    }
}

#[test]
fn cri_os_artifacts_pass_read_only_and_its_spec_does_not() {
    let blob = "/var/lib/containers/storage/artifacts/blobs/sha256/5e";
    cri_o().bind(blob, "/model/weights", "ro").passes("");
    for (case, source, access) in [
        (cri_o(), blob, "rw"),
        (cri_o(), "/var/lib/containers/storage/artifacts/blobs/sha256", "ro"),
        (Case::pod(), blob, "ro"),
        (cri_o(), &format!("{STORAGE}/container-1/userdata/config.json"), "rw"),
    ] {
        case.bind(source, "/config.json", access).breaks("", &[HostPath]);
    }
}

/// Directories whose spelling gives away that a tenant writes them.
fn volumes_and_roots(root: &str, state: &str) -> Vec<String> {
    vec![
        empty_dir("a"),
        empty_dir("a").replace("uid-1", "uid-2"),
        empty_dir("a").replace("/var/lib", "/data"),
        format!("{POD_DIR}/volumes/kubernetes.io~csi/pv/mount"),
        format!("{POD_DIR}/volume-subpaths/a/app/0"),
        "/var/lib/kubelet/plugins/kubernetes.io/csi/driver/5e/globalmount".into(),
        "/opt/local-path-provisioner/pvc-1_bank_data".into(),
        "/var/snap/microk8s/common/default-storage/bank-data-pvc-1".into(),
        "/dev/shm".into(),
        "/tmp".into(),
        format!("{root}/{CRI}/containers/container-1/volumes/5e"),
        format!("{root}/{CRI}/containers/container-2/volumes/5e"),
        format!("{root}/io.containerd.snapshotter.v1.overlayfs/snapshots/7/fs"),
        format!("{state}/{CRI}/sandboxes/sandbox-1/shm"),
        format!("{state}/{CRI}/image-volumes/sandbox-2/5e"),
        format!("{state}/{TASK}/rootfs"),
        format!("{root}/overlay/layer-2/merged"),
        format!("{root}/overlay/layer-1/diff"),
        format!("{root}/vfs/dir/layer-2"),
        format!("{root}/volumes/named/_data"),
        format!("{state}/overlay-containers/container-1/userdata/mounts/5e"),
        format!("{state}/overlay-containers/container-2/userdata/run/secrets"),
        format!("{state}/overlay-containers/sandbox-1/userdata/shm"),
    ]
}

/// What follows the kubelet's or an engine's directory in a bind that passes, and its destination.
const OWN: &[(&str, &str)] = &[
    ("io.containerd.grpc.v1.cri/sandboxes/sandbox-1/hostname", "/etc/hostname"),
    ("io.containerd.grpc.v1.cri/sandboxes/sandbox-1/hosts", "/etc/hosts"),
    ("io.containerd.grpc.v1.cri/sandboxes/sandbox-1/resolv.conf", "/etc/resolv.conf"),
    ("io.containerd.grpc.v1.cri/sandboxes/sandbox-1/shm", "/dev/shm"),
    ("io.containerd.grpc.v1.cri/containers/container-1/volumes/5e", "/data"),
    ("io.containerd.grpc.v1.cri/image-volumes/sandbox-1/5e", "/data"),
    ("overlay-containers/sandbox-1/userdata/hostname", "/etc/hostname"),
    ("overlay-containers/sandbox-1/userdata/shm", "/dev/shm"),
    ("overlay-containers/sandbox-1/userdata/.containerenv", "/run/.containerenv"),
    ("overlay-containers/container-1/userdata/passwd", "/etc/passwd"),
    ("overlay-containers/container-1/userdata/run/secrets", "/run/secrets"),
    ("overlay-containers/container-1/userdata/mounts/5e", "/data"),
    ("overlay/layer-1/merged/usr", "/data"),
    ("artifacts/blobs/sha256/5e", "/data"),
    ("pods/uid-1/etc-hosts", "/etc/hosts"),
    ("pods/uid-1/containers/app/1f", "/dev/termination-log"),
    ("pods/uid-1/volumes/kubernetes.io~empty-dir/a", "/data"),
    ("pods/uid-1/volumes/kubernetes.io~csi/pv/mount", "/data"),
    ("pods/uid-1/volume-subpaths/a/app/0", "/data"),
    ("pvc-1_shop_data", "/data"),
];

const PREFIXES: &[&str] = &[
    "",
    "var/lib/kubelet/",
    "var/lib/containerd/",
    "run/containerd/",
    "run/containers/storage/",
    "var/lib/containers/storage/",
    "opt/local-path-provisioner/",
];

fn any_lookalike(random: &mut Rng) -> (String, &'static str) {
    let (own, destination) = *random.choice(OWN).unwrap();
    let mut names = Vec::from_iter(own.split('/'));
    let every_name = Vec::from_iter(OWN.iter().flat_map(|(path, _)| path.split('/')));
    for _ in 0..random.usize(..3) {
        names.insert(random.usize(..=names.len()), random.choice(&every_name).unwrap());
    }
    (format!("{}{}", random.choice(PREFIXES).unwrap(), names.join("/")), destination)
}

#[test]
fn no_name_that_is_recognised_passes_below_a_directory_that_a_tenant_writes() {
    let nodes = [
        (Case::pod(), "/var/lib/containerd", "/run/containerd"),
        (cri_o(), "/var/lib/containers/storage", "/run/containers/storage"),
        (with_containerds_bundle("/data", containerd_in("/data")), "/data/root", "/data/state"),
        (with_cri_os_bundle("/data", cri_o_in("/data")), "/data/root", "/data/state"),
    ];
    let policy = policy("");
    for mut random in (0..3000).map(Rng::with_seed) {
        let (case, root, state) = random.choice(&nodes).unwrap();
        let stage = random.choice([Stage::Offline, Stage::Starting, Stage::Running(1)]).unwrap();
        let mut dirs = volumes_and_roots(root, state);
        // Another namespace's grant has opened it, which only the node can tell from an engine's.
        dirs.extend((stage != Stage::Offline).then(|| "/srv/granted".into()));
        let (names, destination) = any_lookalike(&mut random);
        let source = format!("{}/{names}", random.choice(dirs).unwrap());

        let mut case = at(stage, case.clone());
        if random.bool() {
            // So that no bind of the engine's contradicts it.
            case.spec["mounts"].as_array_mut().unwrap().retain(|mount| mount["type"] != "bind");
        }
        let case = case.bind(&source, destination, random.choice(["ro", "rw"]).unwrap());
        let decision = case.with_container(|it| mountwarden_policy::decide(&it, &policy));
        assert_eq!(broken(&decision), [HostPath], "{stage:?}: {source} at {destination}");
    }
}

#[test]
fn away_from_the_node_a_lookalike_anywhere_is_given_away_by_the_engines_other_binds() {
    for (names, destination) in OWN {
        for case in [containerd_in("/data"), cri_o_in("/data")] {
            let source = format!("/srv/granted/{names}");
            let case = at(Stage::Offline, case).bind(&source, destination, "ro");
            assert_contains(&case.reason(""), &[&source]);
        }
    }
}
