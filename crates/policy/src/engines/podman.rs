//! podman. It sets some of CRI-O's annotations, but none that names a pod.

use super::{Definition, storage};
use crate::HostNamespace::{Ipc, Pid};

pub const ENGINE: Definition = Definition {
    keys: None,
    manager: Some("libpod"),
    cgroup_prefix: "libpod-",
    usual_dirs: storage::USUAL_DIRS,
    dir_of_bundle: storage::dir_of_bundle,
    bundle_link: None,
    dir_of_root: storage::dir_of_root,
    // `--runroot` stands on the same command line as `--volume`, and no record shows it.
    is_run_by_its_user: true,
    drops_label_in: &[Pid, Ipc],
    own_bind: storage::own_bind,
};
