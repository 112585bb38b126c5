//! Whether the kernel has the calls that mountwarden needs. Each is tried, because distributions
//! backport them to kernels with an older number. All happens on a tmpfs that is attached nowhere.

use anyhow::{Context, Result, ensure};
use mountwarden_linux::mounts::{self, HARMLESS, NO_SYMLINKS};
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags};

pub const FIX: &str = "boot Linux 5.14 or later";

pub fn name() -> String {
    format!("Linux {}", rustix::system::uname().release().to_string_lossy())
}

/// Tries each call. The error names the first thing that is missing.
pub fn check() -> Result<()> {
    let lacks = |what: &str, since: &str| {
        format!("{} lacks {what}, which came in {since} and which mountwarden needs", name())
    };
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = fs::openat2(fs::CWD, "/", flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .with_context(|| lacks("openat2", "5.6"))?;
    let stat = fs::statx(&root, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
    let has_mount_id = stat.is_ok_and(|stat| stat.stx_mask & StatxFlags::MNT_ID.bits() != 0);
    ensure!(has_mount_id, lacks("a mount's id in statx", "5.8"));

    let tmpfs = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
        mount::fsconfig_create(&context)?;
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, HARMLESS)
    });
    let tmpfs = match tmpfs {
        // That is about this process, not about the kernel or the engine's hooks.
        Err(Errno::PERM | Errno::ACCESS) => return Ok(()),
        other => other.with_context(|| lacks("fsopen and fsmount", "5.2"))?,
    };
    mounts::add_flags(&tmpfs, HARMLESS).with_context(|| lacks("mount_setattr", "5.12"))?;
    mounts::add_flags(&tmpfs, NO_SYMLINKS)
        .with_context(|| lacks("nosymfollow in mount_setattr", "5.14"))
}
