//! How the kubelet lays out a pod's directory.

use std::path::{Path, PathBuf};

use crate::engines::is_in_a_store;
use crate::spec::Mount;
use crate::{Class, Host, Identity, NodeFacts, Settings, Volume, VolumeKind, components, quoted};

const EMPTY_DIR_PLUGIN: &str = "kubernetes.io~empty-dir";
const CSI_PLUGIN: &str = "kubernetes.io~csi";
const LOCAL_PLUGIN: &str = "kubernetes.io~local-volume";
/// With CSI, those that most subPaths are in.
const USUAL_PLUGINS: [&str; 6] = [
    "kubernetes.io~configmap",
    "kubernetes.io~secret",
    EMPTY_DIR_PLUGIN,
    "kubernetes.io~projected",
    "kubernetes.io~nfs",
    LOCAL_PLUGIN,
];
const SUB_PATHS: &str = "volume-subpaths";

/// Where the kubelet may keep this pod.
pub fn pod_dirs(
    identity: &Identity,
    mounts: &[Mount],
    settings: &Settings,
    host: &dyn Host,
) -> Vec<PathBuf> {
    let uid = identity.pod().filter(|pod| !pod.is_sandbox).and_then(|pod| pod.uid.as_deref());
    let Some(uid) = uid.filter(|uid| !uid.contains('/') && !uid.starts_with('.')) else {
        return Vec::new();
    };
    let mut parents: Vec<_> = settings.kubelet_roots.iter().map(|root| root.join("pods")).collect();
    let is_used =
        |parent: &PathBuf| mounts.iter().any(|mount| mount.source.starts_with(parent.join(uid)));
    if let Some(used) = parents.iter().position(is_used) {
        parents = vec![parents.swap_remove(used)];
    }
    parents.iter().map(|parent| host.resolve(parent).join(uid)).collect()
}

/// The class of a bind's source: a host path, unless the kubelet made it for the pod.
pub fn class(source: &Path, pod_dirs: &[PathBuf], host: &dyn NodeFacts) -> Class {
    let in_pod = pod_dirs.iter().find_map(|dir| Some((dir, source.strip_prefix(dir).ok()?)));
    let Some((pod_dir, rest)) = in_pod else { return Class::HostPath };
    match components(rest)[..] {
        ["etc-hosts"] | ["containers", _, _] => Class::Provided,
        [SUB_PATHS, name, _, _] => sub_path(pod_dir, name, source, host),
        // Anything deeper is a hostPath into a directory that the tenant writes.
        _ => volume_holding(pod_dir, source)
            .filter(|volume| volume.root == source)
            .map_or(Class::HostPath, Class::Volume),
    }
}

fn sub_path(pod_dir: &Path, name: &str, source: &Path, host: &dyn NodeFacts) -> Class {
    let unplaced = |kind, root| Class::Volume(Volume { kind, root, sub_path: None });
    let root_of = |plugin| pod_dir.join("volumes").join(plugin).join(name);
    let csi_root = root_of(CSI_PLUGIN).join("mount");
    let likely = Vec::from_iter(USUAL_PLUGINS.map(root_of).into_iter().chain([csi_root.clone()]));
    let Some(mut origins) = host.mounted_from(source, &likely) else {
        return unplaced(VolumeKind::Other, source.to_owned());
    };
    origins.retain(|origin| InPodDir::of(origin).is_none_or(|place| place.entry != SUB_PATHS));
    if let Some(volume) = origins.iter().find_map(|origin| volume_holding(pod_dir, origin)) {
        return Class::Volume(volume);
    }
    // A CSI driver that has mounted again leaves the subPath on its old, dead mount.
    match origins.is_empty() {
        true if host.stacked_at(&csi_root) > 0 => unplaced(VolumeKind::Csi, csi_root),
        true => Class::HostSubPath(vec![source.to_owned()]),
        false => Class::HostSubPath(origins),
    }
}

fn volume_holding(pod_dir: &Path, path: &Path) -> Option<Volume> {
    let rest = path.strip_prefix(pod_dir).ok()?;
    let (kind, depth) = match components(rest)[..] {
        ["volumes", CSI_PLUGIN, _, "mount", ..] => (VolumeKind::Csi, 4),
        ["volumes", CSI_PLUGIN, ..] => return None,
        ["volumes", EMPTY_DIR_PLUGIN, _, ..] => (VolumeKind::EmptyDir, 3),
        ["volumes", _, _, ..] => (VolumeKind::Other, 3),
        _ => return None,
    };
    let root = pod_dir.join(rest.iter().take(depth).collect::<PathBuf>());
    Some(Volume { kind, root, sub_path: Some(rest.iter().skip(depth).collect()) })
}

/// A path that is spelled as if in some pod's directory, under any root. It proves nothing.
struct InPodDir<'a> {
    root: PathBuf,
    uid: &'a str,
    entry: &'a str,
}

impl<'a> InPodDir<'a> {
    /// The first such place on the way: any later one is a tenant's copy.
    fn of(path: &'a Path) -> Option<Self> {
        let names = components(path);
        let (depth, uid, entry) =
            names.windows(3).enumerate().find_map(|(depth, window)| match *window {
                ["pods", uid, entry @ ("etc-hosts" | "containers" | "volumes" | SUB_PATHS)] => {
                    Some((depth, uid, entry))
                }
                _ => None,
            })?;
        let root: PathBuf = path.iter().take(depth).collect();
        (!looks_provisioned(&root) && !is_in_a_store(&root)).then_some(Self { root, uid, entry })
    }
}

pub fn is_in_a_pod_dir(path: &Path) -> bool {
    InPodDir::of(path).is_some()
}

/// Whether it is spelled as if in a volume of any pod's, or in one that a driver has staged.
pub fn is_in_a_volume(path: &Path) -> bool {
    is_in_a_pod_dir(path)
        || looks_provisioned(path)
        || components(path).iter().any(|name| name.starts_with("kubernetes.io"))
}

/// Whether it is in a directory that a provisioner has named after a PersistentVolume, `pvc-UID`.
pub fn looks_provisioned(path: &Path) -> bool {
    let is_volume_name = |name: &&str| name.starts_with("pvc-") || name.contains("-pvc-");
    let names = components(path);
    names.iter().take_while(|name| **name != "pods").any(is_volume_name)
}

/// The kubelet's root under which `path` would be in the directory of the pod with this uid.
pub(crate) fn root_for(path: &Path, uid: &str) -> Option<PathBuf> {
    InPodDir::of(path).filter(|it| it.uid == uid).map(|it| it.root)
}

pub fn advice_on_root(root: &Path) -> String {
    format!("if the kubelet's root is {}, set kubelet_root to that in node.toml", quoted(root))
}
