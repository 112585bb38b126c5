//! One rule a file, each with a [`Definition`] named `RULE`, and one line for it in the list below.

mod definition;

use std::fmt;

pub use definition::Guide;
use definition::{Definition, Finding, Reach};
pub(crate) use host_path::is_beneath_any;
pub use security_module::SELINUX_TYPES;
use serde::Serialize;
pub use sysctls::SAFE_SYSCTLS;
pub use volume_types::RESTRICTED_VOLUME_TYPES;

use crate::model::Allowance;
use crate::spec::Process;
use crate::text::shortened;
use crate::{Container, Keyword};

macro_rules! rules {
    ($($file:ident: $variant:ident = $name:literal,)+) => {
        $(mod $file;)+

        keywords! { Rule { $($variant = $name),+ } }

        impl Rule {
            fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &$file::RULE),+
                }
            }
        }
    };
}

// A refusal lists its rules in this order.
rules! {
    privileged: Privileged = "privileged",
    host_process: HostProcess = "host-process",
    capabilities: Capabilities = "capabilities",
    added_capabilities: AddedCapabilities = "added-capabilities",
    host_namespaces: HostNamespaces = "host-namespaces",
    host_ports: HostPorts = "host-ports",
    probe_host: ProbeHost = "probe-host",
    host_path: HostPath = "host-path",
    devices: Devices = "devices",
    unmasked_proc: UnmaskedProc = "unmasked-proc",
    sysctls: Sysctls = "sysctls",
    security_module: SecurityModule = "security-module",
    unconfined_seccomp: UnconfinedSeccomp = "unconfined-seccomp",
    restore: Restore = "restore",
    propagation: Propagation = "propagation",
    mount_leak: MountLeak = "mount-leak",
    fuse: Fuse = "fuse",
    volume_types: VolumeTypes = "volume-types",
    run_as_root: RunAsRoot = "run-as-root",
    privilege_escalation: PrivilegeEscalation = "privilege-escalation",
    seccomp: Seccomp = "seccomp",
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub message: String,
    #[serde(skip)]
    pub needs: Allowance,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub rule: Option<Rule>,
    pub message: String,
    /// The pod annotation that does nothing for this container. It may serve another.
    #[serde(skip)]
    pub idle_annotation: Option<String>,
}

impl From<String> for Warning {
    fn from(message: String) -> Self {
        Self { rule: None, message, idle_annotation: None }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "[{}] {}", self.rule, self.message)
    }
}

const MAX_MESSAGE_CHARS: usize = 2000;

impl Rule {
    fn all_where(has: impl Fn(&Reach) -> bool) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|rule| has(&rule.definition().reach)).collect()
    }

    pub fn on_a_node() -> Vec<Self> {
        Self::all_where(|reach| !reach.manifest_only)
    }

    pub fn for_container(container: &Container) -> Vec<Self> {
        Self::all_where(|reach| reach.includes(container))
    }

    /// The rules that `exec` could break, and its container's own process did not already.
    pub fn for_exec(own: &Process, exec: &Process) -> Vec<Self> {
        Self::all_where(|reach| reach.exec.is_some_and(|adds| adds(own, exec)))
    }

    pub fn waivable() -> Vec<Self> {
        Self::all_where(|reach| reach.waivable)
    }

    pub fn guide(self) -> &'static Guide {
        &self.definition().guide
    }

    pub(crate) fn check(self, container: &Container, allowance: &Allowance) -> Option<Violation> {
        let Definition { reach, check, .. } = self.definition();
        if allowance.waive.contains(&self) || !reach.covers(container, allowance) {
            return None;
        }
        let (message, needs) = check(container, allowance)?;
        Some(Violation { rule: self, message: shortened(&message, MAX_MESSAGE_CHARS), needs })
    }

    pub(crate) fn warn(self, container: &Container) -> Option<Warning> {
        Some(Warning { rule: Some(self), ..self.definition().warn?(container)?.into() })
    }

    fn waived(self, message: impl Into<String>) -> Finding {
        Some((message.into(), Allowance { waive: [self].into(), ..Allowance::default() }))
    }
}
