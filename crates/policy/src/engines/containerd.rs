//! containerd, with its CRI plugin.

use std::path::Path;

use super::{Asked, Definition, Fields, Own};

const CRI: &str = "io.containerd.grpc.v1.cri";
const TASKS: &str = "io.containerd.runtime.v2.task";

pub const ENGINE: Definition = Definition {
    keys: Some(Fields {
        namespace: "io.kubernetes.cri.sandbox-namespace",
        pod: "io.kubernetes.cri.sandbox-name",
        uid: "io.kubernetes.cri.sandbox-uid",
        container: "io.kubernetes.cri.container-name",
        image: "io.kubernetes.cri.image-name",
        sandbox_id: "io.kubernetes.cri.sandbox-id",
        kind: "io.kubernetes.cri.container-type",
    }),
    manager: None,
    cgroup_prefix: "cri-containerd-",
    usual_dirs: &[
        "/var/lib/containerd",
        "/run/containerd",
        "/var/lib/rancher/k3s/agent/containerd",
        "/var/lib/rancher/rke2/agent/containerd",
        "/run/k3s/containerd",
        "/var/lib/k0s/containerd",
        "/run/k0s/containerd",
        "/var/snap/microk8s/common/var/lib/containerd",
        "/var/snap/microk8s/common/run/containerd",
    ],
    dir_of_bundle,
    bundle_link: Some("work"),
    dir_of_root: |_| None,
    is_run_by_its_user: false,
    drops_label_in: &[],
    own_bind,
};

/// `DIR`, from `DIR/io.containerd.runtime.v2.task/NAMESPACE/ID`.
fn dir_of_bundle(bundle: &Path) -> Option<&Path> {
    bundle.ancestors().nth(2).filter(|tasks| tasks.ends_with(TASKS))?.parent()
}

fn own_bind(names: &[&str], asked: &Asked) -> Option<Own> {
    match *names {
        [CRI, "sandboxes", id, file] if asked.is_sandbox(id) && asked.is_in_place(file) => {
            Some(if file == "shm" { Own::UsualInState } else { Own::UsualInRoot })
        }
        // An image's `VOLUME`.
        [CRI, "containers", id, "volumes", _] if asked.is_container(id) => Some(Own::Other),
        [CRI, "image-volumes", id, _, ref sub_path @ ..] => (asked.is_sandbox(id)
            && asked.read_only)
            .then_some(if sub_path.is_empty() { Own::Other } else { Own::InImage }),
        _ => None,
    }
}

/// Whether it is the name of a plugin's directory.
pub fn is_store(name: &str) -> bool {
    name.starts_with("io.containerd.")
}
