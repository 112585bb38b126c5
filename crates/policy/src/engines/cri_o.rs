//! CRI-O.

use super::{Asked, Definition, Engine, Fields, Own, storage};
use crate::HostNamespace::{Ipc, Network, Pid};
use crate::components;
use crate::spec::{Mount, Spec};

pub const ENGINE: Definition = Definition {
    keys: Some(Fields {
        namespace: "io.kubernetes.pod.namespace",
        pod: "io.kubernetes.pod.name",
        uid: "io.kubernetes.pod.uid",
        container: "io.kubernetes.container.name",
        image: "io.kubernetes.cri-o.ImageName",
        sandbox_id: "io.kubernetes.cri-o.SandboxID",
        kind: "io.kubernetes.cri-o.ContainerType",
    }),
    manager: Some("cri-o"),
    cgroup_prefix: "crio-",
    usual_dirs: storage::USUAL_DIRS,
    dir_of_bundle: storage::dir_of_bundle,
    bundle_link: None,
    dir_of_root: storage::dir_of_root,
    is_run_by_its_user: false,
    drops_label_in: &[Network, Pid, Ipc],
    own_bind,
};

fn own_bind(names: &[&str], asked: &Asked) -> Option<Own> {
    let of_this_spec = || {
        // containerd's root path is relative, so none of its pods gets past this.
        let root = asked.spec.root.path.strip_prefix(storage::dir_of_root(asked.spec)?).ok()?;
        match names {
            ["artifacts", "blobs", _algorithm, _digest] => asked.read_only.then_some(Own::Other),
            // On a FIPS node, it binds the image's own crypto policy over the default one.
            _ => names.starts_with(&components(root)).then_some(Own::InImage),
        }
    };
    storage::own_bind(names, asked).or_else(of_this_spec)
}

/// Whether it is an image volume: an overlay with no upper layer. No pod can ask for an overlay.
pub fn is_image_volume(spec: &Spec, mount: &Mount, is_in_a_pod: bool) -> bool {
    mount.kind == "overlay"
        && is_in_a_pod
        && Engine::CriO.is_named_by(spec)
        && !mount.options.iter().any(|option| option.starts_with("upperdir="))
}
