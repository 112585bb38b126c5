use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use derive_more::Display;

use super::granted::{is_any_beneath, is_beneath_any, listed_log};
use super::prelude::*;
use crate::engines::is_image_volume;
use crate::evidence::Evidence;
use crate::spec::Mount;
use crate::{Bind, Class, HostPath, annotations, kubelet, shortened};

pub const RULE: Definition = Definition {
    guards: "A bind from the host shows the node's files or another pod's. The pod's own volumes \
             pass, and so does what the engine, a device plugin, a CDI spec or the runtime is on \
             record as adding to this container.",
    instead: "Use an emptyDir or a persistent volume. For one log file, grant make_writable. For \
              /dev/fuse, set the pod annotation mountwarden/fuse and grant fuse = true. For any \
              other device, set mountwarden/devices and grant devices.",
    grant: "host_paths = [{ path = \"/etc/ssl/certs\" }]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Announcements, Manifests, PodFields]),
    check: Check::Grantable(check),
};

const MAX_LIST_CHARS: usize = 1200;

/// File systems that start empty or show only the container's own namespaces.
const SELF_CONTAINED: &[&str] =
    &["proc", "sysfs", "tmpfs", "ramfs", "devpts", "mqueue", "cgroup", "cgroup2", "hugetlbfs"];
const CGROUPS: &str = "/sys/fs/cgroup";

fn check(container: &Container, allowance: &Allowance) -> Finding {
    if allowance.opens_whole_host() {
        return None;
    }
    let (mut asked, mut needs) = (Vec::new(), Allowance::default());
    let (mut advice, evidence) = (BTreeSet::new(), container.evidence());
    let is_own =
        |bind: &Bind| matches!(bind.class, Class::Volume(_) | Class::Provided | Class::InImage);
    let is_granted = |it: &Bind| {
        is_beneath_any(container, allowance.opened(!it.read_only, &container.path_to_grant(it)), it)
    };
    for bind in container.binds.iter().filter(|bind| !is_own(bind) && !is_granted(bind)) {
        let log = listed_log(container, allowance, bind);
        if log == Some(Ok(())) || evidence.is_some_and(|it| it.vouches_for_bind(bind)) {
            continue;
        }
        let path = container.path_to_grant(bind);
        // A setting is the cure for these, so no grant is suggested.
        if let Some(root) = container.unknown_kubelet_root(&path) {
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
    let opens_cgroups = |mount: &Mount| {
        let path = Path::new(CGROUPS);
        changes_hosts_cgroups(container, mount)
            && !is_any_beneath(container, allowance.opened(true, path), &[path.into()])
            && !evidence.is_some_and(|it| it.vouches_for_file_system(mount))
    };
    if container.spec.mounts.iter().any(opens_cgroups) {
        asked.push(format!("{} writable", quoted(CGROUPS)));
        advice.insert(Advice::CgroupNamespace);
        needs.host_paths.insert(HostPath {
            path: CGROUPS.into(),
            write: true,
            make_writable: false,
        });
    }
    (!asked.is_empty()).then(|| {
        let advice: Vec<_> = advice.iter().map(Advice::to_string).collect();
        let (advice, unread) =
            (advice.join(". Also, "), evidence.map(Evidence::unread).unwrap_or_default());
        // The list gives way, since a message that is too long loses its end.
        let asked = shortened(&listed(asked), MAX_LIST_CHARS);
        (format!("it mounts the host's {asked}: {advice}{unread}"), needs)
    })
}

#[derive(Display, PartialEq, Eq, PartialOrd, Ord)]
enum Advice {
    #[display("{}", kubelet::advice_on_root(_0))]
    KubeletRoot(PathBuf),
    #[display("give it a cgroup namespace of its own, or ask for a grant of host_paths")]
    CgroupNamespace,
    #[display("its annotations give no pod's uid, so no volume counts as its own")]
    NoPod,
    #[display(
        "a persistent volume of type hostPath looks like any host path, so ask for a grant of \
         host_paths for its provisioner's directory"
    )]
    Provisioned,
    #[display("use an emptyDir or a persistent volume, or ask for a grant of host_paths")]
    UseVolume,
    #[display(
        "use an emptyDir or a persistent volume that is not of type hostPath, or ask for a grant \
         of host_paths"
    )]
    UseOtherVolume,
}

impl Advice {
    fn for_path(container: &Container, path: &Path) -> Self {
        // A manifest shows a claim as one, and never as a host path.
        let knows_claims = || container.evidence().is_none_or(Evidence::knows_claims);
        if container.pod_dirs.is_empty() && kubelet::is_in_a_pod_dir(path) {
            Self::NoPod
        } else if container.identity.pod().is_none() || knows_claims() {
            Self::UseVolume
        } else if kubelet::looks_provisioned(path) {
            Self::Provisioned
        } else {
            Self::UseOtherVolume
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

fn reaches_host(container: &Container, mount: &Mount) -> bool {
    !mount.is_bind()
        && !SELF_CONTAINED.contains(&mount.kind.as_str())
        && !is_image_volume(container.spec, mount, container.identity.pod().is_some())
        && !container.evidence().is_some_and(|it| it.vouches_for_file_system(mount))
}

/// An engine gives a privileged container such a mount, and a user namespace has no right to them.
fn changes_hosts_cgroups(container: &Container, mount: &Mount) -> bool {
    matches!(&*mount.kind, "cgroup" | "cgroup2")
        && !(mount.is_bind() || mount.is_read_only())
        && !(container.has_new_namespace("cgroup")
            || container.privileged
            || container.user_namespace)
}
