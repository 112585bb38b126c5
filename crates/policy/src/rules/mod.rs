//! One rule a file, each with a [`Definition`] named `RULE`.

mod definition;
mod granted;
mod prelude;

mod added_capabilities;
mod capabilities;
mod devices;
mod fuse;
mod host_namespaces;
mod host_path;
mod host_ports;
mod host_process;
mod mount_leak;
mod own_paths;
mod privilege_escalation;
mod privileged;
mod probe_host;
mod propagation;
mod restore;
mod run_as_root;
mod seccomp;
mod security_module;
mod sysctls;
mod unconfined_seccomp;
mod unmasked_proc;
mod volume_types;

use definition::Check;
pub use definition::{Definition, Exemption, Scope};
use derive_more::Display;
pub(crate) use devices::may_open;
pub(crate) use granted::{is_beneath_any, listed_log};
pub(crate) use mount_leak::leak_warning;
pub(crate) use own_paths::may_own;
use serde::Serialize;
pub(crate) use sysctls::may_set;
pub use sysctls::{SAFE_SYSCTLS, why_no_pod_sets};
pub use volume_types::RESTRICTED_VOLUME_TYPES;

use crate::spec::Process;
use crate::{Allowance, Basis, Container, Keyword, Rule, shortened};

#[derive(Clone, Debug, Display, PartialEq, Serialize)]
#[display("[{rule}] {message}")]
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

const MAX_MESSAGE_CHARS: usize = 2000;

impl Rule {
    pub fn definition(self) -> &'static Definition {
        match self {
            Self::Privileged => &privileged::RULE,
            Self::HostProcess => &host_process::RULE,
            Self::Capabilities => &capabilities::RULE,
            Self::AddedCapabilities => &added_capabilities::RULE,
            Self::HostNamespaces => &host_namespaces::RULE,
            Self::HostPorts => &host_ports::RULE,
            Self::ProbeHost => &probe_host::RULE,
            Self::HostPath => &host_path::RULE,
            Self::Devices => &devices::RULE,
            Self::UnmaskedProc => &unmasked_proc::RULE,
            Self::Sysctls => &sysctls::RULE,
            Self::SecurityModule => &security_module::RULE,
            Self::UnconfinedSeccomp => &unconfined_seccomp::RULE,
            Self::Restore => &restore::RULE,
            Self::Propagation => &propagation::RULE,
            Self::MountLeak => &mount_leak::RULE,
            Self::Fuse => &fuse::RULE,
            Self::OwnPaths => &own_paths::RULE,
            Self::VolumeTypes => &volume_types::RULE,
            Self::RunAsRoot => &run_as_root::RULE,
            Self::PrivilegeEscalation => &privilege_escalation::RULE,
            Self::Seccomp => &seccomp::RULE,
        }
    }

    fn all_where(has: impl Fn(&Definition) -> bool) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|rule| has(rule.definition())).collect()
    }

    pub fn in_scope(scope: Scope) -> Vec<Self> {
        Self::all_where(|it| it.reach.scopes.contains(&scope))
    }

    pub fn for_container(container: &Container) -> Vec<Self> {
        Self::in_scope(match (&container.basis, container.identity.is_sandbox()) {
            (Basis::Manifest(_), true) => Scope::PodFields,
            (Basis::Manifest(_), false) => Scope::Manifests,
            (_, true) => Scope::Sandboxes,
            (Basis::Announcement(_), false) => Scope::Announcements,
            (Basis::Spec(_), false) => Scope::Specs,
        })
    }

    /// The rules that `exec` could break, and its container's own process did not already.
    pub fn for_exec(own: &Process, exec: &Process) -> Vec<Self> {
        Self::all_where(|it| it.reach.exec.is_some_and(|adds| adds(own, exec)))
    }

    pub fn waivable() -> Vec<Self> {
        Self::all_where(|it| matches!(it.check, Check::Waivable(_)))
    }

    pub(crate) fn check(self, container: &Container, allowance: &Allowance) -> Option<Violation> {
        let Definition { reach, check, .. } = self.definition();
        let is_exempt = container.privileged && reach.exemption == Some(Exemption::Privileged);
        if is_exempt || allowance.lifts(self) {
            return None;
        }
        let waiver = || Allowance { waive: [self].into(), ..Allowance::default() };
        let (message, needs) = match check {
            Check::Grantable(check) => check(container, allowance)?,
            Check::Waivable(check) => (check(container, allowance)?, waiver()),
        };
        Some(Violation { rule: self, message: shortened(&message, MAX_MESSAGE_CHARS), needs })
    }
}
