//! A container as a Kubernetes manifest describes it, before any engine has made its spec.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::spec::Spec;
use crate::{Bind, HostNamespace};

pub const SELINUX_TYPES: &[&str] =
    &["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

/// The kubelet mounts volumes of these types read-only, whatever the pod asks.
pub const ALWAYS_READ_ONLY: [&str; 5] =
    ["configMap", "downwardAPI", "image", "projected", "secret"];

/// The links that today's distributions share, and where they lead.
pub const SYSTEM_LINKS: [(&str, &str); 3] =
    [("/var/run", "/run"), ("/lib", "/usr/lib"), ("/dev/log", "/run/systemd/journal/dev-log")];

pub fn follow_system_links(path: &Path) -> PathBuf {
    let followed = SYSTEM_LINKS.iter().find_map(|(link, target)| {
        Some(Path::new(target).iter().chain(path.strip_prefix(link).ok()?).collect())
    });
    followed.unwrap_or_else(|| path.to_owned())
}

/// What a node would find, for one container or for the pod's own fields, and what a spec would not
/// tell from the engine's defaults. It has no `Default`, so that no field can be missed.
pub struct Forecast {
    pub spec: Spec,
    pub capabilities: BTreeSet<String>,
    pub privileged: bool,
    pub user_namespace: bool,
    pub host_namespaces: BTreeSet<HostNamespace>,
    pub binds: Vec<Bind>,
    pub pod_dir: PathBuf,
    pub windows: bool,
    pub host_process: bool,
    /// As they are spelled.
    pub added_capabilities: Vec<String>,
    pub drops_all: bool,
    pub host_ports: BTreeSet<i64>,
    pub probe_hosts: BTreeSet<String>,
    pub unmasks_proc: bool,
    pub selinux: SeLinux,
    pub unconfined_apparmor: bool,
    pub unconfined_seccomp: bool,
    pub volume_types: BTreeSet<String>,
    /// It lacks `runAsNonRoot: true`.
    pub may_run_as_root: bool,
}

/// A manifest's `seLinuxOptions`. A part that is empty is left to the engine.
#[derive(Clone, Default)]
pub struct SeLinux {
    pub user: String,
    pub role: String,
    pub kind: String,
}

impl SeLinux {
    /// Each part that a pod may not choose so, with its value.
    pub fn unusual_parts(&self) -> impl Iterator<Item = (&str, &str)> {
        let kind = if SELINUX_TYPES.contains(&self.kind.as_str()) { "" } else { &self.kind };
        let parts = [("user", self.user.as_str()), ("role", &self.role), ("type", kind)];
        parts.into_iter().filter(|(_, value)| !value.is_empty())
    }
}
