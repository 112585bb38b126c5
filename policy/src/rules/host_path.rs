use std::path::Path;

use super::definition::{Definition, FUSE_HINT, Finding, Guide, Privileged, Reach};
use crate::Container;
use crate::binds::{Bind, Class};
use crate::host_log::listed_log;
use crate::model::{Allowance, HostPath, Profile};
use crate::pattern::{beneath, clean, for_namespace};
use crate::spec::Mount;
use crate::text::{listed, quoted};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "A bind from the host shows the node's files or another pod's. The pod's own \
                 volumes, what the engine made for it, and what a root-owned CDI spec declares all \
                 pass.",
        instead: "Use an emptyDir or a persistent volume. For one log file, grant make_writable. \
                  For /dev/fuse, set the pod annotation mountwarden/fuse and grant fuse = true.",
        grant: "host_paths = [{ path = \"/etc/ssl/certs\" }]",
    },
    reach: Reach {
        loosest_profile: Profile::Privileged,
        privileged: Privileged::StillApplies,
        sandbox: false,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

/// File systems that start empty or show only the container's own namespaces.
const SELF_CONTAINED: &[&str] =
    &["proc", "sysfs", "tmpfs", "ramfs", "devpts", "mqueue", "cgroup", "cgroup2", "hugetlbfs"];

fn check(container: &Container, allowance: &Allowance) -> Finding {
    if allowance.opens_whole_host() {
        return None;
    }
    let (mut asked, mut needs) = (Vec::new(), Allowance::default());
    for bind in container.binds.iter().filter(|bind| !is_allowed(container, allowance, bind)) {
        let path = bind.host_path();
        asked.push(match listed_log(container, allowance, bind) {
            Some(Ok(())) => continue,
            Some(Err(unfit)) => unfit,
            None => {
                let access = if bind.read_only { "read-only" } else { "writable" };
                let is_fuse = path == Path::new("/dev/fuse");
                let hint = if is_fuse { format!(" ({FUSE_HINT})") } else { String::new() };
                format!("{} {access}{hint}", quoted(&path))
            }
        });
        let path = path.to_string_lossy().into_owned();
        needs.host_paths.insert(HostPath { path, write: !bind.read_only });
    }
    for mount in container.spec.mounts.iter().filter(|mount| reaches_host(container, mount)) {
        asked.push(format!(
            "a {} file system at {}",
            quoted(&mount.kind),
            quoted(&mount.destination)
        ));
        needs.host_paths.insert(HostPath { path: "/".into(), write: true });
    }
    (!asked.is_empty()).then(|| {
        let message = format!(
            "it mounts the host's {}: use an emptyDir or a persistent volume, or ask for a grant \
             of host_paths",
            listed(asked)
        );
        (message, needs)
    })
}

fn is_allowed(container: &Container, allowance: &Allowance, bind: &Bind) -> bool {
    let paths = match &bind.class {
        Class::Volume(_) | Class::Provided => return true,
        Class::HostPath => std::slice::from_ref(&bind.source),
        Class::HostSubPath(paths) => paths,
    };
    let covers = |pattern: &Path| paths.iter().any(|path| beneath(pattern, path).is_some());
    let granted = || {
        let wide_enough = allowance.host_paths.iter().filter(|open| open.write || bind.read_only);
        wide_enough.filter_map(|open| for_namespace(&open.path, container.identity.namespace()))
    };
    granted().any(|pattern| covers(&pattern))
        || granted().any(|pattern| covers(&clean(container.host.follow_system_links(&pattern))))
        || container.host.cdi_declares_bind(&bind.requested, &bind.destination, !bind.read_only)
}

fn reaches_host(container: &Container, mount: &Mount) -> bool {
    // A pod cannot ask for an overlay. One with no upper layer is CRI-O's image volume.
    let is_image_volume = mount.kind == "overlay"
        && container.identity.pod().is_some()
        && container.annotation("io.container.manager") == Some("cri-o")
        && !mount.options.iter().any(|option| option.starts_with("upperdir="));
    !mount.is_bind() && !SELF_CONTAINED.contains(&mount.kind.as_str()) && !is_image_volume
}
