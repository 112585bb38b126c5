//! libfuse runs `fusermount` only after `mount` has failed with `EPERM`. AppArmor answers with
//! `EACCES`, but seccomp answers first.

use std::time::Duration;

use anyhow::{Result, bail};
use mountwarden_linux::deadline;
use mountwarden_policy::plan::Step;
use mountwarden_policy::spec::{FUSE_PROFILE_COMMENT, SeccompAnswer};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde_json::{Value, json};

use crate::admission::Judged;

/// What keeps a container's libfuse from turning to `fusermount`.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// Every `mount` fails, but not with `EPERM`. So changing the error takes nothing away.
    WrongError,
    /// AppArmor refuses FUSE, and allows other mounts, which seccomp cannot tell from it.
    AppArmorRule,
    /// The kernel lets it try by itself, with a device that is only a stand-in.
    MayMount,
}

impl Obstacle {
    pub fn of(judged: &Judged) -> Option<Self> {
        let container = judged.container;
        judged.decision.plan.steps.iter().find(|step| matches!(step, Step::Fuse))?;
        let process = &container.process;
        let is_refused = |kind| {
            process.has_apparmor_profile() && apparmor_refuses(&process.apparmor_profile, kind)
        };
        let may_mount = process.user.uid == 0 && container.capabilities.contains("SYS_ADMIN");
        match container.spec.answer_to("mount") {
            SeccompAnswer::NotPermitted | SeccompAnswer::Delegated => None,
            SeccompAnswer::OtherRefusal => Some(Self::WrongError),
            SeccompAnswer::Allowed if !is_refused("fuse") => may_mount.then_some(Self::MayMount),
            SeccompAnswer::Allowed if is_refused("tmpfs") => Some(Self::WrongError),
            SeccompAnswer::Allowed => Some(Self::AppArmorRule),
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::WrongError => {
                "a daemon built on libfuse will fail to mount, as with \"Permission denied\", \
                 because its seccomp profile does not answer mount with EPERM. Under containerd, \
                 set seccompProfile to RuntimeDefault. Under CRI-O or podman, start it through the \
                 shim, or with the profile in \"AppArmor and seccomp\" in docs/fuse.md"
            }
            Self::AppArmorRule => {
                "a daemon built on libfuse will get \"Permission denied\": add the rule \
                 \"mount fstype=fuse*,\" to its AppArmor profile"
            }
            Self::MayMount => {
                "with SYS_ADMIN, a daemon mounts by itself, and will get \"Invalid argument\" \
                 unless it was given the node's /dev/fuse: drop that capability"
            }
        }
    }
}

/// Asks the kernel, from a child under the profile. One that cannot be tried is taken for an
/// engine's default, which refuses.
fn apparmor_refuses(profile: &str, file_system: &str) -> bool {
    let try_mount = || -> Result<()> {
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        set_capabilities(None, sets)?;
        std::fs::write("/proc/self/attr/apparmor/current", format!("changeprofile {profile}"))?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        match mount(file_system, "/", file_system, flags, c"no-such-option") {
            Err(Errno::ACCESS) => bail!("refused"),
            _ => Ok(()),
        }
    };
    deadline::within(Duration::from_secs(5), try_mount).is_err()
}

/// Makes a profile, which may be `null`, answer `mount` with `EPERM`, and changes nothing else.
pub fn mend(profile: &mut Value) {
    const REFUSE: &str = "SCMP_ACT_ERRNO";
    let eperm = Errno::PERM.raw_os_error();
    let mut refusal = json!({"names": ["mount"], "action": REFUSE, "errnoRet": eperm});
    if profile["defaultAction"].as_str().is_none_or(str::is_empty) {
        // An architecture that is left out would lose all of its system calls.
        let architectures: &[&str] = match std::env::consts::ARCH {
            "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"],
            "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
            _ => &[],
        };
        *profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "architectures": architectures});
        refusal["comment"] = FUSE_PROFILE_COMMENT.into();
    }
    let mut rules = profile["syscalls"].as_array().cloned().unwrap_or_default();
    rules.retain_mut(|rule| {
        rule.get_mut("names").and_then(Value::as_array_mut).is_none_or(|names| {
            names.retain(|name| name != "mount");
            !names.is_empty()
        })
    });
    // libseccomp takes no rule that repeats the default.
    let is_default = profile["defaultAction"] == REFUSE
        && profile["defaultErrnoRet"].as_i64().is_none_or(|errno| errno == i64::from(eperm));
    rules.extend((!is_default).then_some(refusal));
    profile["syscalls"] = rules.into();
}

#[cfg(test)]
mod tests {
    use mountwarden_policy::spec::Spec;

    use super::*;

    fn spec_with(profile: &Value) -> Spec {
        let spec = json!({"root": {"path": "rootfs"}, "linux": {"seccomp": profile}});
        Spec::parse(spec.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn any_profile_is_mended_for_mount_alone() {
        use SeccompAnswer::*;
        let allow = json!({"names": ["read", "mount"], "action": "SCMP_ACT_ALLOW"});
        let some = json!({"names": ["mount"], "action": "SCMP_ACT_ALLOW", "args": [{"index": 3}]});
        let kill = json!({"names": ["mount", "bpf"], "action": "SCMP_ACT_KILL"});
        let refusing = |errno: Option<u32>, rules: &[&Value]| json!({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": errno, "syscalls": rules});
        for (mut profile, answer) in [
            (Value::Null, Allowed),
            (json!({"defaultAction": "SCMP_ACT_ALLOW"}), Allowed),
            (json!({"defaultAction": "SCMP_ACT_LOG", "syscalls": [kill]}), OtherRefusal),
            (refusing(None, &[]), NotPermitted),
            (refusing(None, &[&allow]), Allowed),
            (refusing(Some(1), &[&some]), Allowed),
            (refusing(Some(38), &[]), OtherRefusal),
            (refusing(Some(38), &[&allow]), Allowed),
        ] {
            let before = spec_with(&profile);
            assert_eq!(before.answer_to("mount"), answer, "{profile}");
            mend(&mut profile);
            let after = spec_with(&profile);
            assert_eq!(after.answer_to("mount"), NotPermitted, "{profile}");
            assert_eq!(after.has_seccomp(), before.has_seccomp(), "{profile}");
            for call in ["read", "bpf", "umount2", "fsopen"] {
                assert_eq!(after.answer_to(call), before.answer_to(call), "{call}: {profile}");
            }
            let once = profile.clone();
            mend(&mut profile);
            assert_eq!(
                profile["syscalls"].as_array().map(Vec::len),
                once["syscalls"].as_array().map(Vec::len)
            );
        }
    }

    #[test]
    fn the_profile_that_earlier_releases_added_still_counts_as_none() {
        let names = ["mount", "umount2", "fsopen", "fsconfig", "fsmount", "move_mount"];
        let rule = json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": 1});
        let spec = spec_with(&json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}));
        assert!(!spec.has_seccomp());
    }
}
