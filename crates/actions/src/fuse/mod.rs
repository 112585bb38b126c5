//! FUSE for unprivileged containers. The hook provides a stand-in `fusermount`, which asks the
//! agent's broker to mount. Neither is ever in the data path.

mod broker;
mod caller;
pub mod fusermount;
pub mod listener;
mod options;
mod protocol;
mod provide;
pub mod share;
pub mod stuck;

use anyhow::{Context, Result};
use mountwarden_linux::tree;
use mountwarden_node::{LockedPod, Record};
use mountwarden_policy::plan::{Fuse, Plan, Step};
use mountwarden_policy::quoted;
use mountwarden_policy::spec::FUSE_PROFILE_CALLS;
pub(crate) use provide::provide;
use serde_json::{Value, json};

use crate::Start;

pub(crate) fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    let Some(dir) = record.fuse.as_ref().map(|_| record.fuse_dir()) else { return Ok(()) };
    tree::remove_path(&dir).with_context(|| format!("removing {}", quoted(&dir)))
}

/// It has no undo: the pod's history of mounts must outlive its containers, and goes with the pod.
pub(crate) fn share_with(start: &mut Start) -> Result<()> {
    start.track_empty_dirs()?;
    start.save()?;
    let mut record = start.record.clone();
    let shared = share::update_newcomer(start.pod()?, &mut record);
    start.record = record;
    shared.context("cannot show it its pod's FUSE mounts")
}

/// The profile that the shim adds for a container with FUSE and no profile of its own.
///
/// libfuse turns to `fusermount` only after EPERM, and AppArmor answers with EACCES. seccomp
/// answers first. The container could not have mounted anyway.
pub fn seccomp_profile(plan: &Plan) -> Option<Value> {
    if !plan.steps.iter().any(|step| matches!(step, Step::Fuse(Fuse { needs_seccomp: true }))) {
        return None;
    }
    const EPERM: u32 = 1;
    // An architecture that is left out would lose all of its system calls.
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    Some(json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "architectures": architectures,
        "syscalls": [{"names": FUSE_PROFILE_CALLS, "action": "SCMP_ACT_ERRNO", "errnoRet": EPERM}],
    }))
}
