//! What `mountwarden/sysctls` asks for, and whose each sysctl is.

use serde::Serialize;

use crate::annotations::{self, SYSCTLS};
use crate::{Container, HostNamespace, dotted};

/// The node's limits that can be granted. Each is a plain maximum, and runs or redirects nothing.
pub const NODE_LIMITS: &[&str] = &[
    "fs.aio-max-nr",
    "fs.file-max",
    "fs.inotify.max_queued_events",
    "fs.inotify.max_user_instances",
    "fs.inotify.max_user_watches",
    "net.core.rmem_max",
    "net.core.wmem_max",
    "vm.max_map_count",
];

/// How the names in each namespace begin.
pub const NAMESPACED: [(HostNamespace, &[&str]); 2] = [
    (HostNamespace::Network, &["net."]),
    (HostNamespace::Ipc, &["fs.mqueue.", "kernel.msg", "kernel.sem", "kernel.shm"]),
];

/// So many digits fit every integer type on the way, CEL's too.
pub const MAX_DIGITS: usize = 18;

/// The namespace that holds a sysctl. `None` if it is the whole node's.
pub fn namespace_of(name: &str) -> Option<HostNamespace> {
    let holds = |(_, starts): &(_, &[&str])| starts.iter().any(|start| name.starts_with(start));
    NAMESPACED
        .into_iter()
        .find(holds)
        .map(|(kind, _)| kind)
        .filter(|_| !NODE_LIMITS.contains(&name))
}

/// Whether a kubelet or a runtime would fail a pod that has it in `securityContext.sysctls`.
pub fn is_beyond_pods(name: &str) -> bool {
    namespace_of(name).is_none() && !name.starts_with("user.") && name != "kernel.domainname"
}

/// One entry of the annotation.
#[derive(Clone, Debug, Serialize)]
pub struct Setting {
    /// With dots.
    pub name: String,
    pub value: String,
}

impl Setting {
    /// Reads `NAME=VALUE`. No name that it takes can lead out of `/proc/sys`.
    pub fn parse(entry: &str) -> Option<Self> {
        let (name, value) = entry.split_once('=')?;
        let (name, value) = (dotted(name.trim()), value.trim());
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_name = name.split('.').all(|part| !part.is_empty() && part.bytes().all(is_in_name));
        let is_value = match NODE_LIMITS.contains(&&*name) {
            true => value.len() <= MAX_DIGITS && value.bytes().all(|byte| byte.is_ascii_digit()),
            false => value.bytes().all(|byte| matches!(byte, b' '..=b'~')),
        };
        (is_name && is_value && !value.is_empty()).then(|| Self { name, value: value.into() })
    }

    /// Its value, if it is one of [`NODE_LIMITS`].
    pub fn limit(&self) -> Option<u64> {
        self.value.parse().ok().filter(|_| NODE_LIMITS.contains(&&*self.name))
    }

    /// Why no grant could give it to this container.
    pub(crate) fn obstacle(&self, container: &Container) -> Option<String> {
        let name = crate::quoted(&self.name);
        match namespace_of(&self.name) {
            None if self.limit().is_some() => None,
            None => {
                Some(format!("{name} is the node's, and none of the limits that a pod can raise"))
            }
            Some(kind) => (container.host_namespaces.contains(&kind)).then(|| {
                format!("{name} is in the {kind} namespace, which it shares with the host")
            }),
        }
    }
}

pub(crate) fn asked(container: &Container) -> impl Iterator<Item = Setting> {
    annotations::entries(container, SYSCTLS).filter_map(Setting::parse)
}
