//! Whether the node's directories can take what an install would put there.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use mountwarden_engines::{DEFAULT_PREFIX, Sysroot};
use mountwarden_node::paths::CLI;
use rustix::fs::{StatVfsMountFlags as Flags, statfs, statvfs};

use crate::selinux;

/// Each is offered only where its parent exists. The second is for Container-Optimized OS.
const PREFIXES: [&str; 5] = [
    DEFAULT_PREFIX,
    "/home/kubernetes/bin/mountwarden",
    "/usr/local/mountwarden",
    "/var/lib/mountwarden",
    "/var/mountwarden",
];

/// The path itself, or the directory in which it would be made.
fn nearest(root: &Sysroot, path: &Path) -> io::Result<PathBuf> {
    Ok(root.real(path)?.ancestors().find(|it| it.exists()).unwrap_or(path).into())
}

fn has_flag(root: &Sysroot, path: &Path, flag: Flags) -> bool {
    nearest(root, path).is_ok_and(|real| statvfs(real).is_ok_and(|it| it.f_flag.contains(flag)))
}

pub fn is_read_only(root: &Sysroot, path: &Path) -> bool {
    has_flag(root, path, Flags::RDONLY)
}

/// Whether a reboot empties it.
pub fn is_volatile(root: &Sysroot, path: &Path) -> bool {
    const TMPFS: i64 = 0x0102_1994;
    root.is_live
        && nearest(root, path).is_ok_and(|real| statfs(real).is_ok_and(|it| it.f_type == TMPFS))
}

/// Why a prefix is unfit. Under `--root`, owners and `noexec` are only the build machine's.
fn fault(root: &Sysroot, prefix: &Path) -> Option<String> {
    let bin = prefix.join("bin");
    let Ok(real) = nearest(root, &bin) else { return Some("has too many symlinks".into()) };
    if is_read_only(root, &bin) {
        return Some("is on a read-only file system".into());
    } else if !real.is_dir() {
        return Some(format!("cannot be made, since {} is no directory", real.display()));
    } else if !root.is_live {
        return None;
    } else if has_flag(root, &bin, Flags::NOEXEC) {
        return Some("is on a file system that is mounted noexec".into());
    } else if let Some(fault) = selinux::fault_for_systemd(&real) {
        return Some(fault);
    }
    // Refusing to upgrade what is there would close nothing.
    if root.exists(bin.join(CLI)) {
        return None;
    }
    let is_open = |dir: &&Path| {
        let others = |gid| if gid == 0 { 0o002 } else { 0o022 };
        dir.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & others(it.gid()) != 0)
    };
    let open = real.ancestors().chain(bin.ancestors()).find(is_open)?;
    Some(format!("is not root's alone: another user can write {}", open.display()))
}

/// Fails for an unfit prefix. The error names a prefix that would do.
pub fn check_prefix(root: &Sysroot, prefix: &Path) -> Result<()> {
    let Some(fault_here) = fault(root, prefix) else { return Ok(()) };
    let fit = PREFIXES.iter().map(Path::new).filter(|other| {
        other.parent().is_some_and(|dir| root.exists(dir)) && fault(root, other).is_none()
    });
    let advice = match fit.min_by_key(|other| is_volatile(root, other)) {
        Some(other) => format!("Use --prefix {0}, or the chart's prefix={0}", other.display()),
        None => "Pass --prefix a directory that only root can write, and that runs programs".into(),
    };
    bail!("{} {fault_here}, so nothing was changed. {advice}", prefix.display())
}
