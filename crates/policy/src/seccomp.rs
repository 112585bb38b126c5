//! A spec's seccomp profile.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::exact_keys::with_exact_keys;

/// Marks the profile that the shim makes for a container with FUSE that had none.
pub const FUSE_PROFILE_COMMENT: &str = "mountwarden: FUSE";
/// That profile as earlier releases wrote it. Their containers outlive an upgrade.
const OLD_FUSE_PROFILE: [&str; 6] =
    ["mount", "umount2", "fsopen", "fsconfig", "fsmount", "move_mount"];

#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct Seccomp {
    pub default_action: String,
    pub default_errno_ret: Option<u32>,
    /// Long in most profiles, and read for few containers.
    pub syscalls: Option<Box<RawValue>>,
}

with_exact_keys!(Seccomp);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Syscalls {
    names: Vec<String>,
    action: String,
    errno_ret: Option<u32>,
    args: Option<Vec<serde::de::IgnoredAny>>,
    comment: String,
}

/// What a profile does with a system call, from the strictest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SeccompAnswer {
    /// `EPERM`.
    NotPermitted,
    OtherRefusal,
    Allowed,
    /// Another process decides.
    Delegated,
}

impl SeccompAnswer {
    fn of(action: &str, errno: Option<u32>) -> Self {
        match (action, errno) {
            ("SCMP_ACT_ERRNO", None | Some(1)) => Self::NotPermitted,
            ("" | "SCMP_ACT_ALLOW" | "SCMP_ACT_LOG", _) => Self::Allowed,
            ("SCMP_ACT_NOTIFY" | "SCMP_ACT_TRACE", _) => Self::Delegated,
            _ => Self::OtherRefusal,
        }
    }
}

impl Seccomp {
    fn rules(&self) -> Vec<Syscalls> {
        self.syscalls
            .as_ref()
            .and_then(|it| serde_json::from_str(it.get()).ok())
            .unwrap_or_default()
    }

    fn is_for_fuse(&self) -> bool {
        self.default_action == "SCMP_ACT_ALLOW"
            && matches!(&*self.rules(), [only] if only.comment == FUSE_PROFILE_COMMENT || only.names == OLD_FUSE_PROFILE)
    }

    pub(crate) fn confines(&self) -> bool {
        !self.default_action.is_empty() && !self.is_for_fuse()
    }

    pub(crate) fn answer_to(&self, call: &str) -> SeccompAnswer {
        let mut rules = self.rules();
        rules.retain(|rule| rule.names.iter().any(|name| name == call));
        let default = SeccompAnswer::of(&self.default_action, self.default_errno_ret);
        let is_covered = rules.iter().any(|rule| rule.args.as_ref().is_none_or(Vec::is_empty));
        let answers = rules.iter().map(|rule| SeccompAnswer::of(&rule.action, rule.errno_ret));
        answers.chain((!is_covered).then_some(default)).max().unwrap_or(default)
    }
}
