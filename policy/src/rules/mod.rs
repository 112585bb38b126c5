//! One rule a file, each with a [`Definition`] named `RULE`, and one line for it in the list below.

mod definition;

use std::fmt;

pub use definition::Guide;
use definition::{Definition, Finding, Reach};
use serde::Serialize;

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
    capabilities: Capabilities = "capabilities",
    host_namespaces: HostNamespaces = "host-namespaces",
    host_path: HostPath = "host-path",
    devices: Devices = "devices",
    unmasked_proc: UnmaskedProc = "unmasked-proc",
    sysctls: Sysctls = "sysctls",
    security_module: SecurityModule = "security-module",
    restore: Restore = "restore",
    propagation: Propagation = "propagation",
    mount_leak: MountLeak = "mount-leak",
    fuse: Fuse = "fuse",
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

    pub fn for_sandboxes() -> Vec<Self> {
        Self::all_where(|reach| reach.sandbox)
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
        Some(Warning { rule: Some(self), message: self.definition().warn?(container)? })
    }

    fn waived(self, message: impl Into<String>) -> Finding {
        Some((message.into(), Allowance { waive: [self].into(), ..Allowance::default() }))
    }
}
