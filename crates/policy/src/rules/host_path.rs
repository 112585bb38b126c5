use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::definition::{Definition, FUSE_HINT, Finding, Guide, Privileged, Reach};
use crate::binds::{Bind, Class};
use crate::engines::is_image_volume;
use crate::host_log::listed_log;
use crate::model::{Allowance, HostPath, Profile};
use crate::pattern::{beneath, clean, for_namespace};
use crate::spec::Mount;
use crate::text::{listed, quoted, shortened};
use crate::{Container, annotations, evidence, kubelet};

pub const RULE: Definition = Definition {
    guide: Guide {
        guards: "A bind from the host shows the node's files or another pod's. The pod's own \
                 volumes pass, and so does what the engine, a device plugin, a CDI spec or the \
                 runtime is on record as adding to this container.",
        instead: "Use an emptyDir or a persistent volume. For one log file, grant make_writable. \
                  For /dev/fuse, set the pod annotation mountwarden/fuse and grant fuse = true.",
        grant: "host_paths = [{ path = \"/etc/ssl/certs\" }]",
    },
    reach: Reach {
        loosest_profile: Profile::Privileged,
        privileged: Privileged::StillApplies,
        manifest_only: false,
        announced: true,
        sandbox: false,
        pod_fields: true,
        exec: None,
        waivable: false,
    },
    check,
    warn: None,
};

const MAX_LIST_CHARS: usize = 1200;

/// File systems that start empty or show only the container's own namespaces.
const SELF_CONTAINED: &[&str] =
    &["proc", "sysfs", "tmpfs", "ramfs", "devpts", "mqueue", "cgroup", "cgroup2", "hugetlbfs"];

fn check(container: &Container, allowance: &Allowance) -> Finding {
    if allowance.opens_whole_host() {
        return None;
    }
    let (mut asked, mut needs) = (Vec::new(), Allowance::default());
    let mut advice = BTreeSet::new();
    for bind in container.binds.iter().filter(|bind| !is_own_or_granted(container, allowance, bind))
    {
        let log = listed_log(container, allowance, bind);
        if log == Some(Ok(())) || evidence::vouches_for_bind(container, bind) {
            continue;
        }
        // A manifest's own spelling fits every node, wherever its links lead there.
        let path = container.manifest.map_or_else(|| bind.host_path(), |_| bind.requested.clone());
        // A setting is the cure for these, so no grant is suggested.
        if let Some(root) = kubelet::unknown_root(container, &path) {
            advice.insert(Advice::KubeletRoot(root));
            asked.push(quoted(&path));
            continue;
        }
        asked.push(log.and_then(Result::err).unwrap_or_else(|| describe(container, bind, &path)));
        advice.insert(Advice::for_path(container, &path));
        let path = path.to_string_lossy().into_owned();
        needs.host_paths.insert(HostPath { path, write: !bind.read_only, make_writable: false });
    }
    for mount in container.spec.mounts.iter().filter(|mount| reaches_host(container, mount)) {
        let (kind, destination) = (quoted(&mount.kind), quoted(&mount.destination));
        asked.push(format!("a {kind} file system at {destination}"));
        advice.insert(Advice::UseVolume);
        needs.host_paths.insert(HostPath { path: "/".into(), write: true, make_writable: false });
    }
    (!asked.is_empty()).then(|| {
        let advice: Vec<_> = advice.iter().map(Advice::text).collect();
        let (advice, unread) = (advice.join(". Also, "), evidence::unread(container));
        // The list gives way, since a message that is too long loses its end.
        let asked = shortened(&listed(asked), MAX_LIST_CHARS);
        (format!("it mounts the host's {asked}: {advice}{unread}"), needs)
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Advice {
    KubeletRoot(PathBuf),
    NoPod,
    Provisioned,
    UseVolume,
    UseOtherVolume,
}

impl Advice {
    fn for_path(container: &Container, path: &Path) -> Self {
        if container.pod_dirs.is_empty() && kubelet::is_in_a_pod_dir(path) {
            Self::NoPod
        } else if container.identity.pod().is_none() || evidence::knows_claims(container) {
            Self::UseVolume
        } else if kubelet::looks_provisioned(path) {
            Self::Provisioned
        } else {
            Self::UseOtherVolume
        }
    }

    fn text(&self) -> String {
        match self {
            Self::KubeletRoot(root) => kubelet::advice_on_root(root),
            Self::NoPod => {
                "its annotations give no pod's uid, so no volume counts as its own".into()
            }
            Self::Provisioned => {
                "a persistent volume of type hostPath looks like any host path, so \
                                  ask for a grant of host_paths for its provisioner's directory"
                    .into()
            }
            Self::UseVolume => {
                "use an emptyDir or a persistent volume, or ask for a grant of host_paths".into()
            }
            Self::UseOtherVolume => "use an emptyDir or a persistent volume that is not of type \
                                     hostPath, or ask for a grant of host_paths"
                .into(),
        }
    }
}

fn describe(container: &Container, bind: &Bind, path: &Path) -> String {
    let access = if bind.read_only { "read-only" } else { "writable" };
    let hint = match path == Path::new("/dev/fuse") {
        true if annotations::asks_for_fuse(container) => {
            " (with mountwarden/fuse, FUSE needs no such volume)".into()
        }
        true => format!(" ({FUSE_HINT})"),
        false => String::new(),
    };
    format!("{} {access}{hint}", quoted(path))
}

fn is_own_or_granted(container: &Container, allowance: &Allowance, bind: &Bind) -> bool {
    let wide_enough = allowance.host_paths.iter().filter(|open| open.write || bind.read_only);
    matches!(bind.class, Class::Volume(_) | Class::Provided | Class::InImage)
        || is_beneath_any(container, wide_enough, bind)
}

/// Whether `bind` is of the host's files, at or beneath one of these paths.
pub(crate) fn is_beneath_any<'a>(
    container: &Container,
    granted: impl Iterator<Item = &'a HostPath> + Clone,
    bind: &Bind,
) -> bool {
    let paths = bind.host_names();
    if paths.is_empty() {
        return false;
    }
    let covers = |pattern: &Path| paths.iter().any(|path| beneath(pattern, path).is_some());
    let mut patterns =
        granted.filter_map(|open| for_namespace(&open.path, container.identity.namespace()));
    patterns.clone().any(|pattern| covers(&pattern))
        || patterns.any(|pattern| covers(&clean(container.host.follow_system_links(&pattern))))
}

fn reaches_host(container: &Container, mount: &Mount) -> bool {
    !mount.is_bind()
        && !SELF_CONTAINED.contains(&mount.kind.as_str())
        && !is_image_volume(container, mount)
        && !evidence::vouches_for_file_system(container, mount)
}
